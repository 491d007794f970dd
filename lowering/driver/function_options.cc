// Picks what applies to one function from the options of a whole module.

#include "lowering/driver/function_options.h"

#include <algorithm>

namespace supple {

CompileOptions options_for(const Function& function, const Module& module, CompileOptions options) {
  const auto drop_others = [&](auto& by_name, const auto& has) {
    std::erase_if(by_name, [&](const auto& entry) {
      const auto has_it = [&](const Function& each) { return has(each, entry.first); };
      return !has_it(function) && std::ranges::any_of(module.functions, has_it);
    });
  };
  const auto has_symbol = [](const Function& each, const std::string& name) {
    return std::ranges::count(each.body->binds, name, &Dim::name) > 0;
  };
  const auto has_input = [](const Function& each, const std::string& name) {
    return static_cast<bool>(parameter_named(each, name));
  };
  const bool had_buckets = !options.buckets.sizes.empty();
  drop_others(options.ranges, has_symbol);
  drop_others(options.size_hints, has_symbol);
  drop_others(options.buckets.sizes, has_symbol);
  drop_others(options.buckets.pad_values, has_input);
  if (had_buckets && options.buckets.sizes.empty()) options.buckets = {};
  return options;
}

}  // namespace supple

#include "ir/function.h"

#include <algorithm>

namespace supple {

const TensorType& Var::tensor() const {
  if (!is_tensor()) fail("a tensor is needed, not {}", to_string(type()));
  return std::get<TensorType>(type());
}

void for_each_binding(const Block& block, const std::function<void(const Binding&)>& visit) {
  for (const Binding& binding : block.bindings) {
    visit(binding);
    for (const auto& inner : binding.blocks) for_each_binding(*inner, visit);
  }
}

void for_each_use(const Binding& binding, const std::function<void(const Var&)>& visit) {
  std::ranges::for_each(binding.args, visit);
  for (const auto& block : binding.blocks) {
    for (const Binding& inner : block->bindings) for_each_use(inner, visit);
    std::ranges::for_each(block->results, visit);
  }
}

Substitution match_sizes(const Shape& symbols, const Vars& declared, const Vars& actual) {
  Substitution values;
  if (symbols.empty()) return values;
  for (size_t i = 0; i < std::min(declared.size(), actual.size()); ++i) {
    if (!actual[i]) continue;
    const Shape pattern = sizes_of(declared[i].type());
    const Shape sizes = sizes_of(actual[i].type());
    for (size_t axis = 0; axis < std::min(pattern.size(), sizes.size()); ++axis) {
      if (std::ranges::count(symbols, pattern[axis]) > 0) {
        values.emplace(pattern[axis].name(), sizes[axis]);
      }
    }
  }
  return values;
}

}  // namespace supple

// Pairs inputs with the outputs that feed them, by their names.
//
//   "past.*" = "present.*"     =>     state "past.0.key" = "present.0.key"
//                                     state "past.0.value" = "present.0.value"
//
// Exporters often give each input a batch symbol of its own. Where the model's checks tie a symbol
// of the state to one of the other inputs, it becomes that, so that a first call can size the
// state.

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "ir/rewriter.h"
#include "ir/verifier.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/state.h"

namespace supple {
namespace {

using StarTexts = std::vector<std::string_view>;

/// What each star of `pattern` stands for in `name`: the first as little as it can.
std::optional<StarTexts> match_stars(std::string_view pattern, std::string_view name) {
  StarTexts texts;
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name ? std::optional(texts) : std::nullopt;
  if (!name.starts_with(pattern.substr(0, star))) return std::nullopt;
  name.remove_prefix(star);
  while (star != std::string_view::npos) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    const std::string_view literal = pattern.substr(0, star);
    const bool is_last = star == std::string_view::npos;
    if (is_last && !name.ends_with(literal)) return std::nullopt;
    const size_t found = is_last ? name.size() - literal.size() : name.find(literal);
    if (found == std::string_view::npos) return std::nullopt;
    texts.push_back(name.substr(0, found));
    name.remove_prefix(found + literal.size());
  }
  return texts;
}

std::string fill_stars(std::string_view pattern, const StarTexts& texts) {
  std::string name;
  auto next = texts.begin();
  for (const char c : pattern) name += c == '*' ? *next++ : std::string_view(&c, 1);
  return name;
}

/// In the order in which they first occur.
void add_new_name(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

std::vector<StateTensor> pair_by_pattern(const Module& module, const std::string& from,
                                         const std::string& to) {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  for (const Function& function : module.functions) {
    for (const Var& param : function.body->params) add_new_name(inputs, param.name());
    for (const std::string& name : function.result_names) add_new_name(outputs, name);
  }
  // A name may itself have stars, so one that is spelled out wins.
  if (std::ranges::count(inputs, from) > 0 && std::ranges::count(outputs, to) > 0)
    return {{from, to}};
  if (std::ranges::count(from, '*') != std::ranges::count(to, '*'))
    fail("both sides need the same number of stars");
  std::vector<StateTensor> tensors;
  for (const std::string& input : inputs) {
    const std::optional<StarTexts> texts = match_stars(from, input);
    if (!texts) continue;
    const std::string output = fill_stars(to, *texts);
    if (std::ranges::count(outputs, output) == 0) {
      fail("there is no output \"{}\" to feed input \"{}\"\nnote: the outputs are {}", output,
           input, fmt::join(outputs, ", "));
    }
    tensors.push_back({input, output});
  }
  if (tensors.empty())
    fail("there is no such input\nnote: the inputs are {}", fmt::join(inputs, ", "));
  return tensors;
}

Function tie_state_symbols(const Function& function, const std::vector<StateTensor>& state) {
  Shape given;
  Shape own;
  for (const Var& param : function.body->params) {
    if (!param.is_tensor()) continue;
    const bool is_state = std::ranges::count(state, param.name(), &StateTensor::input) > 0;
    for (const Dim& size : param.tensor().shape) {
      Shape& symbols = is_state ? own : given;
      if (size.is_symbol() && std::ranges::count(symbols, size) == 0) symbols.push_back(size);
    }
  }
  std::erase_if(own, [&](const Dim& size) { return std::ranges::count(given, size) > 0; });
  Analyzer facts;
  for (const Binding& binding : function.body->bindings) {
    if (const auto* check = binding.op.as<ops::Check>()) facts.assume(check->condition);
  }
  Substitution ties;
  for (const Dim& size : own) {
    const auto twin = std::ranges::find_if(
        given, [&](const Dim& other) { return facts.simplify(size) == facts.simplify(other); });
    if (twin != given.end()) ties[size.name()] = *twin;
  }
  return ties.empty() ? function : replace_input_symbols(function, ties);
}

}  // namespace

Module with_state(Module module, const std::map<std::string, std::string>& pairs) {
  if (pairs.empty()) return module;
  verify_signatures(module);
  for (const auto& pair : pairs) {
    const std::vector<StateTensor> more =
        with_context(fmt::format("state \"{}={}\"", pair.first, pair.second),
                     [&] { return pair_by_pattern(module, pair.first, pair.second); });
    module.state.insert(module.state.end(), more.begin(), more.end());
  }
  verify_signatures(module);
  for (Function& function : module.functions) function = tie_state_symbols(function, module.state);
  return module;
}

}  // namespace supple

#include <set>

#include "ir/verifier.h"

namespace supple {
namespace {

/// A parameter that reads a state tensor, or a result that gives it.
struct StateUse {
  std::string what;
  TensorType type;
};

std::vector<StateUse> state_uses(const Module& module, const std::string& name, bool as_input) {
  std::vector<StateUse> uses;
  for (const Function& function : module.functions) {
    const Var value = as_input ? parameter_named(function, name) : result_named(function, name);
    if (!value) continue;
    std::string what = fmt::format("{} \"{}\"", as_input ? "input" : "output", name);
    if (module.functions.size() > 1) what += fmt::format(" of \"{}\"", function.name);
    if (!value.is_tensor()) fail("{} is {}, not a tensor", what, to_string(value.type()));
    uses.push_back({what, value.tensor()});
  }
  if (uses.empty()) fail("there is no {} \"{}\"", as_input ? "input" : "output", name);
  return uses;
}

bool can_feed(const TensorType& output, const TensorType& input) {
  return output.dtype == input.dtype &&
         std::ranges::equal(output.shape, input.shape, [](const Dim& a, const Dim& b) {
           return !a.constant() || !b.constant() || a == b;
         });
}

void verify_state_tensor(const Module& module, const StateTensor& tensor) {
  const std::vector<StateUse> inputs = state_uses(module, tensor.input, true);
  const auto reject = [](const StateUse& a, const StateUse& b) {
    fail("{} is {}, but {} is {}", a.what, a.type, b.what, b.type);
  };
  for (const StateUse& input : inputs) {
    if (input.type.dtype != inputs[0].type.dtype || input.type.rank() != inputs[0].type.rank())
      reject(input, inputs[0]);
  }
  for (const StateUse& output : state_uses(module, tensor.output, false)) {
    const auto is_fed = [&](const StateUse& input) { return can_feed(output.type, input.type); };
    if (std::ranges::none_of(inputs, is_fed)) reject(output, inputs[0]);
  }
  if (tensor.growing_axis < -1 || tensor.growing_axis >= inputs[0].type.rank())
    fail("it has no axis {}", tensor.growing_axis);
}

}  // namespace

void verify_signatures(const Module& module) {
  if (module.functions.empty()) fail("the module has no function");
  Module named;
  for (const Function& function : module.functions) {
    if (!function.body) fail("function \"{}\" has no body", function.name);
    if (module.functions.size() > 1) named.add(function.name, function);
  }
  std::set<std::string> inputs;
  std::set<std::string> outputs;
  for (const StateTensor& tensor : module.state) {
    with_context(fmt::format("state \"{}\"", tensor.input), [&] {
      if (!inputs.insert(tensor.input).second) fail("two outputs would feed it");
      if (!outputs.insert(tensor.output).second)
        fail("output \"{}\" feeds another input already", tensor.output);
      verify_state_tensor(module, tensor);
    });
  }
}

void verify(const Module& module) {
  for (const Function& function : module.functions) verify(function);
  verify_signatures(module);
}

}  // namespace supple

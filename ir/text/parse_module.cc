#include "ir/text.h"
#include "ir/text/parse_call.h"

namespace supple {
namespace text {
namespace {

/// Reads what follows the word `state`.
StateTensor parse_state(Scanner& in) {
  StateTensor tensor{in.name("an input's name")};
  in.expect("=");
  tensor.output = in.name("an output's name");
  if (in.accept("along")) tensor.growing_axis = parse_integer(in);
  return tensor;
}

}  // namespace

Module parse_with_weights(std::string_view text, const WeightNamed& weight_named) {
  Scanner in(text);
  GraphNames names{.weight_named = weight_named};
  Module module;
  while (true) {
    const size_t start = in.position();
    if (in.peek() == "kernel") {
      const loops::KernelRef kernel = parse_kernel(in);
      if (!names.kernels.emplace(kernel->name, kernel).second)
        in.fail_at(start, fmt::format("two kernels are called {}", kernel->name));
    } else if (in.accept("state")) {
      module.state.push_back(parse_state(in));
    } else if (in.peek() == "fn" || module.functions.empty()) {
      const Function function = parse_function(in, names);
      if (std::ranges::count(module.functions, function.name, &Function::name) > 0)
        in.fail_at(start, fmt::format("two functions are called {}", function.name));
      module.functions.push_back(function);
    } else {
      in.expect_end();
      return module;
    }
  }
}

Function only_function(const Module& parsed) {
  if (parsed.functions.size() > 1 || !parsed.state.empty()) {
    fail("the text is a module with {}, where one function is expected",
         parsed.functions.size() > 1 ? "several functions" : "state");
  }
  return parsed.functions[0];
}

}  // namespace text

Module parse_module(std::string_view text) {
  return text::parse_with_weights(text, [](const std::string& name) -> Tensor {
    fail("the weight \"{}\" is not in the text\nnote: load_text reads the file of weights too",
         name);
  });
}

Function parse_function(std::string_view text) { return text::only_function(parse_module(text)); }

}  // namespace supple

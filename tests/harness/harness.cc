#include "tests/harness/harness.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <set>
#include <unordered_set>

#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "ir/verifier.h"

namespace supple::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

constexpr TextOptions for_messages{.most_elements = 16};

std::string describe(const SymbolValues& sizes) {
  std::string text;
  for (const auto& [name, size] : sizes) {
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", name, size);
  }
  return "at {" + text + "}";
}

std::string element_text(const Tensor& tensor, int64_t position) {
  if (is_float(tensor.dtype())) return fmt::format("{}", tensor.float_at(position));
  return std::to_string(tensor.integer_at(position));
}

AssertionResult close(const Tensor& got, const Tensor& expected, double tolerance, double largest) {
  if (type_of(got) != type_of(expected)) {
    return AssertionFailure() << fmt::format("is {}, not {}", got, expected);
  }
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double magnitude = std::abs(expected.float_at(i));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  auto agrees = [&](int64_t i) {
    if (!is_float(got.dtype())) return got.integer_at(i) == expected.integer_at(i);
    const double a = got.float_at(i);
    const double b = expected.float_at(i);
    if (std::isnan(b)) return std::isnan(a);
    return a == b || (std::isfinite(a) && std::abs(a - b) <= tolerance * largest);
  };
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (agrees(i)) continue;
    return AssertionFailure() << fmt::format("({}) has {} at position {}, not {}", got,
                                             element_text(got, i), i, element_text(expected, i));
  }
  return AssertionSuccess();
}

/// What the bindings kept so far depend on.
struct Needs {
  std::unordered_set<Var> values;
  std::set<std::string> symbols;

  void add(const SymbolNames& names) { symbols.insert(names.begin(), names.end()); }
  bool include(const Binding& binding) const {
    bool needed = binding.op.effect() != Effect::None;
    for (const auto& block : binding.blocks) {
      for_each_binding(*block,
                       [&](const Binding& inner) { needed |= inner.op.effect() != Effect::None; });
    }
    for (const Var& result : binding.results) needed |= values.contains(result);
    for (const Dim& bound : binding.binds) needed |= symbols.contains(bound.name());
    return needed;
  }
};

/// Works on the bindings themselves, since building anew could hide what a pass left undone.
std::shared_ptr<const Block> without_dead_bindings(Block block, Needs& needs) {
  needs.values.insert(block.results.begin(), block.results.end());
  for (size_t i = block.bindings.size(); i-- > 0;) {
    Binding& binding = block.bindings[i];
    if (!needs.include(binding)) {
      block.bindings.erase(block.bindings.begin() + static_cast<int64_t>(i));
      continue;
    }
    for (auto& inner : binding.blocks) inner = without_dead_bindings(*inner, needs);
    needs.values.insert(binding.args.begin(), binding.args.end());
    needs.add(binding.op.symbols());
  }
  return std::make_shared<const Block>(std::move(block));
}

std::string live_text(Function function) {
  Needs needs;
  function.body = without_dead_bindings(*function.body, needs);
  return to_text(function, {.origins = false});
}

AssertionResult computes_the_same(const Function& before, const Function& after) {
  const std::string broken = error_of([&] { verify(after); });
  AssertionResult result =
      broken != "no error"
          ? AssertionFailure() << "the pass broke the IR: " << broken
          : agrees_with_interpreter(
                before, [&](const Tensors& inputs) { return interpret(after, inputs); },
                size_grid(before));
  return result ? result : result << "\nafter the pass:\n" << to_text(after, for_messages);
}

}  // namespace

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint64_t seed) {
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  // The engine's output is the same everywhere, which is not so for the standard distributions.
  std::mt19937_64 bits(seed);
  // Few enough digits that rounding to the type can't reach 1.
  const int digits = size_of(dtype) == 2 ? 8 : 24;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_float(dtype)) {
      tensor.set_float(i, std::ldexp(static_cast<double>(bits() >> (64 - digits)), 1 - digits) - 1);
    } else {
      tensor.set_integer(i, static_cast<int64_t>(bits() % (dtype == DType::Bool ? 2 : 4)));
    }
  }
  return tensor;
}

Function parse_with_constants(const std::string& text, const std::string& prefix) {
  const Function function = parse_function(text);
  BlockBuilder b;
  Vars args;
  for (const Var& param : function.body->params) {
    const TensorType& type = param.tensor();
    args.push_back(
        param.name().starts_with(prefix)
            ? b.constant(random_tensor(type.dtype, static_shape(type.shape).value(), args.size()))
            : b.parameter(param.name(), type));
  }
  Rewriter copier(b, [](Rewriter&, const Call&) -> Replacement { return unchanged; });
  return b.finish(copier.inline_block(*function.body, args), function.result_names);
}

Tensors random_inputs(const Function& function, const SymbolValues& sizes, uint64_t seed) {
  Tensors inputs;
  for (const Var& param : function.body->params) {
    std::vector<int64_t> shape;
    for (const Dim& dim : param.tensor().shape) shape.push_back(dim.evaluate(sizes));
    inputs.push_back(random_tensor(param.tensor().dtype, shape, seed * 1009 + inputs.size()));
  }
  return inputs;
}

std::vector<SymbolValues> size_grid(const Function& function, const std::vector<int64_t>& sizes) {
  std::vector<SymbolValues> grid;
  for (const int64_t rotation : {int64_t{0}, int64_t{1}, std::ssize(sizes) - 1}) {
    for (size_t first = 0; first < sizes.size(); ++first) {
      SymbolValues setting;
      size_t next = first;
      for (const Dim& symbol : function.body->binds) {
        setting[symbol.name()] = sizes[next % sizes.size()];
        next += rotation;
      }
      if (std::ranges::count(grid, setting) == 0) grid.push_back(setting);
    }
  }
  return grid;
}

AssertionResult all_close(const Tensors& got, const Tensors& expected, double tolerance,
                          double least_magnitude) {
  if (got.size() != expected.size()) {
    return AssertionFailure() << got.size() << " results instead of " << expected.size();
  }
  for (size_t i = 0; i < got.size(); ++i) {
    const AssertionResult result = close(got[i], expected[i], tolerance, least_magnitude);
    if (!result) return AssertionFailure() << "result " << i << " " << result.message();
  }
  return AssertionSuccess();
}

AssertionResult agrees_with_interpreter(const Function& function, const Runner& run,
                                        const std::vector<SymbolValues>& settings,
                                        double tolerance) {
  bool compared = false;
  std::string refusal;
  uint64_t seed = 0;
  for (const SymbolValues& sizes : settings) {
    const Tensors inputs = random_inputs(function, sizes, seed++);
    std::optional<Tensors> expected;
    std::optional<Tensors> got;
    refusal = error_of([&] { expected = interpret(function, inputs); });
    const std::string error = error_of([&] { got = run(inputs); });
    if (expected.has_value() != got.has_value()) {
      return AssertionFailure() << describe(sizes) << ": the interpreter gives: " << refusal
                                << "; the run gives: " << error;
    }
    if (!expected || !got) continue;
    const AssertionResult result = all_close(*got, *expected, tolerance);
    if (!result) return AssertionFailure() << describe(sizes) << ": " << result.message();
    compared = true;
  }
  return compared ? AssertionSuccess() : AssertionFailure() << "no setting runs: " << refusal;
}

AssertionResult preserves_results(const Function& function, const Pass& pass) {
  return computes_the_same(function, pass(function));
}

AssertionResult rewrites_to(const std::string& before, const Pass& pass, const std::string& after) {
  const Function function = parse_function(before);
  const Function rewritten = pass(function);
  const std::string got = live_text(rewritten);
  const std::string expected = live_text(parse_function(after));
  if (got != expected) return AssertionFailure() << "got:\n" << got << "expected:\n" << expected;
  return computes_the_same(function, rewritten);
}

int64_t count_ops(const Function& function, const std::string& name) {
  int64_t count = 0;
  for_each_binding(*function.body,
                   [&](const Binding& binding) { count += binding.op.name() == name ? 1 : 0; });
  return count;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace supple::testing

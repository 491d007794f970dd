// Finds the pass that miscompiles a model, by differential testing. It interprets the original
// once, on random inputs at a few small sizes, including 0 where the model allows it. After each
// pass that changes the function, it verifies the IR, interprets it on the same inputs and compares
// the outputs. The outputs of a model that draws random numbers are not compared. Those of one that
// quantizes activations may differ by the noise of that rounding.

#include "transforms/checking/pass_checker.h"

#include <fmt/format.h>
#include <cmath>

#include "ir/interpreter.h"
#include "ir/interpreter/compare.h"
#include "ir/text/weights.h"
#include "ir/verifier.h"
#include "transforms/checking/sampling.h"

namespace supple {
namespace {

constexpr double tolerance = 2e-4;
constexpr size_t drawn_samples = 2;
constexpr int most_refusals = 40;
constexpr int64_t usual_reach = 12;

/// Equal only for equal functions, as long as the constants of both are alive.
std::string identity_of(const Function& function) {
  return text::print_with_weights(
      function, 0, [](const Tensor& tensor) { return fmt::format("{}", fmt::ptr(tensor.data())); });
}

/// What the elements of inputs are drawn from.
struct Spread {
  bool positive_floats = false;
  bool larger_integers = false;
};

Tensor random_elements(DType dtype, std::vector<int64_t> shape, Spread spread,
                       std::mt19937& generator) {
  const Tensor tensor = random_tensor(dtype, std::move(shape), generator);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_float(dtype) && spread.positive_floats)
      tensor.set_float(i, 0.5 + 0.4 * tensor.float_at(i));
    if (!is_float(dtype) && dtype != DType::Bool && spread.larger_integers)
      tensor.set_integer(i, generator() % 8);
  }
  return tensor;
}

Datum random_input(const Type& type, const SymbolValues& sizes, Spread spread,
                   std::mt19937& generator) {
  const auto make = [&](const TensorType& tensor) {
    std::vector<int64_t> shape;
    for (const Dim& size : tensor.shape) {
      constexpr int64_t any_size = 2;
      shape.push_back(size == varying_size() ? any_size : size.evaluate(sizes));
    }
    return random_elements(tensor.dtype, std::move(shape), spread, generator);
  };
  const auto* array = std::get_if<ArrayType>(&type);
  if (array == nullptr) return make(std::get<TensorType>(type));
  const TensorType element = array->element.value_or(TensorType());
  if (array->form == ArrayForm::Optional) return make(element);
  return std::vector{make(element), make(element), make(element)};
}

int64_t count_nans(const std::vector<Datum>& results) {
  int64_t count = 0;
  for (const Datum& result : results) {
    for (const Tensor& tensor : tensors_in(result)) {
      for (int64_t i = 0; i < tensor.size(); ++i) count += std::isnan(tensor.float_at(i)) ? 1 : 0;
    }
  }
  return count;
}

std::string ports_text(const Vars& values, const std::vector<std::string>& names) {
  std::vector<std::string> ports;
  for (size_t i = 0; i < values.size(); ++i) {
    const Var& value = values[i];
    ports.push_back(
        fmt::format("{}: {}", i < names.size() ? names[i] : value.name(),
                    value.is_tensor()
                        ? fmt::format("{} of rank {}", value.tensor().dtype, value.tensor().rank())
                        : "array"));
  }
  return fmt::format("({})", fmt::join(ports, ", "));
}

}  // namespace

void check_same_signature(const Function& before, const Function& after) {
  if (!after.body) fail("it gives no function");
  const auto expect_same = [](const char* what, const std::string& old, const std::string& now) {
    if (old != now) fail("the {} were {}, but are now {}", what, old, now);
  };
  expect_same("inputs", ports_text(before.body->params, {}), ports_text(after.body->params, {}));
  expect_same("outputs", ports_text(before.body->results, before.result_names),
              ports_text(after.body->results, after.result_names));
}

PassChecker::PassChecker(const Function& original, const Ranges& ranges, const Buckets& buckets)
    : original_(original), last_(original), last_text_(identity_of(original)) {
  verify(original);
  for_each_binding(*original.body, [&](const Binding& binding) {
    is_random_ = is_random_ || binding.op.effect() == Effect::Random;
  });
  std::vector<std::string> symbols;
  for (const Dim& each : original.body->binds) {
    if (!is_reserved_name(each.name())) symbols.push_back(each.name());
  }
  const auto allowed = [&](const std::string& name, int64_t size) {
    const Interval range = ranges.contains(name) ? ranges.at(name) : Interval();
    return std::min(std::max(size, range.low.value_or(0)), range.high.value_or(INT64_MAX));
  };
  const auto try_each = [&](const std::function<int64_t(const std::string&, size_t)>& size_of) {
    SymbolValues sizes;
    for (size_t i = 0; i < symbols.size(); ++i)
      sizes[symbols[i]] = allowed(symbols[i], size_of(symbols[i], i));
    return try_sizes(sizes);
  };
  // Sizes that differ, and are not 1, show a mix-up of axes.
  std::string refusal = try_each([](const std::string&, size_t i) { return i + 2; });
  Ranges small;
  for (const std::string& name : symbols) small[name].low = allowed(name, 1);
  SizeDrawer drawer(small, buckets, 0, usual_reach);
  const size_t wanted = symbols.empty() ? 1 : drawn_samples;
  for (int attempt = 0; samples_.size() < wanted && attempt < most_refusals; ++attempt) {
    const SymbolValues drawn = drawer.draw(symbols);
    const std::string reason =
        try_each([&](const std::string& name, size_t) { return drawn.at(name); });
    if (reason.empty()) continue;
    refusal = reason;
    drawer.note_refusal();
  }
  try_each([&](const std::string& name, size_t) {
    const auto found = buckets.sizes.find(name);
    return found == buckets.sizes.end() || found->second.empty() ? 1
                                                                 : std::ranges::min(found->second);
  });
  if (samples_.empty()) {
    fail(
        "the model refused all inputs that were tried, as {}\nnote: --dim says which sizes it "
        "takes",
        refusal);
  }
  try_each([](const std::string&, size_t) { return 0; });
}

std::string PassChecker::try_sizes(const SymbolValues& sizes) {
  std::vector<std::string> settings;
  for (const auto& [name, size] : sizes) settings.push_back(fmt::format("{}={}", name, size));
  Sample sample{sizes.empty() ? "the fixed sizes" : fmt::format("{}", fmt::join(settings, " "))};
  if (std::ranges::count(samples_, sample.label, &Sample::label) > 0) return {};
  // In a model of floats, integers are often masks, and larger ones would magnify rounding.
  const bool is_exact = std::ranges::none_of(original_.body->results, [](const Var& result) {
    return !result.is_tensor() || is_float(result.tensor().dtype);
  });
  std::string refusal;
  int64_t fewest_nans = INT64_MAX;
  // A NaN hides what a pass does to its element, as after the logarithm of a negative input.
  for (const Spread spread : {Spread{false, is_exact}, Spread{}, Spread{true, false}}) {
    try {
      std::mt19937 generator(samples_.size());
      std::vector<Datum> inputs;
      for (const Var& param : original_.body->params)
        inputs.push_back(random_input(param.type(), sizes, spread, generator));
      std::vector<Datum> results = interpret_data(original_, inputs);
      if (const int64_t nans = count_nans(results); nans < fewest_nans) {
        fewest_nans = nans;
        sample.inputs = std::move(inputs);
        sample.results = std::move(results);
      }
      if (fewest_nans == 0) break;
    } catch (const Error& error) {
      refusal = fmt::format("at {}: {}", sample.label, error.what());
      if (!spread.larger_integers) break;
    }
  }
  if (fewest_nans == INT64_MAX) return refusal;
  samples_.push_back(std::move(sample));
  return {};
}

void PassChecker::check(const Function& function) {
  std::string text = identity_of(function);
  if (text == last_text_) return;
  verify(function);
  for (Sample& sample : samples_) {
    with_context("at " + sample.label,
                 [&] { compare(sample, interpret_data(function, sample.inputs)); });
  }
  last_ = function;
  last_text_ = std::move(text);
}

void PassChecker::adopt(const Function& function) {
  verify(function);
  for (Sample& sample : samples_) {
    with_context("at " + sample.label,
                 [&] { sample.results = interpret_data(function, sample.inputs); });
    sample.noise.reset();
  }
  original_ = last_ = function;
  last_text_ = identity_of(function);
}

void PassChecker::compare(Sample& sample, const std::vector<Datum>& results) const {
  // Two runs draw other numbers, and even shapes may depend on those.
  if (is_random_) return;
  if (!sample.noise) sample.noise.emplace(original_, sample.inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = original_.result_names[i];
    const std::vector<Tensor> got = tensors_in(results[i]);
    const std::vector<Tensor> expected = tensors_in(sample.results[i]);
    if (got.size() != expected.size())
      fail("output \"{}\" has {} tensors now, but {} at first", name, got.size(), expected.size());
    for (size_t j = 0; j < got.size(); ++j) {
      const std::string difference =
          compare_tensors(got[j], expected[j], tolerance, "now", "at first").description;
      if (!difference.empty() && !sample.noise->explains(got[j], expected[j], i, j))
        fail("output \"{}\": {}", name, difference);
    }
  }
}

}  // namespace supple

#include <numbers>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/fourier.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;
using std::numbers::pi;

Value real_counting(Node& node, const Dim& count) {
  node.builder().check(ge(count, 0), "a size is {}", {count});
  return frontends::arange(node.builder(), count).cast(DType::F64);
}

Value dft_along(Node& node, int64_t axis) {
  const Value x = node.input(0);
  FourierTransform how{x.checked_axis(axis), x.dim(axis), node.flag("inverse"),
                       node.flag("onesided")};
  if (how.axis == x.rank() - 1) fail("the last axis holds no signal");
  if (how.inverse && how.one_sided) how.length = (how.length - 1) * 2;
  if (const auto length = node.optional_input(1)) how.length = only_integer(*length);
  return fourier(x, how);
}

Value dft_by_attribute(Node& node) { return dft_along(node, node.integer("axis", 1)); }

Value dft(Node& node) {
  const Integers axis = node.integers("axis", 2).value_or(Integers{-2});
  if (axis.size() != 1) fail("it takes one axis, not {}", axis.size());
  return dft_along(node, axis[0]);
}

Value stft(Node& node) {
  Value signal = node.input(0);
  // PyTorch leaves out the last axis of a real signal.
  signal = signal.rank() == 2 ? signal.unsqueeze(2) : with_rank(signal, 3, "the signal");
  const Dim step = only_integer(node.input(1));
  const std::optional<Value> window = node.optional_input(2);
  Dim length = window ? window->dim(0) : signal.dim(1);
  if (const auto given = node.optional_input(3)) length = only_integer(*given);
  node.builder().check(ge(step, 1), "frame_step is {}", {step});
  node.builder().check(ge(length, 1) && le(length, signal.dim(1)),
                       "a frame has {} samples, and the signal {}", {length, signal.dim(1)});
  const Shape shape{signal.dim(0), (signal.dim(1) - length) / step + 1, length, signal.dim(2)};
  Value frames = tabulated({signal}, shape, [&](Definition&, const Operands& in, const Index& at) {
    return in[0]({at[0], at[1] * step + at[2], at[3]});
  });
  if (window) {
    window->expect_shape("the window", {length});
    // In f64 the products are exact, so a faint bin's phase is not that of rounding errors.
    frames = frames.cast(DType::F64) * window->cast(DType::F64).unsqueeze(1);
  }
  const FourierTransform how{2, length, false, node.flag("onesided", true)};
  return fourier(frames, how).cast(node.input(0).dtype());
}

/// The sum of `coefficients[i] * cos(i * phase)`.
Value cosine_window(Node& node, const std::vector<double>& coefficients) {
  const Dim size = only_integer(node.input(0));
  const Value steps = real_counting(node, size);
  const Value phase =
      steps * (2 * pi) / steps.scalar(node.flag("periodic", true) ? size : size - 1);
  Value window = phase.scalar(coefficients[0]);
  for (size_t i = 1; i < coefficients.size(); ++i) {
    window = window + (phase * static_cast<double>(i)).apply(ops::Cos{}) * coefficients[i];
  }
  return window.cast(dtype_attribute(node, "output_datatype", DType::F32));
}

Value hann(Node& node) { return cosine_window(node, {0.5, -0.5}); }
Value blackman(Node& node) { return cosine_window(node, {0.42, -0.5, 0.08}); }
Value fixed_hamming(Node& node) { return cosine_window(node, {25.0 / 46, -21.0 / 46}); }

Value hamming(Node& node) {
  return cosine_window(node, {node.real("alpha", 0.54F), -node.real("beta", 0.46F)});
}

Value mel_weights(Node& node) {
  constexpr double corner_hertz = 700;
  const Dim bands = only_integer(node.input(0));
  const Dim length = only_integer(node.input(1));
  const auto real = [&](size_t input) { return node.input(input).reshape({}).cast(DType::F64); };
  const Value low = (real(3) / corner_hertz).apply(ops::Log1p{});
  const Value high = (real(4) / corner_hertz).apply(ops::Log1p{});
  const Value mels = real_counting(node, bands + 2) * (high - low) / low.scalar(bands + 2) + low;
  const Value hertz = mels.apply(ops::Expm1{}) * corner_hertz;
  const Value edges = (hertz * low.scalar(length + 1) / real(2)).apply(ops::Floor{});

  const Value bin = real_counting(node, length / 2 + 1).unsqueeze(1);
  const Value start = edges.slice(0, 0, bands);
  const Value peak = edges.slice(0, 1, bands);
  const Value end = edges.slice(0, 2, bands);
  const Value slope = where(bin < peak, (bin - start) / (peak - start), (end - bin) / (end - peak));
  const Value weights = where(bin == peak, bin.scalar(1), slope.apply(ops::Relu{}));
  return weights.cast(dtype_attribute(node, "output_datatype", DType::F32));
}

const Converter signal_table[] = {
    {"BlackmanWindow", 17, blackman},
    {"DFT", 17, dft_by_attribute},
    {"DFT", 20, dft, "The axis must be known when compiling."},
    {"HammingWindow", 17, fixed_hamming},
    {"HammingWindow", 29, hamming},
    {"HannWindow", 17, hann},
    {"MelWeightMatrix", 17, mel_weights},
    {"STFT", 17, stft},
};

}  // namespace

std::span<const Converter> signal_converters() { return signal_table; }

}  // namespace supple::onnx

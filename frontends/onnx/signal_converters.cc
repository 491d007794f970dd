#include <numbers>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;
using std::numbers::pi;

Value real_counting(Node& node, const Dim& count) {
  node.builder().check(ge(count, 0), "a size is {}", {count});
  return positions_below(node.builder(), count).cast(DType::F64);
}

struct Transform {
  int64_t axis;
  Dim length;
  bool inverse = false;
  bool one_sided = false;
};

/// (length, 2, 2): the matrices that turn a complex number by each multiple of `turn / length`.
Value rotations(Node& node, const Dim& length, double turn) {
  const Value steps = real_counting(node, length);
  const Value quarters = node.constant(Tensor::of<double>({2, 2}, {0, pi / 2, -pi / 2, 0}));
  return (laid_along(steps * turn / number_like(steps, length), 0, 3) + quarters).apply(ops::Cos{});
}

/// The last axis of `x` holds the real part, and perhaps the imaginary one.
Value fourier(Node& node, const Value& x, const Transform& how) {
  const Dim parts = x.dim(-1);
  const Dim& length = how.length;
  node.builder().check(eq(parts, 1) || eq(parts, 2), "the last axis has size {}, not 1 or 2",
                       {parts});
  node.builder().check(ge(length, 1), "the transform's length is {}", {length});
  const bool to_real = how.one_sided && how.inverse;
  const Dim side = length / 2 + 1;
  Shape shape = x.shape();
  shape[how.axis] = how.one_sided && !how.inverse ? side : length;
  shape.back() = to_real ? 1 : 2;
  const Dim terms = min(x.dim(how.axis), to_real ? side : length);

  const Values args{x.cast(DType::F64), rotations(node, length, how.inverse ? 2 * pi : -2 * pi)};
  const Value y = tabulated(args, shape, [&](Definition& d, const Operands& in, const Index& at) {
    return d.sum({terms, parts}, [&](const Index& k) {
      Index from = at;
      from[how.axis] = k[0];
      from.back() = k[1];
      const Expr term = in[0](from) * in[1]({at[how.axis] * k[0] % length, at.back(), k[1]});
      // A term of one side also stands for its mirror image, unless it is its own.
      return to_real ? guard(eq(k[0], 0) || eq(k[0] * 2, length), term, term + term) : term;
    });
  });
  return (how.inverse ? y / number_like(y, length) : y).cast(node.input(0).dtype());
}

Value dft_along(Node& node, int64_t axis) {
  const Value x = node.input(0);
  Transform how{x.checked_axis(axis), x.dim(axis), node.flag("inverse"), node.flag("onesided")};
  if (how.axis == x.rank() - 1) fail("the last axis holds no signal");
  if (how.inverse && how.one_sided) how.length = (how.length - 1) * 2;
  if (const auto length = node.optional_input(1)) how.length = only_integer(*length);
  return fourier(node, x, how);
}

Value dft_by_attribute(Node& node) { return dft_along(node, node.integer("axis", 1)); }

Value dft(Node& node) {
  const Integers axis = node.integers("axis", 2).value_or(Integers{-2});
  if (axis.size() != 1) fail("it takes one axis, not {}", axis.size());
  return dft_along(node, axis[0]);
}

Value stft(Node& node) {
  Value signal = node.input(0).widened();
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
    frames = frames * window->widened().unsqueeze(1);
  }
  return fourier(node, frames, {2, length, false, node.flag("onesided", true)});
}

/// The sum of `coefficients[i] * cos(i * phase)`.
Value cosine_window(Node& node, const std::vector<double>& coefficients) {
  const Dim size = only_integer(node.input(0));
  const Value steps = real_counting(node, size);
  const Value phase =
      steps * (2 * pi) / number_like(steps, node.flag("periodic", true) ? size : size - 1);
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
  const Value mels =
      real_counting(node, bands + 2) * (high - low) / number_like(low, bands + 2) + low;
  const Value hertz = mels.apply(ops::Expm1{}) * corner_hertz;
  const Value edges = (hertz * number_like(low, length + 1) / real(2)).apply(ops::Floor{});

  const Value bin = real_counting(node, length / 2 + 1).unsqueeze(1);
  const Value start = edges.slice(0, 0, bands);
  const Value peak = edges.slice(0, 1, bands);
  const Value end = edges.slice(0, 2, bands);
  const Value slope = where(bin < peak, (bin - start) / (peak - start), (end - bin) / (end - peak));
  const Value weights = where(is_equal(bin, peak), bin.scalar(1), slope.apply(ops::Relu{}));
  return weights.cast(dtype_attribute(node, "output_datatype", DType::F32));
}

const Converter table[] = {
    {"BlackmanWindow", 17, blackman},
    {"DFT", 17, dft_by_attribute, "The time grows with the square of the length."},
    {"DFT", 20, dft, "The axis must be known when compiling."},
    {"HammingWindow", 17, fixed_hamming},
    {"HammingWindow", 29, hamming},
    {"HannWindow", 17, hann},
    {"MelWeightMatrix", 17, mel_weights},
    {"STFT", 17, stft, "The time grows with the square of the frame's length."},
};

}  // namespace

std::span<const Converter> signal_converters() { return table; }

}  // namespace supple::onnx

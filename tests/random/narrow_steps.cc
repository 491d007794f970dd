// Steps with quantized and 16-bit tensors. Most of their constants are large enough to be stored
// narrow. Only exact values are quantized, so no rounding can tip.

#include <cmath>

#include "ir/ops.h"
#include "ir/ops/quantization.h"
#include "tests/harness/codes.h"
#include "tests/random/maker.h"
#include "transforms/analysis/constants.h"

namespace supple::testing {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace): this file is all operators
using Sizes = std::vector<int64_t>;

uint64_t any_seed(Maker& m) { return m.below(INT32_MAX); }
DType any_byte(Maker& m) { return m.any_of({DType::U8, DType::I8}); }
DType any_half(Maker& m) { return m.any_of({DType::F16, DType::BF16}); }
int64_t any_depth(Maker& m) { return m.any_of({3, 32, 64, 64, 77, 96, 100, 128, 130, 140, 256}); }

/// A number of columns, mostly enough for weights of that depth to be stored narrow.
int64_t width_for(Maker& m, int64_t depth) {
  if (depth < 32 || m.one_in(6)) return m.fixed_size();
  // So many are needed for rows to be marked.
  if (depth > 128 && m.one_in(2)) return m.any_of({256, 261});
  return (least_narrowed_elements + depth - 1) / depth + m.any_of({0, 0, 1, 8});
}

/// Exact floats, with `size` elements along `axis`.
Var stretched(Maker& m, int64_t least_rank, int64_t axis, int64_t size) {
  const Var x = m.pick([&](const Drawn& value, const TensorType& type) {
                   return value.exact && type.dtype == DType::F32 && type.rank() >= least_rank &&
                          type.dim(axis).constant() > 0;
                 }).var;
  const TensorType type = m.b.type_of(x);
  const int64_t last = *type.dim(axis).constant() - 1;
  const Var places = m.b.constant(random_codes(DType::I64, {size}, 0, last, any_seed(m)));
  Sizes shape(axis < 0 ? -axis : type.rank() - axis, 1);
  shape[0] = size;
  const Tensor factors = Tensor::uninitialized(DType::F32, shape);
  for (float& factor : factors.values<float>()) factor = m.any_of({1.F, -1.F, 0.5F, -0.25F});
  return m.b.emit(Multiply{}, m.b.emit(Gather{axis}, x, places), m.b.constant(factors));
}

/// Codes of exact floats. Many are at the ends of the range, or else most are small.
Var codes_of(Maker& m, const Var& x, DType dtype) {
  const double factor = m.any_of({128, 256, 1024});
  return m.b.emit(Cast{dtype}, m.b.emit(Multiply{}, x, m.number(DType::F32, factor)));
}

/// Weights of 8, 7, 4 or 2 bits, or small ones with outliers.
Tensor any_codes(Maker& m, const Sizes& shape) {
  if (m.one_in(3)) return random_outliers(shape, m.any_of({10, 100, 1000}), any_seed(m));
  const DType dtype = any_byte(m);
  const int64_t count = 1 << m.any_of({8, 8, 7, 4, 4, 2});
  const int64_t middle = dtype == DType::I8 ? 0 : m.one_in(4) ? 128 : count / 2;
  return random_codes(dtype, shape, middle - count / 2, middle + count / 2 - 1, any_seed(m));
}

/// Within the range of the codes. It may be one number, or have that shape.
Var zero_points(Maker& m, DType dtype, const CodeRange& range, const Sizes& shape) {
  switch (m.below(4)) {
    case 0: return m.number(dtype, std::max<int64_t>(range.low, 0));
    case 1: return m.number(dtype, std::ceil((range.low + range.high) / 2.0));
    case 2: return m.b.constant(random_codes(dtype, {}, range.low, range.high, any_seed(m)));
    default: return m.b.constant(random_codes(dtype, shape, range.low, range.high, any_seed(m)));
  }
}

Var centred(Maker& m, const Var& codes, const Var& zero) {
  return m.b.emit(Subtract{}, m.b.emit(Cast{DType::I32}, codes), m.b.emit(Cast{DType::I32}, zero));
}

/// One number for all, which may come from the data, or one for each position outside `axes`.
Var zero_point_of(Maker& m, const Var& codes, const Sizes& axes) {
  const DType dtype = codes.tensor().dtype;
  if (m.one_in(4)) return m.b.emit(ReduceMax{{axes, true}}, codes);
  if (m.one_in(4)) return m.weights(dtype, {});
  return zero_points(m, dtype, CodeRange::of(dtype), {});
}

/// i32 weights, with channels along `axis`. Their codes may be computed.
Var integer_weights(Maker& m, const Sizes& shape, int64_t axis) {
  const Tensor known = any_codes(m, shape);
  Var codes = m.b.constant(known);
  if (m.one_in(5))
    codes = m.b.emit(Xor{}, codes, m.b.emit(Cast{known.dtype()}, m.b.integer(m.known_size())));
  Sizes channels(shape.size(), 1);
  channels[axis] = shape[axis];
  return centred(m, codes, zero_points(m, known.dtype(), CodeRange::of(known), channels));
}

/// Weights with a scale for the tensor, for each channel, or for each block along `depth_axis`.
/// They keep a sum of `depth` products near 1.
Var dequantized(Maker& m, const Sizes& shape, int64_t channel_axis, int64_t depth_axis,
                int64_t depth) {
  const Tensor codes = any_codes(m, shape);
  const CodeRange range = CodeRange::of(codes);
  const int64_t block = m.one_in(2) ? 1 : m.any_of({8, 16, 20, 32, 32, 32, 64, 128});
  Sizes shared(shape.size(), 1);
  if (!m.one_in(4)) shared[channel_axis] = shape[channel_axis];
  if (block > 1) shared[depth_axis] = (shape[depth_axis] + block - 1) / block;
  const double size = 2 / std::sqrt(depth) / static_cast<double>(range.high - range.low + 1);
  const Var scales = m.b.constant(random_scales(shared, size, any_seed(m)));
  const Var zeros = zero_points(m, codes.dtype(), range, shared);
  return m.b.emit(Dequantize{depth_axis, block}, m.b.constant(codes), scales, zeros);
}

/// The same, or floats that are exact in 16 bits.
Var narrow_tensor(Maker& m, const Sizes& shape, int64_t channel_axis, int64_t depth_axis,
                  int64_t depth) {
  if (!m.one_in(4)) return dequantized(m, shape, channel_axis, depth_axis, depth);
  const DType half = any_half(m);
  const Var floats = m.b.constant(random_halves(half, shape, 1 / std::sqrt(depth), any_seed(m)));
  return m.one_in(2) ? floats : m.b.emit(Cast{DType::F32}, m.b.emit(Cast{half}, floats));
}

/// Exact floats as they are, or after a trip through a narrow type.
Var narrow_activations(Maker& m, const Var& x) {
  switch (m.below(6)) {
    case 0: return x;
    case 1: return m.b.emit(Cast{DType::F32}, m.b.emit(Cast{any_half(m)}, x));
    case 2: return m.b.emit(Dequantize{}, m.b.emit_all(QuantizeTensor{}, {x}));
    case 3: {
      const Var codes = codes_of(m, x, any_byte(m));
      const Var scale = m.b.constant(random_scales({}, 1.0 / 128, any_seed(m)));
      return m.b.emit(Dequantize{}, codes, scale, zero_point_of(m, codes, {-1}));
    }
    default: {
      const int64_t block = m.any_of({0, 0, 16, 32, 32, 64});
      const Vars parts = m.b.emit_all(QuantizeRows{block}, {x});
      return m.b.emit(Dequantize{-1, std::max<int64_t>(block, 1)}, parts[0], parts[1],
                      m.number(DType::I8, 0));
    }
  }
}

/// A convolution of `x`, whose weights come from `make_weights`.
Var convolve(Maker& m, const Var& x,
             const std::function<Var(const Sizes& shape, int64_t depth)>& make_weights) {
  const TensorType type = m.b.type_of(x);
  const int64_t channels = *type.shape[1].constant();
  const auto groups = m.any_of<int64_t>({1, 1, 1, 1, channels, 2 - channels % 2});
  Sizes filter{0, channels / groups};
  int64_t depth = filter[1];
  Sliding sliding;
  for (int64_t axis = 2; axis < type.rank(); ++axis) {
    const int64_t window = m.any_of({1, 2, 3, 3});
    filter.push_back(window);
    depth *= window;
    sliding.strides.push_back(m.any_of({1, 1, 2}));
    sliding.dilations.push_back(m.any_of({1, 1, 1, 2}));
    const int64_t reach = (window - 1) * sliding.dilations.back();
    const int64_t before = m.below(reach + 1);
    sliding.pad_before.emplace_back(before);
    sliding.pad_after.emplace_back(m.below(2) + reach - before);
  }
  filter[0] = groups == channels ? groups : (width_for(m, depth) + groups - 1) / groups * groups;
  return m.b.emit(Conv{sliding, groups}, x, make_weights(filter, depth));
}

Var exact_image(Maker& m) { return stretched(m, 3, 1, m.any_of({3, 8, 16, 32, 34, 36, 64})); }

Drawn integer_product(Maker& m) {
  const int64_t depth = any_depth(m);
  const Var codes = codes_of(m, stretched(m, 2, -1, depth), any_byte(m));
  const Var rows = centred(m, codes, zero_point_of(m, codes, {-1}));
  return {m.b.emit(MatMul{}, rows, integer_weights(m, {depth, width_for(m, depth)}, 1))};
}

/// Both factors are data, and any of the sizes may vary.
Drawn product_of_codes(Maker& m) {
  const Drawn x = m.pick([](const Drawn& value, const TensorType& type) {
    return value.exact && type.dtype == DType::F32 && type.rank() == 2;
  });
  const auto factor = [&] {
    const Var codes = codes_of(m, x.var, any_byte(m));
    return centred(m, codes, zero_point_of(m, codes, {-1}));
  };
  const Var rows = factor();
  return {m.b.emit(MatMul{}, rows, m.b.emit(Transpose{{1, 0}}, factor()))};
}

Drawn integer_convolution(Maker& m) {
  const Var codes = codes_of(m, exact_image(m), any_byte(m));
  const Var image = centred(m, codes, zero_point_of(m, codes, {1}));
  return {convolve(m, image, [&](const Sizes& shape, int64_t /*depth*/) {
    return integer_weights(m, shape, 0);
  })};
}

Drawn narrow_layer(Maker& m) {
  const int64_t depth = any_depth(m);
  const int64_t width = width_for(m, depth);
  const Var rows = narrow_activations(m, stretched(m, 2, -1, depth));
  const int64_t skipped = m.one_in(6) ? m.any_of({1, 16, 32}) : 0;
  const int64_t whole = skipped + depth;
  const Var weights =
      m.one_in(2) ? narrow_tensor(m, {whole, width}, 1, 0, depth)
                  : m.b.emit(Transpose{{1, 0}}, narrow_tensor(m, {width, whole}, 0, 1, depth));
  const Var y = m.b.emit(MatMul{}, rows, m.b.emit(Slice{0, skipped, depth}, weights));
  if (!m.one_in(3)) return {y};
  const Var gate = m.b.emit(Sigmoid{}, m.b.emit(Slice{-1, 0, width / 2}, y));
  return {m.b.emit(Multiply{}, gate, m.b.emit(Slice{-1, width / 2, width / 2}, y))};
}

Drawn narrow_convolution(Maker& m) {
  const Var image = narrow_activations(m, exact_image(m));
  return {convolve(m, image, [&](const Sizes& shape, int64_t depth) {
    return narrow_tensor(m, shape, 0, 1, depth);
  })};
}

/// A layer of a QDQ model. Its scales are powers of two, so that every step is exact.
Drawn requantized_layer(Maker& m) {
  const int64_t depth = m.any_of({32, 64, 77, 128});
  const int64_t width = width_for(m, depth);
  const auto real = [&](const Var& codes, const Var& scale, const CodeRange& range) {
    return m.b.emit(Dequantize{}, codes, scale, zero_points(m, codes.tensor().dtype, range, {}));
  };
  const DType dtype = any_byte(m);
  const Var step = m.number(DType::F32, 0x1p-7);
  const Var rows = real(codes_of(m, stretched(m, 2, -1, depth), dtype), step, CodeRange::of(dtype));
  const Tensor codes = any_codes(m, {depth, width});
  const Tensor scales = Tensor::uninitialized(DType::F32, {width});
  for (float& scale : scales.values<float>()) scale = m.any_of({0x1p-7F, 0x1p-8F, 0x1p-10F});
  const Var weights = real(m.b.constant(codes), m.b.constant(scales), CodeRange::of(codes));
  const Var y = m.b.emit(Add{}, m.b.emit(MatMul{}, rows, weights), m.b.constant(scales));

  const Var zero = zero_points(m, dtype, CodeRange::of(dtype), {});
  const Var steps = m.b.emit(Round{}, m.b.emit(Divide{}, y, step));
  const Var result =
      m.b.emit(Cast{dtype}, m.b.emit(Add{}, steps, m.b.emit(Cast{DType::F32}, zero)));
  if (m.one_in(2)) return {result};
  return {m.b.emit(Dequantize{}, result, step, zero), true};
}

Drawn narrow_lookup(Maker& m) {
  const int64_t entries = m.any_of({128, 131, 255});
  const Var x = m.pick([](const Drawn& value, const TensorType& type) {
                   return value.exact && type.dtype == DType::F32 && type.rank() <= 2;
                 }).var;
  const Var ids = m.b.emit(Remainder{}, m.b.emit(Cast{DType::I64}, codes_of(m, x, DType::U8)),
                           m.number(DType::I64, entries));
  const int64_t axis = m.one_in(4) ? 1 : 0;
  Sizes shape(2, width_for(m, entries));
  shape[axis] = entries;
  const Var table =
      m.one_in(4) ? m.b.constant(any_codes(m, shape)) : narrow_tensor(m, shape, axis, 1 - axis, 1);
  return {m.b.emit(Gather{axis}, table, ids)};
}

}  // namespace

std::span<const Maker::Step> narrow_steps() {
  static constexpr Maker::Step steps[] = {integer_product,   product_of_codes, integer_convolution,
                                          narrow_layer,      narrow_layer,     narrow_convolution,
                                          requantized_layer, narrow_lookup};
  return steps;
}

}  // namespace supple::testing

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/packing.h"
#include "frontends/onnx/converters/windows/windows.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// A scale or zero point, so that it broadcasts to `x`. A vector lies along `axis`.
Value spread(const Value& parameter, const Value& x, int64_t axis) {
  if (parameter.rank() == 0) return parameter;
  const bool has_axis = axis >= -x.rank() && axis < x.rank();
  if (element_count(parameter.shape()) == 1 || !has_axis) return parameter.reshape({});
  const Value laid =
      parameter.rank() == 1 ? laid_along(parameter, x.checked_axis(axis), x.rank()) : parameter;
  return stretched(laid, x.shape(), "a scale or zero point");
}

/// The same for QuantizeLinear and DequantizeLinear, which may have one for each block.
Value spread(Node& node, const Value& parameter) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 1);
  const int64_t block = node.integer("block_size", 0);
  if (block < 0) fail("block_size is {}", block);
  if (block == 0 || parameter.rank() == 0) return spread(parameter, x, axis);
  const int64_t along = x.checked_axis(axis);
  Shape blocks = x.shape();
  blocks[along] = ceil_div(blocks[along], block);
  parameter.expect_shape("a scale or zero point", blocks);
  return tabulated({parameter}, x.shape(), [&](Definition&, const Operands& in, Index at) {
    at[along] = at[along] / block;
    return in[0](at);
  });
}

/// The cast from a float saturates.
Value to_codes(const Value& steps, const Value& zero_point) {
  const Value rounded = steps.widened().apply(ops::Round{});
  return (rounded + zero_point.cast(rounded.dtype())).cast(zero_point.dtype());
}

Value quantize(Node& node) {
  node.ignore("saturate");  // of the 8-bit floats
  const Value scale = spread(node, node.input(1));
  const std::optional<Value> given = node.optional_input(2);
  const DType dtype = dtype_attribute(node, "output_dtype", given ? given->dtype() : DType::U8);
  if (given && given->dtype() != dtype) fail("output_dtype is not the zero point's type");
  const Value zero_point = given ? spread(node, *given) : node.constant(Tensor::zeros(dtype, {}));
  // A precision that the node asks for rounds as a Cast does. The scale's own type does not.
  const DType usual = is_float(scale.dtype()) ? std::max(scale.dtype(), DType::F32) : DType::F64;
  const DType precision = dtype_attribute(node, "precision", usual);
  const Value steps = node.input(0).rounded(precision) / scale.rounded(precision);
  return to_codes(steps.rounded(precision), zero_point);
}

Value dequantize(Node& node) {
  const Value scale = spread(node, node.input(1)).widened();
  Value steps = node.input(0).cast(scale.dtype());
  if (const auto zero_point = node.optional_input(2)) {
    steps = steps - spread(node, *zero_point).cast(scale.dtype());
  }
  return (steps * scale).cast(dtype_attribute(node, "output_dtype", node.input(1).dtype()));
}

Values dynamic_quantize(Node& node) {
  const Value x = node.input(0);
  const Integers axes = axes_between(0, x.rank());
  const Value low = min_over(x, axes).reshape({}).apply(ops::Minimum{}, x.scalar(0));
  const Value high = max_over(x, axes).reshape({}).apply(ops::Maximum{}, x.scalar(0));
  const Value scale = where(is_equal(low, high), x.scalar(1), (high - low) / UINT8_MAX);
  const Value zero_point = (-low / scale).apply(ops::Round{}).cast(DType::U8);
  return {to_codes(x / scale, zero_point), scale, zero_point};
}

/// One input less another, its zero point, in i32.
Value centred(Node& node, size_t codes, size_t zero_point, int64_t axis) {
  const Value x = node.input(codes).cast(DType::I32);
  const std::optional<Value> zero = node.optional_input(zero_point);
  return zero ? x - spread(zero->cast(DType::I32), x, axis) : x;
}

/// Takes the i32 sums of a QLinear operator to its result's scale and zero point. The first
/// factor's scales lie along one axis of the sums, and the second's along another.
Value requantize(Node& node, const Value& sums, int64_t first_axis, int64_t second_axis) {
  const auto scale = [&](size_t input, int64_t axis) {
    return spread(node.input(input).widened(), sums, axis);
  };
  const Value factor = scale(1, first_axis) * scale(4, second_axis) / scale(6, first_axis);
  return to_codes(sums.cast(factor.dtype()) * factor, spread(node.input(7), sums, first_axis));
}

Value matmul_integer(Node& node) {
  return frontends::matmul(centred(node, 0, 2, -2), centred(node, 1, 3, -1));
}

Value quantized_matmul(Node& node) {
  return requantize(node, frontends::matmul(centred(node, 0, 2, -2), centred(node, 3, 5, -1)), -2,
                    -1);
}

Value convolve(Node& node, const Value& x, const Value& weights) {
  const ops::Sliding sliding = sliding_of(node, x, window_of(node, weights));
  return x.apply(ops::Conv{sliding, node.integer("group", 1)}, weights);
}

Value conv_integer(Node& node) {
  return convolve(node, centred(node, 0, 2, 1), centred(node, 1, 3, 0));
}

Value quantized_conv(Node& node) {
  Value sums = convolve(node, centred(node, 0, 2, 1), centred(node, 3, 5, 0));
  if (const auto bias = node.optional_input(8)) sums = sums + bias->per_channel_of(sums);
  return requantize(node, sums, 1, 1);
}

constexpr std::string_view whole_bytes =
    "No floats of 8 bits or fewer, and no integers of under 8 bits.";

const Converter quantization_table[] = {
    {"ConvInteger", 10, conv_integer},
    {"DequantizeLinear", 10, dequantize, whole_bytes},
    {"DequantizePacked", 29, dequantize_packed,
     "Only the formats Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, IQ4_NL and MXFP4."},
    {"DynamicQuantizeLinear", 11, dynamic_quantize},
    {"MatMulInteger", 10, matmul_integer},
    {"Pack", 29, pack},
    {"QLinearConv", 10, quantized_conv},
    {"QLinearMatMul", 10, quantized_matmul, "No 8-bit floats."},
    {"QuantizeLinear", 10, quantize, whole_bytes},
    {"Unpack", 29, unpack},
};

}  // namespace

std::span<const Converter> quantization_converters() { return quantization_table; }

}  // namespace supple::onnx

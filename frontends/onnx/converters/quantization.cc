#include "ir/ops/quantization.h"
#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/codes.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/packing.h"
#include "frontends/onnx/converters/windows/windows.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// Which codes share a scale and a zero point in QuantizeLinear and DequantizeLinear.
class Granularity {
 public:
  explicit Granularity(Node& node)
      : x_(node.input(0)), axis_(node.integer("axis", 1)), block_(node.integer("block_size", 0)) {
    if (block_ < 0) fail("block_size is {}", block_);
    if (node.input(1).rank() == 0) block_ = 0;
    if (block_ > 0) axis_ = x_.checked_axis(axis_);
  }

  /// A scale or zero point, so that it broadcasts to the input.
  Value for_each_code(const Value& parameter) const {
    if (block_ == 0 || parameter.rank() == 0) return spread(parameter, x_, axis_);
    return spread_blocks(checked(parameter), x_, axis_, block_);
  }

  Value dequantize(const Value& scale, const std::optional<Value>& zero_point) const {
    if (block_ == 0) return dequantized(x_, scale, zero_point, axis_);
    const Value steps = checked(scale).widened();
    return x_.apply(ops::Dequantize{axis_, block_}, steps,
                    zero_point ? checked(*zero_point) : x_.scalar(0));
  }

 private:
  Value checked(const Value& parameter) const {
    const Shape blocks = with_axis(x_.shape(), axis_, ceil_div(x_.dim(axis_), block_));
    if (parameter.rank() > 0) parameter.expect_shape("a scale or zero point", blocks);
    return parameter;
  }

  Value x_;
  int64_t axis_;
  int64_t block_;
};

Value quantize(Node& node) {
  node.ignore("saturate");  // of the 8-bit floats
  const Granularity granularity(node);
  const Value scale = granularity.for_each_code(node.input(1));
  const std::optional<Value> given = node.optional_input(2);
  const int64_t asked = node.integer("output_dtype", 0);
  const DType dtype = asked != 0 ? storage_numbered(asked) : given ? given->dtype() : DType::U8;
  if (given && given->dtype() != dtype) fail("output_dtype is not the zero point's type");
  const Value zero_point =
      given ? granularity.for_each_code(*given) : node.constant(Tensor::zeros(dtype, {}));
  // A precision that the node asks for rounds as a Cast does. The scale's own type does not.
  const DType usual = is_float(scale.dtype()) ? std::max(scale.dtype(), DType::F32) : DType::F64;
  const DType precision = dtype_attribute(node, "precision", usual);
  const Value steps = node.input(0).rounded(precision) / scale.rounded(precision);
  const Value codes = to_codes(steps.rounded(precision), zero_point);
  const std::optional<SubByteType>& type = node.sub_byte_type();
  return type ? clamp(codes, type->lowest(), type->highest()) : codes;
}

Value dequantize(Node& node) {
  const Value y = Granularity(node).dequantize(node.input(1), node.optional_input(2));
  return y.cast(dtype_attribute(node, "output_dtype", node.input(1).dtype()));
}

Values dynamic_quantize(Node& node) {
  Values outputs;
  for (const Var& output : node.builder().emit_all(ops::QuantizeTensor{}, {node.input(0).var()})) {
    outputs.emplace_back(node.builder(), output);
  }
  return outputs;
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

constexpr std::string_view integer_codes = "No floats of 8 bits or fewer.";

const Converter quantization_table[] = {
    {"ConvInteger", 10, conv_integer},
    {"DequantizeLinear", 10, dequantize, integer_codes},
    {"DequantizePacked", 29, dequantize_packed,
     "Only the formats Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, IQ4_NL and MXFP4."},
    {"DynamicQuantizeLinear", 11, dynamic_quantize},
    {"MatMulInteger", 10, matmul_integer},
    {"Pack", 29, pack},
    {"QLinearConv", 10, quantized_conv},
    {"QLinearMatMul", 10, quantized_matmul, "No 8-bit floats."},
    {"QuantizeLinear", 10, quantize, integer_codes},
    {"Unpack", 29, unpack},
    {"com.microsoft.DequantizeLinear", 1, dequantize},
    {"com.microsoft.QuantizeLinear", 1, quantize},
};

}  // namespace

std::span<const Converter> quantization_converters() { return quantization_table; }

}  // namespace supple::onnx

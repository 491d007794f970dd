// ONNX Runtime's fusions of MatMulInteger with the operators that scale its result.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/codes.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops/quantization.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// The scales broadcast to the sums, as they did before the fusion, which may have swapped them.
Value scaled_sums(const Value& sums, const Value& a_scale, const Value& b_scale,
                  const std::optional<Value>& bias) {
  const auto factor = [&](const Value& scale) {
    if (!is_float(scale.dtype())) fail("a scale is {}, not a float", scale.type());
    return spread(scale.widened(), sums, -1);
  };
  const Value first = factor(a_scale);
  const Value y = sums.cast(first.dtype()) * (first * factor(b_scale));
  if (!bias) return y;
  bias->expect_shape("the bias", {y.dim(-1)});
  return y + bias->widened();
}

Value matmul_integer_to_float(Node& node) {
  const Value a = centred(node, 0, 4, -2);
  const Value sums = matmul(a, centred(node, 1, 5, -1));
  return scaled_sums(sums, node.input(2), node.input(3), node.optional_input(6))
      .cast(node.input(2).dtype());
}

Value dynamic_quantize_matmul(Node& node) {
  BlockBuilder& builder = node.builder();
  const Vars quantized = builder.emit_all(ops::QuantizeTensor{}, {node.input(0).var()});
  const Value codes = Value(builder, quantized[0]).cast(DType::I32);
  const Value a = codes - Value(builder, quantized[2]).cast(DType::I32);
  const Value sums = matmul(a, centred(node, 1, 3, -1));
  return scaled_sums(sums, {builder, quantized[1]}, node.input(2), node.optional_input(4))
      .cast(node.input(0).dtype());
}

const Converter scaled_product_table[] = {
    {"com.microsoft.DynamicQuantizeMatMul", 1, dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", 1, matmul_integer_to_float},
};

}  // namespace

std::span<const Converter> scaled_product_converters() { return scaled_product_table; }

}  // namespace supple::onnx

#include "frontends/onnx/converters/formulas/codes.h"

#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/quantization.h"

namespace supple::onnx::formulas {
namespace {

/// As `spread`, but it keeps its axes of size 1.
Value aligned_with(const Value& parameter, const Value& x, int64_t axis) {
  const bool has_axis = axis >= -x.rank() && axis < x.rank();
  if (element_count(parameter.shape()) == 1 || !has_axis) return parameter.reshape({});
  return parameter.rank() == 1 ? laid_along(parameter, x.checked_axis(axis), x.rank()) : parameter;
}

}  // namespace

Value spread(const Value& parameter, const Value& x, int64_t axis) {
  const Value aligned = aligned_with(parameter, x, axis);
  return aligned.rank() == 0 ? aligned : stretched(aligned, x.shape(), "a scale or zero point");
}

Value spread_blocks(const Value& parameter, const Value& x, int64_t axis, int64_t block) {
  return tabulated({parameter}, x.shape(), [&](Definition&, const Operands& in, const Index& at) {
    return in[0](with_axis(at, axis, at[axis] / block));
  });
}

Value to_codes(const Value& steps, const Value& zero_point) {
  const Value rounded = steps.widened().apply(ops::Round{});
  return (rounded + zero_point.cast(rounded.dtype())).cast(zero_point.dtype());
}

Value dequantized(const Value& codes, const Value& scale, const std::optional<Value>& zero_point,
                  int64_t axis) {
  const Value steps = aligned_with(scale.widened(), codes, axis);
  const Value zero = zero_point ? aligned_with(*zero_point, codes, axis) : codes.scalar(0);
  return codes.apply(ops::Dequantize{}, steps, zero);
}

Value dynamically_quantized(const Value& x) {
  BlockBuilder& builder = x.builder();
  const Vars quantized = builder.emit_all(ops::QuantizeTensor{}, {x.var()});
  return {builder, builder.emit(ops::Dequantize{}, quantized)};
}

Value centred(Node& node, size_t codes, size_t zero_point, int64_t axis) {
  const Value x = node.input(codes).cast(DType::I32);
  const std::optional<Value> zero = node.optional_input(zero_point);
  return zero ? x - spread(zero->cast(DType::I32), x, axis) : x;
}

}  // namespace supple::onnx::formulas

#include "frontends/onnx/converters/formulas/norms.h"

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"

namespace supple::onnx::formulas {

Value row_vector(Node& node, size_t position, const Value& x) {
  const Value vector = node.input(position);
  vector.expect_shape(fmt::format("input {}", position), {x.dim(-1)});
  return vector.cast(x.dtype());
}

Value plus_optional_row(Node& node, size_t position, const Value& x) {
  return node.optional_input(position) ? x + row_vector(node, position, x) : x;
}

Value stashed(Node& node) {
  const Value x = node.input(0).widened();
  return dtype_attribute(node, "stash_type", DType::F32) == DType::F64 ? x.cast(DType::F64) : x;
}

Value inverse_rms(const Value& x, const Integers& axes, double epsilon) {
  return inverse_root(mean_over(x * x, axes), epsilon);
}

Values rms_norm(Node& node) {
  const Value x = stashed(node);
  const Value scale = node.input(1);
  const Integers axes = axes_between(x.checked_axis(node.integer("axis", -1)), x.rank());
  const Value inverse = inverse_rms(x, axes, node.real("epsilon", default_epsilon));
  const Value y = x * inverse * stretched(scale.cast(x.dtype()), x.shape(), "scale");
  return {y.cast(scale.dtype()), inverse};
}

}  // namespace supple::onnx::formulas

#include "frontends/onnx/converters/formulas/formulas.h"

#include <limits>

#include "ir/ops.h"

namespace supple::onnx::formulas {

Value laid_along(const Value& vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = vector.dim(0);
  return vector.reshape(shape);
}

Dim only_integer(const Value& x) { return elements_of(x.reshape({})).front(); }

Value is_finite(const Value& x) { return abs(x) < std::numeric_limits<double>::infinity(); }

Value sum_over(const Value& x, const Integers& axes) {
  return x.apply(ops::ReduceSum{{{axes, true}}});
}

Value mean_over(const Value& x, const Integers& axes) {
  return x.apply(ops::ReduceMean{{axes, true}});
}

Value max_over(const Value& x, const Integers& axes) {
  return x.apply(ops::ReduceMax{{{axes, true}}});
}

Value min_over(const Value& x, const Integers& axes) {
  return x.apply(ops::ReduceMin{{{axes, true}}});
}

Moments moments_over(const Value& x, const Integers& axes) {
  const Value mean = mean_over(x, axes);
  const Value centred = x - mean;
  return {mean, centred, mean_over(centred * centred, axes)};
}

Value inverse_root(const Value& x, double epsilon) { return rsqrt(x + epsilon); }

DType dtype_attribute(Node& node, const std::string& name, DType fallback) {
  const int64_t number = node.integer(name, 0);
  return number == 0 ? fallback : dtype_numbered(number);
}

}  // namespace supple::onnx::formulas

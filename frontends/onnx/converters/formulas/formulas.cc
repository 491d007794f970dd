#include "frontends/onnx/converters/formulas/formulas.h"

#include <limits>

#include "ir/ops.h"
#include "ir/precision.h"

namespace supple::onnx::formulas {

Value with_rank(const Value& x, int64_t rank, const std::string& what) {
  if (x.rank() != rank) fail("{} must have rank {}, but is {}", what, rank, x.type());
  return x;
}

Value stretched(const Value& x, const Shape& shape, const std::string& what) {
  const int64_t missing = std::ssize(shape) - x.rank();
  if (missing < 0)
    fail("{} is {}, which doesn't broadcast to {}", what, x.type(), to_string(shape));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.dim(axis);
    const Dim& wanted = shape[missing + axis];
    x.builder().check(eq(size, wanted) || eq(size, 1),
                      "axis {} of " + escape_braces(what) + " has size {}, not {} or 1",
                      {axis, size, wanted});
  }
  const Shape full =
      map_dims(shape, [&](const Dim& size) { return x.builder().facts().simplify(size); });
  if (x.shape() == full) return x;
  return tabulated({x}, full, [&](Definition&, const Operands& in, const Index& at) {
    return in[0].broadcast_at(at, full);
  });
}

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

Value split_heads(const Value& x, int64_t heads) {
  if (heads < 1) fail("there are {} heads", heads);
  const Dim hidden = with_rank(x, 3, "a tensor of packed heads").dim(2);
  x.builder().check(eq(hidden % heads, 0), "a width of {} doesn't divide into {} heads",
                    {hidden, heads});
  return x.reshape({x.dim(0), x.dim(1), heads, x.dim(2) / heads}).transpose({0, 2, 1, 3});
}

Value merge_heads(const Value& x) {
  return x.transpose({0, 2, 1, 3}).reshape({x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value matmul_in(DType dtype, const Value& a, const Value& b) {
  return is_half(dtype) ? matmul(a.cast(dtype), b.cast(dtype)).widened() : matmul(a, b);
}

Value attention_scores(DType dtype, const Value& queries, const Value& keys, double scale) {
  const Value factor =
      scale != 0 ? queries.scalar(scale) : inverse_root(queries.scalar(queries.dim(-1)), 0);
  return matmul_in(dtype, queries * factor, keys.transpose({0, 1, 3, 2}));
}

DType dtype_attribute(Node& node, const std::string& name, DType fallback) {
  const int64_t number = node.integer(name, 0);
  return number == 0 ? fallback : dtype_numbered(number);
}

}  // namespace supple::onnx::formulas

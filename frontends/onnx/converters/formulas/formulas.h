#pragma once

#include <string>

#include "frontends/onnx/converters/formulas/tabulation.h"
#include "frontends/onnx/node.h"

/// What the converters of mathematical operators are composed of.
namespace supple::onnx::formulas {

/// `what` names the value in errors.
Value with_rank(const Value& x, int64_t rank, const std::string& what);
/// Broadcasts `x` to just that shape, which it may not enlarge.
Value stretched(const Value& x, const Shape& shape, const std::string& what);
/// Shapes a vector so that it broadcasts along `axis` of a tensor of that rank.
Value laid_along(const Value& vector, int64_t axis, int64_t rank);
/// The only element of an integer tensor.
Dim only_integer(const Value& x);

Value is_finite(const Value& x);

/// These keep the axes, with size 1.
Value sum_over(const Value& x, const Integers& axes);
Value mean_over(const Value& x, const Integers& axes);
Value max_over(const Value& x, const Integers& axes);
Value min_over(const Value& x, const Integers& axes);

struct Moments {
  Value mean;
  Value centred;
  Value variance;
};
Moments moments_over(const Value& x, const Integers& axes);
/// `1 / sqrt(x + epsilon)`
Value inverse_root(const Value& x, double epsilon);

/// (batch, time, heads * width) as (batch, heads, time, width), and back.
Value split_heads(const Value& x, int64_t heads);
Value merge_heads(const Value& x);
/// The product of two widened values. It counts as one of `dtype`, the operator's own type, so that
/// a GPU may round the factors of a 16-bit one for its tensor cores.
Value matmul_in(DType dtype, const Value& a, const Value& b);
/// The products of each query with each key, times `scale`. A scale of 0 means `1 / sqrt(width)`.
Value attention_scores(DType dtype, const Value& queries, const Value& keys, double scale);

/// The attribute that names an element type.
DType dtype_attribute(Node& node, const std::string& name, DType fallback);

}  // namespace supple::onnx::formulas

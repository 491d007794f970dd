#pragma once

#include <string>

#include "frontends/formulas/attention.h"
#include "frontends/onnx/converters/formulas/tabulation.h"
#include "frontends/onnx/node.h"

/// What the converters of mathematical operators are composed of.
namespace supple::onnx::formulas {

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

/// The attribute that names an element type.
DType dtype_attribute(Node& node, const std::string& name, DType fallback);

}  // namespace supple::onnx::formulas

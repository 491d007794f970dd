#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frontends/value.h"

/// For formulas that say what each element of their result is.
namespace supple::frontends {

using Operands = std::vector<Operand>;

/// The tensor whose element at `at` is `element(d, in, at)`, where `in` stands for `args`.
Value tabulated(
    const Values& args, const Shape& shape,
    const std::function<Expr(Definition& d, const Operands& in, const Index& at)>& element);

Shape joined(const std::vector<Shape>& parts);
/// The axes from `begin` up to but without `end`, or to the last.
Shape axes_from(const Shape& dims, int64_t begin, int64_t end = INT64_MAX);
Shape with_axis(Shape dims, int64_t axis, const Dim& value);

/// `what` names the value in errors.
Value with_rank(const Value& x, int64_t rank, const std::string& what);
/// Broadcasts `x` to just that shape, which it may not enlarge.
Value stretched(const Value& x, const Shape& shape, const std::string& what);

}  // namespace supple::frontends

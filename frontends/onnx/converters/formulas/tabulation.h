#pragma once

#include <functional>
#include <vector>

#include "frontends/onnx/node.h"

/// For converters that say what each element of their result is.
namespace supple::onnx {

using Operands = std::vector<Operand>;

/// The tensor whose element at `at` is `element(d, in, at)`, where `in` stands for `args`.
Value tabulated(
    const Values& args, const Shape& shape,
    const std::function<Expr(Definition& d, const Operands& in, const Index& at)>& element);
/// As Definition::lookup, for several positions.
Expr lookup_all(Definition& d, const std::vector<Expr>& positions, const Shape& extents,
                const std::function<Expr(const Index&)>& use);

Shape joined(const std::vector<Shape>& parts);
/// The axes from `begin` up to but without `end`, or to the last.
Shape axes_from(const Shape& dims, int64_t begin, int64_t end = INT64_MAX);
Shape with_axis(Shape dims, int64_t axis, const Dim& value);

/// The least size that no element of an integer tensor exceeds, read at run time.
Dim upper_bound_of(const Value& sizes);

/// A copy of `data` with `updates` put at `indices` along `axis`, as by ScatterElements.
Value scatter_along(const Value& data, const Value& indices, const Value& updates, int64_t axis);
/// The row-major offsets in `data` that such `indices` stand for.
Value offsets_along(const Value& data, const Value& indices, int64_t axis);
/// As GatherElements.
Value gather_along(const Value& data, const Value& indices, int64_t axis);

}  // namespace supple::onnx

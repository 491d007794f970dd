#pragma once

#include <functional>
#include <vector>

#include "frontends/formulas/tabulation.h"
#include "frontends/onnx/node.h"

/// For converters that say what each element of their result is.
namespace supple::onnx {

using frontends::axes_from;
using frontends::joined;
using frontends::Operands;
using frontends::tabulated;
using frontends::with_axis;

/// As Definition::lookup, for several positions.
Expr lookup_all(Definition& d, const std::vector<Expr>& positions, const Shape& extents,
                const std::function<Expr(const Index&)>& use);

/// The least size that no element of an integer tensor exceeds, read at run time.
Dim upper_bound_of(const Value& sizes);

/// A copy of `data` with `updates` put at `indices` along `axis`, as by ScatterElements.
Value scatter_along(const Value& data, const Value& indices, const Value& updates, int64_t axis);
/// The row-major offsets in `data` that such `indices` stand for.
Value offsets_along(const Value& data, const Value& indices, int64_t axis);
/// As GatherElements.
Value gather_along(const Value& data, const Value& indices, int64_t axis);

}  // namespace supple::onnx

// Merges a compute's contiguous axes into the fewest loops, and splits long sums into pieces.

#include "lowering/kernels/nest.h"

#include <algorithm>

namespace supple {
namespace {

/// Makes one loop of each two neighbours that every index walks through as if they were one.
void merge_loops(Index& indices, Shape& extents, Exprs& values) {
  for (size_t inner = indices.size(); inner-- > 1;) {
    const Dim& outer = indices[inner - 1];
    const Substitution dropped{{outer.name(), 0}};
    const Substitution joined{{indices[inner].name(), outer * extents[inner] + indices[inner]}};
    const Exprs merged = substitute(values, dropped);
    if (substitute(merged, joined) != values) continue;
    values = merged;
    extents[inner] = extents[inner] * extents[inner - 1];
    indices.erase(indices.begin() + inner - 1);
    extents.erase(extents.begin() + inner - 1);
  }
}

Exprs merge_reduced_loops(const Exprs& values) {
  return transform(values, [](const Expr& expr) {
    if (expr.kind() != Expr::Kind::Reduce) return expr;
    Expr::Node node = expr.node();
    merge_loops(node.bound, node.dims, node.operands);
    return Expr(std::move(node));
  });
}

}  // namespace

Nest Nest::of(const ops::Compute& compute, const Sources& sources, const Placement& placement) {
  Nest nest{.values = merge_reduced_loops(flatten_loads(compute.values, sources))};
  // For now the place is one of the values, so that it takes part in the merging of loops.
  nest.values.push_back(load(nest.values[0].dtype(), std::ssize(sources), {placement.offset()}));
  for (size_t axis = 0; axis < compute.shape.size(); ++axis) {
    if (compute.shape[axis] == 1) {
      nest.values = substitute(nest.values, {{axis_symbol(axis).name(), 0}});
    } else {
      nest.axes.push_back(axis_symbol(axis));
      nest.extents.push_back(compute.shape[axis]);
    }
  }
  merge_loops(nest.axes, nest.extents, nest.values);
  nest.place = nest.values.back();
  nest.values.pop_back();
  return nest;
}

size_t Nest::depth_of(const Expr& expr) const {
  size_t depth = axes.size();
  while (depth > 0 && !expr.uses(axes[depth - 1])) --depth;
  return depth;
}

bool Nest::reduces_along_memory() const {
  return std::ranges::any_of(nodes_of_kind(values, Expr::Kind::Reduce), [&](const Expr& reduction) {
    if (!contiguous_reduced_axis(reduction)) return false;
    return std::ranges::any_of(nodes_of_kind({reduction}, Expr::Kind::Load), [&](const Expr& x) {
      auto stride = x.index()[0].coefficient_of(axes.back().name());
      return !stride || Analyzer().bounds(*stride).high.value_or(2) > 1;
    });
  });
}

Exprs split_long_sums(const Exprs& values) {
  constexpr int64_t piece = 1024;
  return transform(values, [](const Expr& sum) {
    if (sum.simple_combiner() != Fn::Add || sum.dtype() != DType::F32) return sum;
    const Dim& extent = sum.extents().back();
    if (extent.constant().value_or(INT64_MAX) <= 4 * piece) return sum;
    Expr::Node outer = sum.node();
    const Dim& index = sum.bound().back();
    outer.bound.back() = symbol(index.name() + "_piece");
    outer.dims.back() = ceil_div(extent, piece);
    const Dim start = outer.bound.back() * piece;
    outer.operands[0] =
        reduce(simple_reducer(Fn::Add, sum.dtype()), {index}, {min(piece, extent - start)},
               {substitute(sum.values()[0], {{index.name(), start + index}})});
    return Expr(std::move(outer));
  });
}

}  // namespace supple

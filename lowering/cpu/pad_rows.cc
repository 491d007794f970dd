// Gives a convolution with few input channels per group a padded copy of its image, since testing
// the padding would cost more than the copy. It is a step of pack-weights.
//
//   y = sum(guard(inside, x[i + k - 1], 0) * w[k])   =>   p = guard(inside, x[i - 1], 0)
//                                                         y = sum(p[i + k] * w[k])

#include "lowering/cpu/pad_rows.h"

#include <algorithm>

#include "lowering/cpu/schedules.h"
#include "transforms/analysis/contractions.h"

namespace supple {
namespace {

struct Extremes {
  Dim lowest;
  Dim highest;
};

/// Nothing unless `index` only grows, and evenly, with each of `indices`.
std::optional<Extremes> extremes_of(const Dim& index, const Index& indices, const Shape& extents) {
  Substitution first;
  Substitution last;
  for (size_t i = 0; i < indices.size(); ++i) {
    const auto slope = index.coefficient_of(indices[i].name());
    if (!slope || slope->constant().value_or(-1) < 0) return std::nullopt;
    first[indices[i].name()] = 0;
    last[indices[i].name()] = max(extents[i] - 1, 0);
  }
  return Extremes{index.substitute(first), index.substitute(last)};
}

}  // namespace

Expr emit_padded_copy(BlockBuilder& builder, const Expr& padded, const Shape& shape,
                      const Index& depth, const Shape& depth_extents, Vars& args) {
  Index indices = axis_symbols(shape.size());
  Shape extents = shape;
  indices.insert(indices.end(), depth.begin(), depth.end());
  extents.insert(extents.end(), depth_extents.begin(), depth_extents.end());

  const Cond& condition = padded.condition();
  std::vector<Cond> unexplained =
      condition.kind() == Cond::Kind::And ? condition.parts() : std::vector{condition};
  const Expr& read = load_in(padded);
  Shape whole = builder.shape_of(args[read.source()]);
  Index in_copy = read.index();
  Index in_source = axis_symbols(whole.size());
  Cond inside;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const Dim& index = read.index()[axis];
    const Dim size = whole[axis];
    if (std::erase(unexplained, ge(index, 0)) + std::erase(unexplained, lt(index, size)) == 0)
      continue;
    const auto reach = extremes_of(index, indices, extents);
    if (!reach) return {};
    whole[axis] = reach->highest - reach->lowest + 1;
    in_copy[axis] = index - reach->lowest;
    in_source[axis] = in_source[axis] + reach->lowest;
    inside = inside && ge(in_source[axis], 0) && lt(in_source[axis], size);
  }
  if (!unexplained.empty()) return {};

  const Expr element =
      guard(inside, load(read.dtype(), read.source(), in_source), padded.operands()[1]);
  args.push_back(emit_compute(builder, whole, {element}, args)[0]);
  return load(read.dtype(), std::ssize(args) - 1, in_copy);
}

Exprs pad_short_rows(BlockBuilder& builder, const Shape& shape, const Exprs& values, Vars& args) {
  const Sources sources = sources_of(builder, args);
  const Contraction c = match_contraction(shape, values, sources).value();
  // Each group would test the padding anew, for few channels.
  constexpr int64_t widest_padded_group = 32;
  const bool has_narrow_groups =
      c.is_plain() && !c.batch_axes.empty() &&
      c.depth_extents.back().constant().value_or(INT64_MAX) <= widest_padded_group;
  if (c.rows.kind() != Expr::Kind::Guard || (cpu::has_long_runs(c, sources) && !has_narrow_groups))
    return values;
  const Expr plain = emit_padded_copy(builder, c.rows, shape, c.depth, c.depth_extents, args);
  return replace(values, [&](const Expr& node) { return node == c.rows ? plain : Expr(); });
}

}  // namespace supple

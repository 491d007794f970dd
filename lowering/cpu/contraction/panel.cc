// Turns the column side of a contraction, with its decode expression, into loads from its panels.

#include "lowering/cpu/contraction/panel.h"

#include <algorithm>

namespace supple::cpu {

Dim Panel::offset(const Exprs& reads, const Dim& sum) const {
  const Dim first = offset_of(reads[0], *sources_);
  return reads.size() > 1 ? first + sum * (offset_of(reads[1], *sources_) - first) : first;
}

Dim Panel::weights_offset(const Dim& sum, Substitution at) const {
  at.insert(start_.begin(), start_.end());
  return offset(c_->columns, sum).substitute(at);
}

Expr Panel::read(const Expr& part, const Dim& sum, Substitution at) const {
  at.insert(start_.begin(), start_.end());
  Substitution in_lane = at;
  Dim& column = in_lane.at(axis_symbol(c_->column_axis).name());
  column = column + column_symbol();
  return replace({part}, [&](const Expr& node) {
    if (node.kind() == Expr::Kind::IndexValue) return substitute(node, in_lane);
    if (node.kind() != Expr::Kind::Load) return Expr();
    const auto reads =
        std::ranges::find_if(c_->panels, [&](const Exprs& each) { return each[0] == node; });
    const bool varies = reads != c_->panels.end() &&
                        !is_uniform_in_panels(*reads, axis_symbol(c_->column_axis), width_);
    return load(node.dtype(), node.source(),
                {(reads == c_->panels.end() ? offset_of(node, *sources_) : offset(*reads, sum))
                     .substitute(at) +
                 (varies ? column_symbol() : 0)});
  })[0];
}

}  // namespace supple::cpu

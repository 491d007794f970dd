#include "lowering/cpu/rare_sums.h"

#include <algorithm>

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// Neighbours along one axis, whose sums go together so that they share each load of a column.
class Line {
 public:
  Line(const ops::Compute& compute, const Contraction& contraction, Index first, int64_t axis,
       int64_t length)
      : compute_(compute), c_(contraction) {
    for (int64_t i = 0; i < length; ++i, first[axis] = first[axis] + 1) {
      places_.push_back(at_index(first));
      exist_.push_back(i == 0 ? Cond() : lt(first[axis], compute.shape[axis]));
    }
  }

  void emit(LoopBuilder& b, const Sources& sources, const Dim& offset) const {
    const Exprs sums = joint_sums();
    const auto prepared = [&](const Exprs& values) {
      return simplify(flatten_loads(values, sources), b.facts());
    };
    b.lower(prepared(sums)[0]);  // for all of them, before the branches
    for (size_t i = 0; i < places_.size(); ++i) {
      const Expr own = substitute(c_.sums[0], places_[i]);
      const Exprs values = replace(substitute(compute_.values, places_[i]), [&](const Expr& node) {
        return node == own ? sums[i] : Expr();
      });
      b.branch(exist_[i], [&] {
        Exprs lowered = prepared(values);
        for (Expr& value : lowered) value = b.lower(value);
        for (size_t k = 0; k < lowered.size(); ++k)
          b.store(std::ssize(sources) + k, offset.substitute(places_[i]), lowered[k]);
      });
    }
  }

 private:
  Exprs joint_sums() const {
    const Expr& sum = c_.sums[0];
    const Expr zero = literal(sum.dtype(), 0);
    const Cond inside = c_.rows.kind() == Expr::Kind::Guard ? c_.rows.condition() : Cond();
    Reducer reducer;
    Exprs terms;
    for (size_t i = 0; i < places_.size(); ++i) {
      const Expr row = guard(exist_[i] && inside.substitute(places_[i]),
                             substitute(load_in(c_.rows), places_[i]), zero);
      terms.push_back(row * substitute(c_.columns[0], places_[i]));
      reducer.identities.push_back(zero);
      reducer.combiners.push_back(left(sum.dtype(), i) + right(sum.dtype(), i));
    }
    Exprs sums;
    while (sums.size() < terms.size())
      sums.push_back(reduce(reducer, sum.bound(), sum.extents(), terms, sums.size()));
    return sums;
  }

  const ops::Compute& compute_;
  const Contraction& c_;
  std::vector<Substitution> places_;
  std::vector<Cond> exist_;
};

}  // namespace

void emit_rare_sums(LoopBuilder& builder, const ops::Compute& compute,
                    const Contraction& contraction, const Sources& sources,
                    const Placement& placement, const Target& target, const Index& corner,
                    const std::vector<int64_t>& block) {
  const Dim& columns = compute.shape[contraction.column_axis];
  const int64_t width = choose_tile(target, contraction.sums[0].dtype(), columns).columns();
  int64_t line_axis = std::ssize(block) - 1;
  while (line_axis > 0 && block[line_axis] == 1) --line_axis;
  Shape lines;
  for (int64_t axis = 0; axis < line_axis; ++axis)
    lines.push_back(block[axis] == 1 ? 1 : min(block[axis], compute.shape[axis] - corner[axis]));

  builder.loop(Kind::Serial, "panel", ceil_div(columns, width), [&](const Dim& panel) {
    builder.nest(Kind::Serial, "line", lines, [&](const Index& line) {
      const Dim count = columns % width == 0 ? width : min(width, columns - panel * width);
      builder.vector_loop(count, width, [&](const Dim& lane) {
        Index first = corner;
        for (int64_t axis = 0; axis < line_axis; ++axis) first[axis] = first[axis] + line[axis];
        first[contraction.column_axis] = panel * width + lane;
        Line(compute, contraction, first, line_axis, block[line_axis])
            .emit(builder, sources, placement.offset());
      });
    });
  });
}

}  // namespace supple::cpu

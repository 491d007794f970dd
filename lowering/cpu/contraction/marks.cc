// Runs a contraction in which a few marked words of each row need a slower term.
//
//   sum(k, mark(i, k) == 0 ? fast : fast + repair)   =>   sums = sum(k, fast)
//                                                         for each k that row i has marked:
//                                                           sums += repair
//
// It visits just the set bits, so it costs next to nothing where there are none. form-words makes
// such terms, for weights that nearly any large pair of bytes would saturate.

#include "lowering/cpu/contraction/marks.h"

#include "lowering/cpu/contraction/schedule.h"

namespace supple::cpu {

Expr mark_of(const Expr& marks, const Dim& k) {
  const Expr shift = cast(DType::U32, index_value(k % marks_per_word));
  return call(Fn::And, {call(Fn::ShiftRight, {marks, shift}), literal(DType::U32, 1)});
}

std::optional<MarkedTerms> match_marked_terms(const Contraction& c) {
  if (!c.product.risk || !c.depth_extents.back().constant() ||
      element_count(c.depth_extents) != c.depth_extents.back()) {
    return std::nullopt;
  }
  const Exprs reads = nodes_of_kind({c.product.risk}, Expr::Kind::Load);
  const Expr& marked = c.sums[0].values()[0].operands()[2];
  const Dim& k = c.depth.back();
  if (reads.size() != 1 || c.product.risk != mark_of(reads[0], k) ||
      group_size(reads, k) != marks_per_word || reads[0].uses(axis_symbol(c.column_axis)) ||
      !marked.is(Fn::Add) || marked.operands()[0] != c.product.term) {
    return std::nullopt;
  }
  return MarkedTerms{reads[0], marked.operands()[1]};
}

void ContractionSchedule::repair_marked(const Dim& rows) {
  const Dim& length = c_.depth_extents.back();
  const Expr one = literal(DType::U32, 1);
  const auto count_ones = [](const Expr& bits) {
    return cast(DType::I64, call(Fn::CountOnes, {bits}));
  };
  b_.loop(Kind::Serial, "r", rows, [&](const Dim& r) {
    const Row row = rows_from(first_row_ + r, 1)[0];
    const auto read = [&](const Expr& part, const Dim& sum, const Dim& k) {
      Substitution at = row.at;
      for (const Dim& index : c_.depth) at[index.name()] = index == c_.depth.back() ? k : 0;
      return simplify({reader_->read(part, sum, at)}, b_.facts())[0];
    };
    b_.loop(Kind::Serial, "word", ceil_div(length, marks_per_word), [&](const Dim& word) {
      const Dim first = word * marks_per_word;
      Expr marks = read(marked_->marks, 0, first);
      if (length % marks_per_word != 0) {
        const Expr count = cast(DType::U32, index_value(min(length - first, marks_per_word)));
        marks = call(Fn::And, {marks, call(Fn::ShiftLeft, {one, count}) - one});
      }
      const Expr left = b_.declare(marks);
      b_.loop(Kind::Serial, "mark", b_.look_up(count_ones(left), marks_per_word + 1),
              [&](const Dim&) {
                const Expr below_first = call(Fn::And, {left - one, call(Fn::Not, {left})});
                const Dim k = b_.look_up(index_value(first) + count_ones(below_first), length);
                b_.assign(left, call(Fn::And, {left, left - one}));
                b_.loop(Kind::Unrolled, "sum", sums(), [&](const Dim& sum) {
                  const Expr repair = read(marked_->repair, sum, k);
                  each_element(tile_.vectors, [&](const Dim& column) {
                    const Dim i = sum * block_elements() + r * tile_.columns() + column;
                    b_.store(sums_buffer_, i, b_.read(sums_buffer_, i) + at_column(repair, column));
                  });
                });
              });
    });
  });
}

}  // namespace supple::cpu

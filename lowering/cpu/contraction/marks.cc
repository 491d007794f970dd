// Runs a contraction in which a few marked words of each row need a slower term.
//
//   sum(k, mark(i, k) == 0 ? fast : exact)   =>   if the block has many marks: sums = sum(k, exact)
//                                                 else: sums = sum(k, fast)
//                                                       for each marked k: sums += exact
//
// It visits just the set bits, so it costs next to nothing where there are none. form-words makes
// such terms, for weights that nearly any large pair of bytes would saturate.

#include "lowering/cpu/contraction/marks.h"

#include "lowering/cpu/contraction/schedule.h"

namespace supple::cpu {
namespace {

Expr count_ones(const Expr& bits) { return cast(DType::I64, call(Fn::CountOnes, {bits})); }

}  // namespace

Expr mark_of(const Expr& marks, const Dim& k) {
  const Expr shift = cast(DType::U32, index_value(k % marks_per_mask));
  return call(Fn::And, {call(Fn::ShiftRight, {marks, shift}), literal(DType::U32, 1)});
}

Expr find_marks(const Contraction& c) {
  if (!c.product.risk || !c.depth_extents.back().constant() ||
      element_count(c.depth_extents) != c.depth_extents.back()) {
    return {};
  }
  const Exprs reads = nodes_of_kind({c.product.risk}, Expr::Kind::Load);
  const Dim& k = c.depth.back();
  const bool is_mark = reads.size() == 1 && c.product.risk == mark_of(reads[0], k) &&
                       group_size(reads, k) == marks_per_mask &&
                       !reads[0].uses(axis_symbol(c.column_axis));
  return is_mark ? reads[0] : Expr();
}

Expr ContractionSchedule::read_for_row(const Expr& part, const Row& row, const Dim& sum,
                                       const Dim& k) {
  Substitution at = row.at;
  for (const Dim& index : c_.depth) at[index.name()] = index == c_.depth.back() ? k : 0;
  return simplify({reader_->read(part, sum, at)}, b_.facts())[0];
}

void ContractionSchedule::each_mask(const Dim& rows, int64_t stride, const MaskVisitor& visit) {
  const Dim& length = c_.depth_extents.back();
  b_.loop(Kind::Serial, "r", ceil_div(rows, stride), [&](const Dim& n) {
    const Dim r = n * stride;
    const Row row = rows_from(first_row_ + r, 1)[0];
    b_.loop(Kind::Serial, "mask", ceil_div(length, marks_per_mask), [&](const Dim& i) {
      const Dim first = i * marks_per_mask;
      visit(r, row, first, read_for_row(marks_, row, 0, first));
    });
  });
}

Cond ContractionSchedule::has_many_marks(const Dim& rows) {
  // With one mark in so many words, repairs take as long as exact terms throughout.
  constexpr int64_t words_per_mark = 10;
  constexpr int64_t rows_per_sample = 4;
  const Expr count = b_.declare(literal(DType::I64, 0));
  each_mask(rows, rows_per_sample, [&](const Dim&, const Row&, const Dim&, const Expr& mask) {
    b_.assign(count, count + count_ones(mask));
  });
  const Expr limit =
      index_value(ceil_div(rows, rows_per_sample) * c_.depth_extents.back() / words_per_mark);
  return has_bits(call(Fn::Less, {limit, count}));
}

void ContractionSchedule::repair_marked(const Dim& rows) {
  const Expr one = literal(DType::U32, 1);
  const auto repair = [&](const Dim& r, const Row& row, const Dim& k) {
    b_.loop(Kind::Unrolled, "sum", sums(), [&](const Dim& sum) {
      const Expr missed = read_for_row(c_.product.exact, row, sum, k);
      each_element(tile_.vectors, [&](const Dim& column) {
        const Dim i = sum * block_elements() + r * tile_.columns() + column;
        b_.store(sums_buffer_, i, b_.read(sums_buffer_, i) + at_column(missed, column));
      });
    });
  };
  each_mask(rows, 1, [&](const Dim& r, const Row& row, const Dim& first, const Expr& mask) {
    const Expr left = b_.declare(mask);
    const Dim count = b_.look_up(count_ones(left), marks_per_mask + 1);
    b_.loop(Kind::Serial, "mark", count, [&](const Dim&) {
      const Expr below_first = call(Fn::And, {left - one, call(Fn::Not, {left})});
      const Dim k =
          b_.look_up(index_value(first) + count_ones(below_first), c_.depth_extents.back());
      b_.assign(left, call(Fn::And, {left, left - one}));
      repair(r, row, k);
    });
  });
}

}  // namespace supple::cpu

// Replaces `sort_rows`, which is host code, with loops of computes that run on the GPU.
//
//   y = sort_rows(x, count=k)    =>    order = 0, 1, ..., n - 1
//                                      loop round in ceil(log2(n)):
//                                        loop step in round + 1:
//                                          order = compare and exchange with a partner
//                                      y = slice(order, axis=1, start=0, count=k)
//
// This bitonic sort takes about log2(n)^2 / 2 launches. A top-k of scalars with k <= 16 instead
// runs k reductions, each of which picks the next element. Symbolic sizes may leave both forms.

#include "ir/ops/core.h"
#include "ir/ops/indexing.h"
#include "ir/ops/ordered.h"
#include "ir/rewriter.h"
#include "lowering/passes.h"

namespace supple {
namespace {

/// No memory holds 2^40 rows.
constexpr int most_rounds = 40;
/// Picking this many, one at a time, takes fewer launches than sorting a few hundred.
constexpr int64_t most_picked = 16;

/// The base-2 logarithm, rounded up.
Dim count_rounds(const Dim& rows) {
  Dim rounds = 0;
  for (int bit = 0; bit < most_rounds; ++bit) {
    rounds = rounds + select(gt(rows, int64_t{1} << bit), 1, 0);
  }
  return rounds;
}

/// With NaN as the largest value.
Expr is_below(const Expr& a, const Expr& b) {
  const Expr less = call(Fn::Less, {a, b});
  if (!is_float(a.dtype())) return less;
  const Expr only_b_is_nan =
      call(Fn::And, {call(Fn::Equal, {a, a}), call(Fn::Not, {call(Fn::Equal, {b, b})})});
  return call(Fn::Or, {less, only_b_is_nan});
}

/// Whether row `a` of a batch belongs before row `b`.
Expr precedes(Definition& d, const Operand& x, const Dim& batch, const Dim& a, const Dim& b,
              bool descending) {
  // Twice the first column that differs, plus 1 if it speaks for `b`.
  const Dim& width = x.shape[2];
  const Expr tie = where(call(Fn::Less, {index_value(a), index_value(b)}), index_value(2 * width),
                         index_value(2 * width + 1));
  const Expr verdict = d.reduce(Fn::Min, {width}, [&](const Index& k) {
    const Expr first = x({batch, descending ? b : a, k[0]});
    const Expr second = x({batch, descending ? a : b, k[0]});
    return where(is_below(first, second), index_value(2 * k[0]),
                 where(is_below(second, first), index_value(2 * k[0] + 1), highest(DType::I64)));
  });
  return call(Fn::Equal,
              {call(Fn::And, {call(Fn::Min, {verdict, tie}), index_value(1)}), index_value(0)});
}

/// One step of a bitonic sort in which every exchange puts the lesser first. So positions past the
/// end count as the greatest, and never move.
Operand exchange(Definition& d, const Operand& x, const Operand& order, const Dim& round,
                 const Dim& step, bool descending) {
  const Dim& rows = x.shape[1];
  const Expr bit = call(Fn::ShiftLeft, {index_value(1), index_value(round - step)});
  const Expr flipped = guard(eq(step, 0), bit + bit - index_value(1), bit);
  return d.tabulate(order.shape, [&](const Index& at) {
    const Expr own = index_value(at[1]);
    const Expr opposite = call(Fn::Xor, {own, flipped});
    const Expr partner = where(call(Fn::Less, {opposite, index_value(rows)}), opposite, own);
    return d.lookup(partner, rows, [&](const Dim& other) {
      return d.lookup(order(at), rows, [&](const Dim& mine) {
        return d.lookup(order({at[0], other}), rows, [&](const Dim& theirs) {
          const Expr stays = call(Fn::Equal, {precedes(d, x, at[0], mine, theirs, descending),
                                              call(Fn::Less, {own, partner})});
          return where(stays, index_value(mine), index_value(theirs));
        });
      });
    });
  });
}

Vars sort_by_network(BlockBuilder& b, const ops::SortRows& sort, const Vars& args) {
  const Shape shape = b.shape_of(args[0]);
  const Var unsorted = b.compute({}, [&](Definition& d, const std::vector<Operand>& /*none*/) {
    return d.tabulate({shape[0], shape[1]}, [](const Index& at) { return index_value(at[1]); });
  });
  const Vars sorted =
      b.loop(count_rounds(shape[1]), {unsorted}, [&](const Dim& round, const Vars& runs) {
        return b.loop(round + 1, runs, [&](const Dim& step, const Vars& order) {
          return Vars{
              b.compute({args[0], order[0]}, [&](Definition& d, const std::vector<Operand>& x) {
                return exchange(d, x[0], x[1], round, step, sort.descending);
              })};
        });
      });
  return b.emit_all(ops::Slice{1, 0, sort.count}, sorted);
}

/// A row of one element, and its number. With a negative number there is no such row.
struct Candidate {
  Expr value;
  Expr number;

  Expr is_missing() const { return call(Fn::Less, {number, index_value(0)}); }

  Expr precedes(const Candidate& other, bool descending) const {
    const Expr& first = descending ? other.value : value;
    const Expr& second = descending ? value : other.value;
    const Expr wins_tie = call(Fn::And, {call(Fn::Not, {is_below(second, first)}),
                                         call(Fn::Less, {number, other.number})});
    return call(Fn::Or, {is_below(first, second), wins_tie});
  }
};

/// The number of the first row after the one that was picked last.
Operand pick_next(Definition& d, const Operand& x, const Operand& last_value,
                  const Operand& last_number, bool descending) {
  const Candidate a{left(x.dtype, 0), left(DType::I64, 1)};
  const Candidate b{right(x.dtype, 0), right(DType::I64, 1)};
  const Expr b_wins = where(b.is_missing(), literal(DType::Bool, 0),
                            call(Fn::Or, {a.is_missing(), b.precedes(a, descending)}));
  const Reducer first{{literal(x.dtype, 0), index_value(-1)},
                      {where(b_wins, b.value, a.value), where(b_wins, b.number, a.number)}};
  return d.tabulate(last_number.shape, [&](const Index& batch) {
    const Candidate last{last_value(batch), last_number(batch)};
    return d.reduce(first, {x.shape[1]}, [&](const Index& row) {
      const Candidate next{x({batch[0], row[0], 0}), index_value(row[0])};
      const Expr remains = call(Fn::Or, {last.is_missing(), last.precedes(next, descending)});
      return std::vector{next.value, where(remains, next.number, index_value(-1))};
    })[1];
  });
}

Vars pick_one_by_one(BlockBuilder& b, const ops::SortRows& sort, const Var& rows) {
  const Shape shape = b.shape_of(rows);
  const auto filled = [&](const Expr& value) { return b.emit(ops::Compute{{shape[0]}, {value}}); };
  const Vars none{filled(literal(rows.tensor().dtype, 0)), filled(index_value(-1))};
  const Vars picked = b.loop(sort.count, none, [&](const Dim& /*place*/, const Vars& last) {
    const Var number =
        b.compute({rows, last[0], last[1]}, [&](Definition& d, const std::vector<Operand>& x) {
          return pick_next(d, x[0], x[1], x[2], sort.descending);
        });
    const Var value = b.compute({rows, number}, [&](Definition& d, const std::vector<Operand>& x) {
      return d.tabulate({shape[0]}, [&](const Index& batch) {
        return d.lookup(x[1](batch), shape[1],
                        [&](const Dim& row) { return x[0]({batch[0], row, 0}); });
      });
    });
    return Vars{value, number, number};
  });
  return b.emit_all(ops::Transpose{{1, 0}}, {picked.back()});
}

Replacement sort_on_device(BlockBuilder& b, const ops::SortRows& sort, const Vars& args) {
  const Cond wants_few = Cond(b.shape_of(args[0])[2] == 1) && le(sort.count, most_picked);
  return b.if_else(
      wants_few, [&] { return pick_one_by_one(b, sort, args[0]); },
      [&] { return sort_by_network(b, sort, args); });
}

}  // namespace

Function sort_by_networks(const Function& function) {
  return rewrite<ops::SortRows>(function, sort_on_device);
}

}  // namespace supple

#include "frontends/formulas/attention.h"

#include "frontends/formulas/tabulation.h"
#include "ir/precision.h"

namespace supple::frontends {

Value split_heads(const Value& x, int64_t heads) {
  if (heads < 1) fail("there are {} heads", heads);
  const Dim hidden = with_rank(x, 3, "a tensor of packed heads").dim(2);
  x.builder().check(eq(hidden % heads, 0), "a width of {} doesn't divide into {} heads",
                    {hidden, heads});
  return x.reshape({x.dim(0), x.dim(1), heads, x.dim(2) / heads}).transpose({0, 2, 1, 3});
}

Value merge_heads(const Value& x) {
  return x.transpose({0, 2, 1, 3}).reshape({x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value matmul_in(DType dtype, const Value& a, const Value& b) {
  return is_half(dtype) ? matmul(a.cast(dtype), b.cast(dtype)).widened() : matmul(a, b);
}

Value attention_scores(DType dtype, const Value& queries, const Value& keys, double scale) {
  const Value factor = scale != 0 ? queries.scalar(scale) : rsqrt(queries.scalar(queries.dim(-1)));
  return matmul_in(dtype, queries * factor, keys.transpose({0, 1, 3, 2}));
}

Value repeat_heads(const Value& x, const Dim& heads) {
  x.builder().check(eq(heads % x.dim(1), 0), "{} heads can't share {} heads evenly",
                    {heads, x.dim(1)});
  if (x.dim(1) == heads) return x;
  Shape shape = x.shape();
  const Dim sharers = heads / shape[1];
  shape[1] = heads;
  return tabulated({x}, shape, [&](Definition&, const Operands& in, Index at) {
    at[1] = at[1] / sharers;
    return in[0](at);
  });
}

Value Masking::applied_to(const Value& scores) const {
  Values args{scores};
  if (mask) args.push_back(*mask);
  if (lengths) args.push_back(*lengths);
  return tabulated(args, scores.shape(), [&](Definition&, const Operands& in, const Index& at) {
    const Expr hidden = lowest(scores.dtype());
    Expr score = in[0](at);
    const auto hide_if_less = [&](const Expr& a, const Expr& b) {
      score = where(call(Fn::Less, {a, b}), hidden, score);
    };
    if (mask) {
      const Expr given = in[1](at);
      const Expr bias =
          guard(lt(at[3], mask->dim(3)),
                given.dtype() == DType::Bool ? where(given, literal(scores.dtype(), 0), hidden)
                                             : cast(scores.dtype(), given),
                hidden);
      score = where(call(Fn::Equal, {bias, hidden}), hidden, score + bias);
    }
    const Expr key = index_value(at[3]);
    Expr query = index_value(past + at[2]);
    if (lengths) {
      const Expr length = in.back()({at[0]});
      hide_if_less(length, index_value(at[3] + 1));
      query = length + index_value(at[2] - scores.dim(2));
    }
    if (left_reach) hide_if_less(index_value(*left_reach), query - key);
    if (right_reach) hide_if_less(index_value(*right_reach), key - query);
    return score;
  });
}

Value attention_weights(const Value& scores, DType precision, const std::optional<Value>& sinks) {
  const auto define = [&](Definition& d, const Operands& in) {
    const Shape& shape = in[0].shape;
    const Shape rows = axes_from(shape, 0, 3);
    const Expr one = literal(precision, 1);
    const Operand peak = d.tabulate(rows, [&](const Index& row) {
      Expr largest = d.reduce(Fn::Max, {shape[3]},
                              [&](const Index& key) { return in[0](joined({row, key})); });
      if (sinks) largest = call(Fn::Max, {largest, in[1]({row[1]})});
      const Expr sees_none = call(Fn::Equal, {largest, lowest(largest.dtype())});
      return cast(precision, where(sees_none, literal(largest.dtype(), 0), largest));
    });
    const auto term = [&](const Expr& score, const Index& at) {
      return call(Fn::Exp, {cast(precision, score) - peak(axes_from(at, 0, 3))});
    };
    const Operand scale = d.tabulate(rows, [&](const Index& row) {
      Expr total =
          d.sum({shape[3]}, [&](const Index& key) { return term(in[0](joined({row, key})), row); });
      if (sinks) total = total + term(in[1]({row[1]}), row);
      // The total is 0, or else at least 1.
      return one / call(Fn::Max, {total, one});
    });
    return d.tabulate(shape, [&](const Index& at) {
      return cast(scores.dtype(), term(in[0](at), at) * scale(axes_from(at, 0, 3)));
    });
  };
  Vars args{scores.var()};
  if (sinks) args.push_back(sinks->cast(scores.dtype()).var());
  return {scores.builder(), scores.builder().compute(args, define)};
}

Rotation::Rotation(const Value& cos, const Value& sin, bool interleaved)
    : interleaved_(interleaved),
      pairs_(cos.dim(2)),
      own_factors_(by_element(cos, false)),
      partner_factors_(by_element(sin, true)) {}

Cond Rotation::is_first_of_pair(const Dim& element) const {
  return interleaved_ ? eq(element % 2, 0) : lt(element, pairs_);
}

Value Rotation::by_element(const Value& by_pair, bool negate_first) const {
  return tabulated({by_pair}, with_axis(by_pair.shape(), 2, pairs_ * 2),
                   [&](Definition&, const Operands& in, const Index& at) {
                     const Dim& i = at[2];
                     const Expr first = in[0]({at[0], at[1], interleaved_ ? i / 2 : i});
                     const Expr second = in[0]({at[0], at[1], interleaved_ ? i / 2 : i - pairs_});
                     return guard(is_first_of_pair(i), negate_first ? -first : first, second);
                   });
}

Value Rotation::of(const Value& x) const {
  const Dim rotated = pairs_ * 2;
  x.builder().check(le(rotated, x.dim(3)), "can't rotate {} of a head's {} elements",
                    {rotated, x.dim(3)});
  const bool is_whole = x.builder().facts().proves(eq(rotated, x.dim(3)));
  const Dim distance = interleaved_ ? Dim(1) : pairs_;
  return tabulated({x, own_factors_, partner_factors_}, x.shape(),
                   [&](Definition&, const Operands& in, const Index& at) {
                     const Dim& i = at[3];
                     const Expr partner =
                         guard(is_first_of_pair(i), in[0](with_axis(at, 3, i + distance)),
                               in[0](with_axis(at, 3, i - distance)));
                     const Index angle{at[0], at[2], i};
                     const Expr turned = in[0](at) * in[1](angle) + partner * in[2](angle);
                     return is_whole ? turned : guard(lt(i, rotated), turned, in[0](at));
                   });
}

}  // namespace supple::frontends

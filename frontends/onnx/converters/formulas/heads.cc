#include "frontends/onnx/converters/formulas/heads.h"

#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx::formulas {

int64_t head_count(Node& node, const std::string& name) {
  const int64_t count = required(node.attribute<int64_t>(name), name);
  if (count < 1) fail("there are {} heads", count);
  return count;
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

Value soft_capped(const Value& scores, double cap) {
  return cap > 0 ? (scores / cap).apply(ops::Tanh{}) * cap : scores;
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

Value rows_at(const Value& table, const Value& positions) {
  // A gather would count a negative position from the end. Shifted like this, it is out of range.
  const Value shifted = positions - positions.scalar(table.dim(0));
  return table.apply(ops::Gather{0}, where(positions < 0, shifted, positions));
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

}  // namespace supple::onnx::formulas

#include "ir/ops/reduction.h"

namespace supple::ops {
namespace {

/// A tensor's axes, parted into those that are reduced and those that are kept.
class Parted {
 public:
  Parted(const Operand& x, const std::vector<int64_t>& axes, bool keep_axes)
      : reduced_(x.rank()), keep_axes_(keep_axes) {
    for (const int64_t axis : axes) reduced_[x.checked_axis(axis)] = true;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (reduced_[axis]) extents_.push_back(x.shape[axis]);
      if (!reduced_[axis] || keep_axes) shape_.push_back(reduced_[axis] ? 1 : x.shape[axis]);
    }
  }

  const Shape& result_shape() const { return shape_; }
  const Shape& extents() const { return extents_; }

  /// The position in the argument, from one in the result and one among the reduced axes.
  Index merge(const Index& at, const Index& k) const {
    Index index;
    auto next_at = at.begin();
    auto next_k = k.begin();
    for (const bool reduced : reduced_) {
      index.push_back(reduced ? *next_k++ : *next_at);
      if (!reduced || keep_axes_) ++next_at;
    }
    return index;
  }

 private:
  std::vector<bool> reduced_;
  bool keep_axes_;
  Shape shape_;
  Shape extents_;
};

/// What softmax and its logarithm share. Both see each element less its row's largest: `summarize`
/// gets a function that sums over such a row, and `finish` gets one element and that summary.
using Summand = std::function<Expr(const Expr&)>;
using RowSum = std::function<Expr(const Summand&)>;
Operand normalize_rows(Definition& d, const Operand& x, int64_t axis,
                       const std::function<Expr(const RowSum&)>& summarize,
                       const std::function<Expr(const Expr&, const Expr&)>& finish) {
  const int64_t along = x.checked_axis(axis);
  const Parted parted(x, {along}, false);
  auto row_of = [&](Index at) {
    at.erase(at.begin() + along);
    return at;
  };
  const Operand largest = Reduction{{along}}.reduce(d, x, Fn::Max);
  const Operand summary = d.tabulate(parted.result_shape(), [&](const Index& row) {
    return summarize([&](const Summand& term) {
      return d.sum(parted.extents(),
                   [&](const Index& k) { return term(x(parted.merge(row, k)) - largest(row)); });
    });
  });
  return d.tabulate(x.shape, [&](const Index& at) {
    return finish(x(at) - largest(row_of(at)), summary(row_of(at)));
  });
}

Expr exponential(const Expr& x) { return call(Fn::Exp, {x}); }

}  // namespace

Operand Reduction::reduce(Definition& d, const Operand& x, Fn combiner) const {
  if (axes.empty()) return x;
  const Parted parted(x, axes, keep_axes);
  return d.tabulate(parted.result_shape(), [&](const Index& at) {
    return d.reduce(combiner, parted.extents(),
                    [&](const Index& k) { return x(parted.merge(at, k)); });
  });
}

Operand ReduceMean::define(Definition& d, const Operand& x) const {
  if (axes.empty()) return x;
  const Parted parted(x, axes, keep_axes);
  // The sum and the count may not fit a narrow type, although the mean does.
  const DType wide = is_float(x.dtype) || x.dtype == DType::U64 ? x.dtype : DType::I64;
  return d.tabulate(parted.result_shape(), [&](const Index& at) {
    const Expr total =
        d.sum(parted.extents(), [&](const Index& k) { return cast(wide, x(parted.merge(at, k))); });
    return cast(x.dtype, total / cast(wide, index_value(element_count(parted.extents()))));
  });
}

Operand ArgExtreme::define(Definition& d, const Operand& x) const {
  const Parted parted(x, {axis}, false);
  d.require(ge(x.dim(axis), 1), "the axis is empty, so it has no extreme");

  const Expr a = left(x.dtype);
  const Expr b = right(x.dtype);
  const Expr a_at = left(DType::I64, 1);
  const Expr b_at = right(DType::I64, 1);
  const Fn better = largest ? Fn::Max : Fn::Min;
  const Expr best = call(better, {a, b});
  // Since Min and Max give NaN if they can, a NaN is always the best.
  auto is_best = [&](const Expr& value) {
    const Expr is_nan = call(Fn::Not, {call(Fn::Equal, {value, value})});
    return call(Fn::Or, {call(Fn::Equal, {value, best}), is_nan});
  };
  const Expr of_equals = call(last ? Fn::Max : Fn::Min, {a_at, b_at});
  const Reducer reducer{{largest ? lowest(x.dtype) : highest(x.dtype),
                         last ? lowest(DType::I64) : highest(DType::I64)},
                        {best, where(is_best(a), where(is_best(b), of_equals, a_at), b_at)}};

  return d.tabulate(parted.result_shape(), [&](const Index& at) {
    return d.reduce(reducer, parted.extents(), [&](const Index& k) {
      return std::vector{x(parted.merge(at, k)), index_value(k[0])};
    })[1];
  });
}

Operand Softmax::define(Definition& d, const Operand& x) const {
  // The total is at least 1, so its reciprocal is safe.
  return normalize_rows(
      d, x, axis, [&](const RowSum& sum) { return literal(x.dtype, 1) / sum(exponential); },
      [](const Expr& shifted, const Expr& scale) { return exponential(shifted) * scale; });
}

Operand LogSoftmax::define(Definition& d, const Operand& x) const {
  const Expr zero = literal(x.dtype, 0);
  // The largest element's term is 1, beside which a sum would lose the small ones.
  auto log_total = [&](const RowSum& sum) {
    auto is_peak = [&](const Expr& shifted) { return call(Fn::Equal, {shifted, zero}); };
    const Expr peaks = sum([&](const Expr& shifted) { return cast(x.dtype, is_peak(shifted)); });
    const Expr rest = sum(
        [&](const Expr& shifted) { return where(is_peak(shifted), zero, exponential(shifted)); });
    return call(Fn::Log1p, {rest + (peaks - literal(x.dtype, 1))});
  };
  return normalize_rows(d, x, axis, log_total, std::minus<>());
}

}  // namespace supple::ops

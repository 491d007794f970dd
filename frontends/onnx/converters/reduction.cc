#include <limits>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/ngrams.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;
using ops::Reduction;

template <Operator T>
Value reduce_by(const Value& x, const Reduction& how) {
  if (how.axes.empty()) return x;
  T op;
  static_cast<Reduction&>(op) = how;
  return x.apply(op);
}

Value as_float(const Value& x) { return is_float(x.dtype()) ? x : x.cast(DType::F64); }

Value sum(const Value& x, const Reduction& how) { return reduce_by<ops::ReduceSum>(x, how); }
Value l1(const Value& x, const Reduction& how) { return sum(x.apply(ops::Abs{}), how); }
Value sum_square(const Value& x, const Reduction& how) { return sum(x * x, how); }

Value l2(const Value& x, const Reduction& how) {
  return sum_square(as_float(x), how).apply(ops::Sqrt{});
}

Value log_sum(const Value& x, const Reduction& how) {
  return sum(as_float(x), how).apply(ops::Log{});
}

Value log_sum_exp(const Value& numbers, const Reduction& how) {
  const Value x = as_float(numbers);
  const Value peak = reduce_by<ops::ReduceMax>(x, {how.axes, true});
  // Shifting by an infinite peak would give NaN.
  const Value shift = where(is_finite(peak), peak, peak.scalar(0));
  const Value rest = log_sum((x - shift).apply(ops::Exp{}), how);
  return rest + shift.reshape(rest.shape());
}

template <Value (*Formula)(const Value&, const Reduction&)>
Value reduction(Node& node) {
  const Value x = node.input(0);
  Integers axes = checked_axes(node.integers("axes", 1).value_or(Integers{}), x.rank());
  if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axes_between(0, x.rank());
  return Formula(x.widened(), {axes, node.flag("keepdims", true)}).cast(x.dtype());
}

template <Operator T>
Value global_pool(Node& node) {
  const Value x = node.input(0);
  if (x.rank() < 3) fail("{} has no spatial axes", x.type());
  return reduce_by<T>(x.widened(), {axes_between(2, x.rank()), true}).cast(x.dtype());
}

template <bool Largest>
Value arg_extreme(Node& node) {
  const Value x = node.input(0);
  const int64_t axis = x.checked_axis(node.integer("axis", 0));
  const Value position = x.apply(ops::ArgExtreme{axis, Largest, node.flag("select_last_index")});
  return node.flag("keepdims", true) ? position.unsqueeze(axis) : position;
}

template <Operator T>
Value along(const Value& x, int64_t axis) {
  return x.apply(T{axis});
}

/// 1 at the first of the largest elements. A NaN is the largest, as for ArgMax.
Value hardmax(const Value& x, int64_t axis) {
  const Value position = laid_along(frontends::arange(x.builder(), x.dim(axis)), axis, x.rank());
  const Value none = position.scalar(x.dim(axis));
  const Value candidates = where(x == x, where(x == max_over(x, {axis}), position, none), position);
  return position == min_over(candidates, {axis});
}

template <Value (*Formula)(const Value&, int64_t)>
Value by_row(Node& node) {
  const Value x = node.input(0);
  return Formula(x.widened(), x.checked_axis(node.integer("axis", -1))).cast(x.dtype());
}

/// Before opset 13, all the axes from `axis` on count as one.
template <Value (*Formula)(const Value&, int64_t)>
Value by_flat_row(Node& node) {
  const Value x = node.input(0);
  const int64_t axis = x.checked_axis(node.integer("axis", 1));
  const Shape sizes = x.shape();
  Shape flat(sizes.begin(), sizes.begin() + axis);
  flat.push_back(element_count({sizes.begin() + axis, sizes.end()}));
  return Formula(x.widened().reshape(flat), axis).reshape(sizes).cast(x.dtype());
}

Value log_add_exp(const Value& a, const Value& b) {
  const Value high = a.apply(ops::Maximum{}, b);
  const Value rest = (a.apply(ops::Minimum{}, b) - high).apply(ops::Exp{}).apply(ops::Log1p{});
  return where(is_finite(high), high + rest, high);
}

Value log_cum_sum_exp(Node& node) {
  BlockBuilder& builder = node.builder();
  const Value x = node.input(0).widened();
  const int64_t axis = x.checked_axis(node.integer("axis", 0));
  if (x.dim(axis) == 0) return node.input(0);
  Shape slice = x.shape();
  slice.erase(slice.begin() + axis);
  const Value nothing = x.scalar(-std::numeric_limits<double>::infinity()).expand(slice);
  const Vars results =
      builder.loop(x.dim(axis), {nothing.var()}, [&](const Dim& i, const Vars& carried) {
        const Value total = log_add_exp({builder, carried[0]}, x.take(axis, i));
        return Vars{total.var(), total.var()};
      });
  Integers order = axes_between(1, x.rank());
  order.insert(order.begin() + axis, 0);
  return Value(builder, results[1]).transpose(order).cast(node.input(0).dtype());
}

constexpr std::string_view known_axes = "The axes must be known when compiling.";

const Converter reduction_table[] = {
    {"ArgMax", 1, arg_extreme<true>},
    {"ArgMin", 1, arg_extreme<false>},
    {"GlobalAveragePool", 1, global_pool<ops::ReduceMean>},
    {"GlobalMaxPool", 1, global_pool<ops::ReduceMax>},
    {"Hardmax", 1, by_flat_row<hardmax>},
    {"Hardmax", 13, by_row<hardmax>},
    {"LogCumSumExp", 29, log_cum_sum_exp},
    {"LogSoftmax", 1, by_flat_row<along<ops::LogSoftmax>>},
    {"LogSoftmax", 13, by_row<along<ops::LogSoftmax>>},
    {"ReduceL1", 1, reduction<l1>, known_axes},
    {"ReduceL2", 1, reduction<l2>, known_axes},
    {"ReduceLogSum", 1, reduction<log_sum>, known_axes},
    {"ReduceLogSumExp", 1, reduction<log_sum_exp>, known_axes},
    {"ReduceMax", 1, reduction<reduce_by<ops::ReduceMax>>, known_axes},
    {"ReduceMean", 1, reduction<reduce_by<ops::ReduceMean>>, known_axes},
    {"ReduceMin", 1, reduction<reduce_by<ops::ReduceMin>>, known_axes},
    {"ReduceProd", 1, reduction<reduce_by<ops::ReduceProduct>>, known_axes},
    {"ReduceSum", 1, reduction<sum>, known_axes},
    {"ReduceSumSquare", 1, reduction<sum_square>, known_axes},
    {"Softmax", 1, by_flat_row<along<ops::Softmax>>},
    {"Softmax", 13, by_row<along<ops::Softmax>>},
    {"TfIdfVectorizer", 9, count_ngrams, "No strings."},
    {"supple.LogCumSumExp", 1, log_cum_sum_exp, "Supple's own: LogCumSumExp, for older opsets."},
};

}  // namespace

std::span<const Converter> reduction_converters() { return reduction_table; }

}  // namespace supple::onnx

#include <limits>

#include "frontends/onnx/converters.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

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
  const Value is_finite = peak.apply(ops::Abs{}) < std::numeric_limits<double>::infinity();
  const Value shift = where(is_finite, peak, peak.scalar(0));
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
Value softmax(Node& node) {
  const Value x = node.input(0);
  return x.widened().apply(T{x.checked_axis(node.integer("axis", -1))}).cast(x.dtype());
}

/// Before opset 13, all the axes from `axis` on count as one.
template <Operator T>
Value flat_softmax(Node& node) {
  const Value x = node.input(0);
  const int64_t axis = x.checked_axis(node.integer("axis", 1));
  const Shape sizes = x.shape();
  Shape flat(sizes.begin(), sizes.begin() + axis);
  flat.push_back(element_count({sizes.begin() + axis, sizes.end()}));
  return x.widened().reshape(flat).apply(T{axis}).reshape(sizes).cast(x.dtype());
}

const Converter table[] = {
    {"ArgMax", 1, arg_extreme<true>},
    {"ArgMin", 1, arg_extreme<false>},
    {"GlobalAveragePool", 1, global_pool<ops::ReduceMean>},
    {"GlobalMaxPool", 1, global_pool<ops::ReduceMax>},
    {"LogSoftmax", 1, flat_softmax<ops::LogSoftmax>},
    {"LogSoftmax", 13, softmax<ops::LogSoftmax>},
    {"ReduceL1", 1, reduction<l1>},
    {"ReduceL2", 1, reduction<l2>},
    {"ReduceLogSum", 1, reduction<log_sum>},
    {"ReduceLogSumExp", 1, reduction<log_sum_exp>},
    {"ReduceMax", 1, reduction<reduce_by<ops::ReduceMax>>},
    {"ReduceMean", 1, reduction<reduce_by<ops::ReduceMean>>},
    {"ReduceMin", 1, reduction<reduce_by<ops::ReduceMin>>},
    {"ReduceProd", 1, reduction<reduce_by<ops::ReduceProduct>>},
    {"ReduceSum", 1, reduction<sum>},
    {"ReduceSumSquare", 1, reduction<sum_square>},
    {"Softmax", 1, flat_softmax<ops::Softmax>},
    {"Softmax", 13, softmax<ops::Softmax>},
};

}  // namespace

std::span<const Converter> reduction_converters() { return table; }

}  // namespace supple::onnx

#include <algorithm>
#include <numeric>

#include "frontends/value.h"
#include "ir/ops/ordered.h"
#include "ir/ops/reduction.h"

namespace supple::frontends {
namespace {

template <class Reduce>
Value reduced(const Value& x, const Axes& axes, const ReduceOptions& options) {
  Reduce op;
  op.axes = axes.of(x);
  op.keep_axes = options.keep_axes;
  return x.apply(op);
}

Value countable(const Value& x) { return x.dtype() == DType::Bool ? x.cast(DType::I64) : x; }

Value position_of_extreme(const Value& x, const ops::ArgExtreme& op, const ReduceOptions& options) {
  const Value positions = x.apply(op);
  return options.keep_axes ? positions.unsqueeze(op.axis) : positions;
}

}  // namespace

std::vector<int64_t> Axes::of(const Value& x) const {
  std::vector<int64_t> positions;
  if (!listed_) {
    positions.resize(x.rank());
    std::iota(positions.begin(), positions.end(), 0);
    return positions;
  }
  for (const int64_t axis : *listed_) {
    const int64_t position = x.checked_axis(axis);
    if (std::ranges::count(positions, position) > 0) fail("axis {} is listed twice", position);
    positions.push_back(position);
  }
  return positions;
}

Value sum(const Value& x, const Axes& axes, const ReduceOptions& options) {
  return reduced<ops::ReduceSum>(countable(x), axes, options);
}

Value prod(const Value& x, const Axes& axes, const ReduceOptions& options) {
  return reduced<ops::ReduceProduct>(countable(x), axes, options);
}

Value mean(const Value& x, const Axes& axes, const ReduceOptions& options) {
  if (!is_float(x.dtype())) fail("mean takes floats, not {}", x.type());
  return reduced<ops::ReduceMean>(x, axes, options);
}

Value max(const Value& x, const Axes& axes, const ReduceOptions& options) {
  return reduced<ops::ReduceMax>(x, axes, options);
}

Value min(const Value& x, const Axes& axes, const ReduceOptions& options) {
  return reduced<ops::ReduceMin>(x, axes, options);
}

Value argmax(const Value& x, int64_t axis, const ReduceOptions& options) {
  return position_of_extreme(x, {.axis = axis, .largest = true}, options);
}

Value argmin(const Value& x, int64_t axis, const ReduceOptions& options) {
  return position_of_extreme(x, {.axis = axis, .largest = false}, options);
}

Value cumsum(const Value& x, int64_t axis) {
  return countable(x).apply(ops::Scan{.axis = x.checked_axis(axis)});
}

}  // namespace supple::frontends

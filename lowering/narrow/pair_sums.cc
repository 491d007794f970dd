// Tells from the weights whether sums of pairs of products fit 16 bits.

#include "lowering/narrow/pair_sums.h"

#include <algorithm>

#include "ir/interpreter.h"
#include "ir/ops/core.h"

namespace supple {
namespace {

/// The largest magnitude of the sum of two weights that share a pair, if the weights are known.
std::optional<int64_t> largest_pair(const ByteWeights& weights) {
  const Dim& k = weights.depth.back();
  const auto weight = [&](const Dim& position) {
    const Expr read = load(weights.read.dtype(), 0, weights.read.index());
    return cast(DType::I32, substitute(read, {{k.name(), position}})) -
           integer_literal(DType::I32, weights.shift);
  };
  const Dim& length = weights.depth_extents.back();
  const Expr second = guard(lt(2 * k + 1, length), weight(2 * k + 1), literal(DType::I32, 0));
  Shape extents = weights.depth_extents;
  extents.back() = ceil_div(length, 2);
  const Reducer largest{{literal(DType::I32, 0)}, simple_reducer(Fn::Max, DType::I32).combiners};
  const Expr value =
      reduce(largest, weights.depth, extents, {call(Fn::Abs, {weight(2 * k) + second})});

  Shape shape = weights.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!value.uses(axis_symbol(axis))) shape[axis] = 1;
  }
  const Op compute = ops::Compute{shape, simplify({value}, within(shape, {}))};
  if (!weights.constant || !compute.symbols().empty()) return std::nullopt;
  return CodeRange::of(evaluate(compute, {*weights.constant})[0]).high;
}

}  // namespace

int64_t count_safe_steps(DType other, const ByteWeights& weights) {
  const int64_t reach = CodeRange::of(other).magnitude();
  const int64_t steps = INT16_MAX / (2 * reach * std::max<int64_t>(weights.range.magnitude(), 1));
  if (steps > 0 || other != DType::U8) return steps;
  // The other factor is never negative, so weights of opposite signs can't reach past either one.
  const std::optional<int64_t> pair = largest_pair(weights);
  return pair && *pair * reach <= INT16_MAX ? 1 : 0;
}

}  // namespace supple

// Tells from the weights where sums of pairs of products fit 16 bits.

#include "lowering/narrow/pair_sums.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ir/interpreter.h"
#include "ir/ops/core.h"
#include "lowering/narrow/codes.h"

namespace supple {
namespace {

/// Times 255, this fits. So does a pair of opposite signs, since the other bytes are unsigned.
constexpr int64_t largest_safe_pair = 128;

/// The weight at a position along the last index, and 0 past its end.
Expr weight_at(const ByteWeights& weights, const Dim& position) {
  const Expr read = load(weights.read.dtype(), 0, weights.read.index());
  const Expr code = cast(DType::I32, substitute(read, {{weights.depth.back().name(), position}}));
  return guard(lt(position, weights.depth_extents.back()),
               weights.shift == 0 ? code : code - i32(weights.shift), i32(0));
}

Expr is_unsafe(const ByteWeights& weights, const Dim& pair) {
  const Expr sum = weight_at(weights, 2 * pair) + weight_at(weights, 2 * pair + 1);
  return call(Fn::Less, {i32(largest_safe_pair), call(Fn::Abs, {sum})});
}

/// The result's shape, with 1 for each axis along which the weights stay the same.
Shape weights_shape(const ByteWeights& weights) {
  Shape shape = weights.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!weights.read.uses(axis_symbol(axis))) shape[axis] = 1;
  }
  return shape;
}

Op compute_of(const Shape& shape, const Expr& value) {
  return ops::Compute{shape, simplify({value}, within(shape, {}))};
}

}  // namespace

int64_t count_safe_steps(DType other, const ByteWeights& weights) {
  const int64_t reach = CodeRange::of(other).magnitude();
  return INT16_MAX / (2 * reach * std::max<int64_t>(weights.range.magnitude(), 1));
}

std::optional<double> share_of_unsafe_pairs(const ByteWeights& weights) {
  Shape pairs = weights.depth_extents;
  pairs.back() = ceil_div(pairs.back(), 2);
  const Shape shape = weights_shape(weights);
  const Op count =
      compute_of(shape, reduce(simple_reducer(Fn::Add, DType::I32), weights.depth, pairs,
                               {cast(DType::I32, is_unsafe(weights, weights.depth.back()))}));
  if (!weights.constant || !count.symbols().empty() || !static_shape(pairs)) return std::nullopt;
  const Tensor counts = evaluate(count, {*weights.constant})[0];
  const std::span<int32_t> each = counts.values<int32_t>();
  const int64_t all = *element_count(pairs).constant() * counts.size();
  return std::accumulate(each.begin(), each.end(), 0.0) / std::max<int64_t>(all, 1);
}

Tensor bound_unsafe_pairs(const std::vector<ByteWeights>& sums, int64_t column_axis,
                          int64_t width) {
  constexpr int64_t word_bytes = 4;
  const ByteWeights& first = sums[0];
  Shape shape = weights_shape(first);
  const Dim columns = shape[column_axis];
  shape[column_axis] = ceil_div(columns, width);
  Substitution at;
  for (size_t i = 0; i < first.depth.size(); ++i) {
    at[first.depth[i].name()] = axis_symbol(shape.size());
    shape.push_back(first.depth_extents[i]);
  }
  shape.back() = ceil_div(shape.back(), word_bytes) * word_bytes;
  const Dim lane = symbol("_klane");
  const Dim column = at[axis_symbol(column_axis).name()] = axis_symbol(column_axis) * width + lane;

  std::vector<int64_t> words = static_shape(shape).value();
  words.back() /= word_bytes;
  Expr largest = i32(0);
  for (const ByteWeights& weights : sums) {
    const Dim& k = weights.depth.back();
    const Expr size =
        where(is_unsafe(weights, k / 2), call(Fn::Abs, {weight_at(weights, k)}), i32(0));
    largest = call(Fn::Max, {largest, guard(lt(column, columns), substitute(size, at), i32(0))});
  }
  largest = reduce(simple_reducer(Fn::Max, DType::I32), {lane}, {width}, {largest});
  const Expr half = cast(DType::U8, (largest + i32(1)) / i32(2));
  const Tensor bytes = evaluate(compute_of(shape, half), {first.constant.value()})[0];
  return {DType::U32, words, bytes.data(), bytes.owner()};
}

}  // namespace supple

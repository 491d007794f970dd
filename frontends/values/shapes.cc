// Reshaping, joining and splitting values, and making new ones.

#include <cmath>
#include <numeric>

#include "frontends/value.h"
#include "ir/ops/indexing.h"

namespace supple::frontends {
namespace {

/// How far each element of a matrix lies above the main diagonal.
Value diagonal_numbers(BlockBuilder& builder, const Dim& rows, const Dim& columns) {
  const Value row = arange(builder, rows).unsqueeze(1);
  return arange(builder, columns) - row;
}

Value diagonal_numbers(const Value& matrices) {
  if (matrices.rank() < 2) fail("a triangle needs 2 axes, but there is {}", matrices.type());
  return diagonal_numbers(matrices.builder(), matrices.dim(-2), matrices.dim(-1));
}

}  // namespace

Value Value::reshape(const Shape& to) const {
  return to == shape() ? *this : apply(ops::Reshape{to});
}

Value Value::expand(const Shape& to) const {
  return to == shape() ? *this : apply(ops::Expand{to});
}

Value Value::transpose(std::vector<int64_t> order) const {
  for (int64_t& axis : order) {
    if (axis < 0) axis = checked_axis(axis);
  }
  return apply(ops::Transpose{std::move(order)});
}

Value Value::swap_axes(int64_t first, int64_t second) const {
  std::vector<int64_t> order = Axes().of(*this);
  std::swap(order[checked_axis(first)], order[checked_axis(second)]);
  return transpose(order);
}

Value Value::unsqueeze(int64_t axis) const {
  if (axis < -rank() - 1 || axis > rank()) fail("{} can't get a new axis {}", type(), axis);
  Shape to = shape();
  to.insert(to.begin() + (axis < 0 ? axis + rank() + 1 : axis), 1);
  return reshape(to);
}

Value Value::squeeze(int64_t axis) const {
  Shape to = shape();
  const int64_t position = checked_axis(axis);
  builder_->check(eq(to[position], 1), "axis {} has size {}, so it can't be squeezed",
                  {position, to[position]});
  to.erase(to.begin() + position);
  return reshape(to);
}

Value Value::flatten(int64_t first, int64_t last) const {
  if (rank() == 0) return unsqueeze(0).flatten(first, last);
  Shape to = shape();
  const auto begin = to.begin() + checked_axis(first);
  const auto end = to.begin() + checked_axis(last) + 1;
  if (end <= begin) fail("axis {} comes after axis {} of {}", first, last, type());
  *begin = element_count({begin, end});
  to.erase(begin + 1, end);
  return reshape(to);
}

Value Value::per_channel_of(const Value& image) const {
  const Dim channels = image.dim(1);
  expect_shape("a vector with one value per channel", {channels});
  Shape to(image.rank() - 1, 1);
  to[0] = channels;
  return reshape(to);
}

Value concat(const Values& parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to join");
  return Value::emit(ops::Concat{parts.front().checked_axis(axis)}, parts);
}

Value stack(const Values& parts, int64_t axis) {
  Values raised;
  for (const Value& part : parts) raised.push_back(part.unsqueeze(axis));
  return concat(raised, axis);
}

Values split(const Value& x, const Shape& sizes, int64_t axis) {
  for (const Dim& size : sizes)
    x.builder().check(ge(size, 0), "a part would have the size {}", {size});
  const Dim total = std::accumulate(sizes.begin(), sizes.end(), Dim(0));
  x.builder().check(eq(total, x.dim(axis)), "the parts add up to {}, but the axis has size {}",
                    {total, x.dim(axis)});
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(x.slice(axis, start, size));
    start = start + size;
  }
  return parts;
}

Values chunk(const Value& x, int64_t parts, int64_t axis) {
  constexpr int64_t most_parts = 1 << 16;
  if (parts < 1 || parts > most_parts) fail("an axis can't be split into {} parts", parts);
  x.builder().check(eq(x.dim(axis) % parts, 0), "a size of {} doesn't divide into {} parts",
                    {x.dim(axis), parts});
  return split(x, Shape(parts, x.dim(axis) / parts), axis);
}

Value arange(BlockBuilder& builder, const Dim& count) {
  return {builder, builder.emit(ops::Iota{count})};
}

Value arange(BlockBuilder& builder, const Dim& start, const Dim& stop, int64_t step) {
  if (step == 0) fail("the step is 0");
  const Dim steps = step > 0 ? ceil_div(stop - start, step) : ceil_div(start - stop, -Dim(step));
  const Value counted = arange(builder, builder.resolve(max(steps, 0))) * step;
  return start == 0 ? counted : counted + start;
}

Value full(BlockBuilder& builder, const Shape& shape, const ValueLike& fill,
           std::optional<DType> dtype) {
  const Value element = fill.in(builder, dtype);
  if (element.rank() != 0) fail("a tensor can't be filled with {}", element.type());
  return element.cast(dtype.value_or(element.dtype())).expand(shape);
}

Value zeros(BlockBuilder& builder, const Shape& shape, DType dtype) {
  return full(builder, shape, 0, dtype);
}

Value tril(const Value& x, const Dim& diagonal) {
  return where(diagonal_numbers(x) <= diagonal, x, 0);
}

Value triu(const Value& x, const Dim& diagonal) {
  return where(diagonal_numbers(x) >= diagonal, x, 0);
}

Value causal_mask(BlockBuilder& builder, const Dim& queries, const Dim& keys, DType dtype) {
  const Value is_later = diagonal_numbers(builder, queries, keys) > keys - queries;
  return where(is_later, full(builder, {}, -HUGE_VAL, dtype), 0);
}

}  // namespace supple::frontends

// The operators that pick, move or repeat elements.

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "ir/ops/indexing.h"

namespace supple::onnx {
namespace {

/// No axis is this long, and sums and strides of such numbers still don't overflow.
constexpr int64_t beyond_any_axis = int64_t{1} << 40;

Value transpose(Node& node) {
  const Value x = node.input(0);
  Integers reversed = axes_between(0, x.rank());
  std::ranges::reverse(reversed);
  return x.transpose(node.attribute<Integers>("perm").value_or(reversed));
}

Value concat(Node& node) {
  return frontends::concat(node.inputs(), required(node.attribute<int64_t>("axis"), "axis"));
}

Shape split_sizes(Node& node, const Dim& total) {
  const auto parts = static_cast<int64_t>(node.output_count());
  if (parts == 0) fail("it has no outputs");
  if (const auto given = node.sizes("split", 1); given && !given->empty()) {
    if (std::ssize(*given) != parts) fail("it has {} sizes for {} outputs", given->size(), parts);
    return *given;
  }
  const auto wanted = node.attribute<int64_t>("num_outputs");
  if (!wanted) return Shape(parts, total / parts);
  if (*wanted != parts) fail("num_outputs is {}, but it has {} outputs", *wanted, parts);
  Shape sizes(parts, ceil_div(total, parts));
  sizes.back() = total - (parts - 1) * sizes.front();
  return sizes;
}

Values split(Node& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const Shape sizes = split_sizes(node, x.dim(axis));
  Dim total = 0;
  for (const Dim& size : sizes) {
    node.builder().check(ge(size, 0), "a part would have the size {}", {size});
    total = total + size;
  }
  node.builder().check(eq(total, x.dim(axis)), "the parts add up to {}, but the axis has size {}",
                       {total, x.dim(axis)});
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(x.slice(axis, start, size));
    start = start + size;
  }
  return parts;
}

/// The starts or ends of a Slice, clamped so that arithmetic on them can't overflow.
Shape slice_bounds(Node& node, const std::string& name, size_t position) {
  Value list = required(node.list(name, position), name);
  if (is_integer(list.dtype()) && !node.builder().contents(list.var())) {
    list = clamp(list.cast(DType::I64), -beyond_any_axis, beyond_any_axis);
  }
  return map_dims(elements_of(list), [](const Dim& bound) -> Dim {
    const std::optional<int64_t> number = bound.constant();
    if (!number) return bound;
    // ONNX names INT_MAX as the way to say "to the end".
    if (*number == INT32_MAX) return beyond_any_axis;
    return std::clamp(*number, -beyond_any_axis, beyond_any_axis);
  });
}

/// A bound of a Slice, counted from the front. Past either end it is the nearest such position.
Dim from_front(const Dim& bound, const Dim& size) {
  if (bound == beyond_any_axis) return size;
  if (bound == -beyond_any_axis) return -1;
  return select(lt(bound, 0), bound + size, bound);
}

Value slice_axis(const Value& x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  if (step == 0) fail("a step must not be 0");
  const Analyzer& facts = x.builder().facts();
  const Dim size = x.dim(axis);
  const Dim from = facts.simplify(from_front(start, size));
  const Dim to = facts.simplify(from_front(end, size));
  // The clamps that could only make the count negative are left to the `max` with 0.
  Dim first = max(from, 0);
  if (step < 0) first = start == -1 ? size - 1 : min(first, size - 1);
  const Dim distance = step > 0 ? min(to, size) - first : first - max(to, -1);
  step = std::clamp(step, -beyond_any_axis, beyond_any_axis);
  const Dim count = ceil_div(max(distance, 0), std::abs(step));
  return x.slice(axis, facts.simplify(first), facts.simplify(count), step);
}

Value slice(Node& node) {
  Value x = node.input(0);
  const Shape starts = slice_bounds(node, "starts", 1);
  const Shape ends = slice_bounds(node, "ends", 2);
  const int64_t count = std::ssize(starts);
  const Integers axes =
      checked_axes(node.integers("axes", 3).value_or(axes_between(0, count)), x.rank());
  const Integers steps = node.integers("steps", 4).value_or(Integers(count, 1));
  if (ends.size() != count || axes.size() != count || steps.size() != count) {
    fail("it has {} starts, {} ends, {} axes and {} steps", count, ends.size(), axes.size(),
         steps.size());
  }
  for (int64_t i = 0; i < count; ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Value gather(Node& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const int64_t axis = data.checked_axis(node.integer("axis", 0));
  if (indices.rank() > 0 || !node.builder().contents(indices.var())) {
    return data.apply(ops::Gather{axis}, indices);
  }
  const Dim index = elements_of(indices)[0];
  const Dim size = data.dim(axis);
  node.builder().check(ge(index, -size) && lt(index, size),
                       "index {} is out of range for an axis of size {}", {index, size});
  return data.take(axis, node.builder().facts().simplify(from_front(index, size)));
}

Value expand(Node& node) { return node.input(0).expand(elements_of(node.input(1))); }

Value tile(Node& node) {
  const Value x = node.input(0);
  const Shape repeats = elements_of(node.input(1));
  if (repeats.size() != x.rank()) fail("it has {} repeats for {}", repeats.size(), x.type());
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    spaced.insert(spaced.end(), {1, x.dim(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.dim(axis)});
    merged.push_back(repeats[axis] * x.dim(axis));
  }
  return x.reshape(spaced).expand(repeated).reshape(merged);
}

Value pad(Node& node) {
  const Value x = node.input(0);
  node.choice("mode", {"constant"});
  const Shape amounts = required(node.sizes("pads", 1), "pads");
  const Value fill = node.scalar("value", 2, x).value_or(x.scalar(0));
  const Integers axes =
      checked_axes(node.integers("axes", 3).value_or(axes_between(0, x.rank())), x.rank());
  if (amounts.size() != 2 * axes.size()) {
    fail("it has {} pads for {} axes", amounts.size(), axes.size());
  }
  ops::Pad op{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    op.before[axes[i]] = amounts[i];
    op.after[axes[i]] = amounts[axes.size() + i];
  }
  return x.apply(op, fill);
}

const Converter table[] = {
    {"Concat", 4, concat}, {"Expand", 8, expand},       {"Gather", 1, gather},
    {"Pad", 2, pad},       {"Slice", 1, slice},         {"Split", 2, split},
    {"Tile", 6, tile},     {"Transpose", 1, transpose},
};

}  // namespace

std::span<const Converter> indexing_converters() { return table; }

}  // namespace supple::onnx

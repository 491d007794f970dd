// The operators that pick, move or repeat elements.

#include <algorithm>
#include <cmath>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/tabulation.h"
#include "ir/ops/fits.h"
#include "ir/ops/indexing.h"
#include "ir/ops/pointwise.h"

namespace supple::onnx {
namespace {

/// No tensor in memory is this long, and sums and strides of such numbers still don't overflow.
constexpr int64_t beyond_any_axis = int64_t{1} << 40;

Value transpose(Node& node) {
  const Value x = node.input(0);
  Integers reversed = axes_between(0, x.rank());
  std::ranges::reverse(reversed);
  return x.transpose(node.attribute<Integers>("perm").value_or(reversed));
}

Value concatenate(Node& node) {
  // Exporters start a result as an empty vector, whatever its rank will be.
  Values parts = node.inputs();
  if (std::ranges::any_of(parts, [](const Value& part) { return part.rank() > 1; })) {
    std::erase_if(parts, [](const Value& part) { return part.shape() == Shape{0}; });
  }
  return concat(parts, required(node.attribute<int64_t>("axis"), "axis"));
}

Shape split_sizes(Node& node, const Dim& total) {
  const auto parts = static_cast<int64_t>(node.output_count());
  if (parts == 0) fail("it has no outputs");
  if (const auto given = node.list("split", 1); given && element_count(given->shape()) != 0) {
    const Dim count = element_count(given->shape());
    node.builder().check(eq(count, parts), "it has {} sizes for {} outputs", {count, parts});
    return elements_of(*given);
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
  return split(x, split_sizes(node, x.dim(axis)), axis);
}

/// The axes that an operator's lists apply to. Where only the run will show them, they are all the
/// axes, and `spread` fills in those that a list leaves out.
class ListedAxes {
 public:
  /// Without `listed`, they are the first `count` axes.
  ListedAxes(const Value& x, const std::optional<Value>& listed, const Dim& count) {
    const Value list = listed ? *listed : frontends::arange(x.builder(), count);
    if (list.rank() > 1) fail("the axes {} are not a list", list.type());
    count_ = element_count(list.shape());
    const std::optional<Shape> known = x.builder().contents(list.var());
    if (known && static_shape(*known)) {
      axes_ = checked_axes(*static_shape(*known), x.rank());
    } else {
      axes_ = axes_between(0, x.rank());
      chosen_ = list.reshape({count_});
    }
  }

  const Integers& axes() const { return axes_; }
  /// How many values each list has.
  const Dim& count() const { return count_; }

  /// A vector with one value for each of `axes()`.
  Value spread(const std::string& name, const Value& list, int64_t usual) const {
    const Value vector = list.rank() == 0 ? list.unsqueeze(0) : list;
    vector.expect_shape(name, {count_});
    if (!chosen_) return vector;
    const Value wide = vector.cast(DType::I64);
    return scatter_along(wide.scalar(usual).expand({std::ssize(axes_)}), *chosen_, wide, 0);
  }

 private:
  Integers axes_;
  Dim count_;
  std::optional<Value> chosen_;
};

/// The starts, ends or steps of a Slice, clamped so that arithmetic on them can't overflow.
Shape slice_bounds(Value list) {
  if (is_integer(list.dtype()) && !list.builder().contents(list.var())) {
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

Value slice_axis(const Value& x, int64_t axis, const Dim& start, const Dim& end, const Dim& step) {
  x.builder().check(ne(step, 0), "a step must not be 0");
  const Analyzer& facts = x.builder().facts();
  const Dim size = x.dim(axis);
  const Dim from = max(facts.simplify(from_front(start, size)), 0);
  const Dim to = facts.simplify(from_front(end, size));
  // The clamps that could only make the count negative are left to the `max` with 0.
  const Dim last = start == -1 ? size - 1 : min(from, size - 1);
  const Cond forward = gt(step, 0);
  const Dim first = facts.simplify(select(forward, from, last));
  const Dim distance = select(forward, min(to, size) - from, last - max(to, -1));
  const Dim count = facts.simplify(ceil_div(max(distance, 0), max(step, -step)));
  if (const auto known = step.constant()) return x.slice(axis, first, count, *known);
  return tabulated({x}, with_axis(x.shape(), axis, count),
                   [&](Definition&, const Operands& in, const Index& at) {
                     return in[0](with_axis(at, axis, first + at[axis] * step));
                   });
}

/// Whether `slice_bounds` may change a bound that does not just mean the end of any axis.
bool may_be_clamped(const std::optional<Value>& list) {
  if (!list) return false;
  const std::optional<Shape> bounds = list->builder().contents(list->var());
  return !bounds || std::ranges::any_of(*bounds, [](const Dim& bound) {
    const double distance = std::abs(static_cast<double>(bound.constant().value_or(0)));
    return distance >= beyond_any_axis && distance < 0x1p63;
  });
}

Value slice(Node& node) {
  Value x = node.input(0);
  const Value given = required(node.list("starts", 1), "starts");
  const ListedAxes listed(x, node.list("axes", 3), element_count(given.shape()));
  const Shape starts = slice_bounds(listed.spread("starts", given, 0));
  const Shape ends =
      slice_bounds(listed.spread("ends", required(node.list("ends", 2), "ends"), INT64_MAX));
  Shape steps(starts.size(), 1);
  if (const auto list = node.optional_input(4)) {
    steps = slice_bounds(listed.spread("steps", *list, 1));
  }
  const bool is_clamped = may_be_clamped(given) || may_be_clamped(node.list("ends", 2)) ||
                          may_be_clamped(node.optional_input(4));
  for (size_t i = 0; i < starts.size(); ++i) {
    // An empty tensor's axis may be that long after all, and is then refused.
    if (const Dim size = x.dim(listed.axes()[i]); is_clamped)
      node.builder().emit_all(ops::Fits{{size * (INT64_MAX / beyond_any_axis + 1)}}, {});
    x = slice_axis(x, listed.axes()[i], starts[i], ends[i], steps[i]);
  }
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
  node.input(1).expect_shape("repeats", {x.rank()});
  const Shape repeats = elements_of(node.input(1));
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

/// Pads with the elements that are left after negative amounts have cut some off.
Value pad_from_itself(const Value& x, const std::string& mode, int64_t axis, const Dim& before,
                      const Dim& after) {
  if (before == 0 && after == 0) return x;
  const Dim cut = max(-before, 0);
  const Dim kept = x.dim(axis) - cut - max(-after, 0);
  const Dim size = before + x.dim(axis) + after;
  x.builder().check(ge(kept, 1) || eq(size, 0), "axis {} has no elements to pad with", {axis});
  return tabulated({x}, with_axis(x.shape(), axis, size),
                   [&](Definition&, const Operands& in, const Index& at) {
                     const Dim position = at[axis] - max(before, 0);
                     const Dim period = mode == "wrap" ? kept : max(2 * kept - 2, 1);
                     Dim source = position % period;
                     if (mode == "reflect") source = min(source, period - source);
                     if (mode == "edge") source = select(lt(position, 0), 0, kept - 1);
                     return guard(ge(position, 0) && lt(position, kept),
                                  in[0](with_axis(at, axis, cut + position)),
                                  in[0](with_axis(at, axis, cut + source)));
                   });
}

ops::Pad padding_of(const Value& x, const Integers& axes, const Value& before, const Value& after) {
  BlockBuilder& builder = x.builder();
  Shape old;
  for (const int64_t axis : axes) old.push_back(x.dim(axis));
  const Shape starts = elements_of(before);
  if (!builder.contents(before.var())) {
    // With one term so bounded, a sum that wraps can't pass for a size.
    constexpr int64_t most = int64_t{1} << 48;
    for (const Dim& start : starts)
      builder.check(le(-most, start) && le(start, most), "the padding {} is too large", {start});
  }
  // Where the amounts are data, reading the sum gives the result one symbol for each size.
  const Shape sizes = elements_of(before + Value(builder, builder.shape_value(old)) + after);
  ops::Pad op{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    op.before[axes[i]] = starts[i];
    op.after[axes[i]] = sizes[i] - old[i] - starts[i];
  }
  return op;
}

Value pad(Node& node) {
  Value x = node.input(0);
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const ListedAxes listed(x, node.optional_input(3), x.rank());
  const Value amounts = required(node.list("pads", 1), "pads").cast(DType::I64);
  amounts.expect_shape("pads", {2 * listed.count()});
  const auto half = [&](const Dim& start) {
    return listed.spread("pads", amounts.slice(0, start, listed.count()), 0);
  };
  const ops::Pad op = padding_of(x, listed.axes(), half(0), half(listed.count()));
  if (mode == "constant") return x.apply(op, node.scalar("value", 2, x).value_or(x.scalar(0)));
  node.ignore("value");
  node.optional_input(2);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x = pad_from_itself(x, mode, axis, op.before[axis], op.after[axis]);
  }
  return x;
}

Value center_crop_pad(Node& node) {
  const Value x = node.input(0);
  const Integers axes =
      checked_axes(node.attribute<Integers>("axes").value_or(axes_between(0, x.rank())), x.rank());
  node.input(1).expect_shape("shape", {std::ssize(axes)});
  const Shape sizes = elements_of(node.input(1));
  ops::Pad op{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    op.before[axes[i]] = select(ge(growth, 0), growth / 2, ceil_div(growth, 2));
    op.after[axes[i]] = growth - op.before[axes[i]];
  }
  return x.apply(op, x.scalar(0));
}

/// For each element of the matrices in the last two axes of `x`, its column less its row.
Value diagonal_numbers(const Value& x) {
  return frontends::arange(x.builder(), x.dim(-1)) -
         frontends::arange(x.builder(), x.dim(-2)).unsqueeze(1);
}

Value trilu(Node& node) {
  const Value x = node.input(0);
  const Value diagonal = diagonal_numbers(x);
  const Value k = node.optional_input(1).value_or(diagonal.scalar(0)).reshape({});
  return where(node.flag("upper", true) ? diagonal < k : k < diagonal, x.scalar(0), x);
}

Value eye_like(Node& node) {
  const Value x = node.input(0);
  if (x.rank() != 2) fail("{} is not a matrix", x.type());
  const auto dtype = node.attribute<int64_t>("dtype");
  const Value diagonal = diagonal_numbers(x);
  return diagonal.apply(ops::Equal{}, diagonal.scalar(node.integer("k", 0)))
      .cast(dtype ? dtype_numbered(*dtype) : x.dtype());
}

Value one_hot(Node& node) {
  Value indices = node.input(0).cast(DType::I64);
  const Dim depth = node.builder().read_integer(node.input(1).cast(DType::I64).var());
  const Value values = node.input(2);
  values.expect_shape("values", {2});
  const int64_t rank = indices.rank() + 1;
  const int64_t axis = checked_axes({node.integer("axis", -1)}, rank)[0];
  if (node.opset() >= 11) {
    indices = where(indices < 0, indices + indices.scalar(depth), indices);
  }
  const Value classes =
      frontends::arange(node.builder(), depth).reshape(with_axis(Shape(rank, 1), axis, depth));
  return where(indices.unsqueeze(axis).apply(ops::Equal{}, classes), values.take(0, 1),
               values.take(0, 0));
}

int64_t block_size(Node& node) {
  const int64_t block = required(node.attribute<int64_t>("blocksize"), "blocksize");
  if (block < 1) fail("blocksize is {}", block);
  if (node.input(0).rank() != 4) fail("{} is not of rank 4", node.input(0).type());
  return block;
}

Dim divided_size(const Value& x, int64_t axis, const Dim& divisor) {
  x.builder().check(eq(x.dim(axis) % divisor, 0), "axis {} has size {}, which is no multiple of {}",
                    {axis, x.dim(axis), divisor});
  return x.dim(axis) / divisor;
}

Value depth_to_space(Node& node) {
  const Value x = node.input(0);
  const Dim block = block_size(node);
  const Dim channels = divided_size(x, 1, block * block);
  const Shape s = x.shape();
  const Value blocks =
      node.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? x.reshape({s[0], block, block, channels, s[2], s[3]}).transpose({0, 3, 4, 1, 5, 2})
          : x.reshape({s[0], channels, block, block, s[2], s[3]}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.reshape({s[0], channels, s[2] * block, s[3] * block});
}

Value space_to_depth(Node& node) {
  const Value x = node.input(0);
  const Dim block = block_size(node);
  const Dim height = divided_size(x, 2, block);
  const Dim width = divided_size(x, 3, block);
  const bool depth_last = node.choice("mode", {"DCR", "CRD"}) == "DCR";
  return x.reshape({x.dim(0), x.dim(1), height, block, width, block})
      .transpose(depth_last ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4})
      .reshape({x.dim(0), x.dim(1) * block * block, height, width});
}

const Converter indexing_table[] = {
    {"CenterCropPad", 18, center_crop_pad},
    {"Concat", 4, concatenate},
    {"DepthToSpace", 1, depth_to_space},
    {"Expand", 8, expand, "The length of `shape` must be known when compiling."},
    {"EyeLike", 9, eye_like},
    {"Gather", 1, gather},
    {"OneHot", 9, one_hot},
    {"Pad", 2, pad},
    {"Slice", 1, slice},
    {"SpaceToDepth", 1, space_to_depth},
    {"Split", 2, split},
    {"Tile", 6, tile},
    {"Transpose", 1, transpose},
    {"Trilu", 14, trilu},
};

}  // namespace

std::span<const Converter> indexing_converters() { return indexing_table; }

}  // namespace supple::onnx

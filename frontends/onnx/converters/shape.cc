// The operators that make tensors, or that read or change a shape alone.

#include <algorithm>

#include "arith/measures.h"
#include "frontends/onnx/converters.h"
#include "frontends/onnx/graph/graph.h"
#include "ir/ops.h"
#include "ir/ops/fits.h"
#include "ir/precision.h"

namespace supple::onnx {
namespace {

Value constant(Node& node) {
  for (const char* name : {"value", "sparse_value"}) {
    if (auto tensor = node.attribute<Tensor>(name)) return node.constant(*tensor);
  }
  if (auto number = node.attribute<int64_t>("value_int")) {
    return node.constant(Tensor::scalar(*number));
  }
  if (auto number = node.attribute<double>("value_float")) {
    return node.constant(Tensor::scalar(static_cast<float>(*number)));
  }
  if (auto numbers = node.attribute<Integers>("value_ints")) {
    return node.constant(Tensor::of({std::ssize(*numbers)}, *numbers));
  }
  if (auto numbers = node.attribute<std::vector<double>>("value_floats")) {
    const std::vector<float> floats(numbers->begin(), numbers->end());
    return node.constant(Tensor::of({std::ssize(floats)}, floats));
  }
  node.refuse_unread();
  fail("it has no value");
}

Value constant_of_shape(Node& node) {
  const Tensor fill = node.attribute<Tensor>("value").value_or(Tensor::scalar(0.0F));
  if (fill.size() != 1) fail("\"value\" must have one element, but is {}", fill);
  return node.constant(fill.reshaped({})).expand(elements_of(node.input(0)));
}

Dim range_length(const Value& start, const Value& limit, const Value& delta) {
  BlockBuilder& builder = start.builder();
  const Value stands_still = delta.apply(ops::Equal{}, delta.scalar(0));
  builder.check(!builder.read_condition(stands_still.var()), "delta must not be 0");
  if (is_float(start.dtype())) {
    const Value steps = (limit - start).cast(DType::F64) / delta.cast(DType::F64);
    builder.check(builder.read_condition((steps < 0x1p62).var()),
                  "its length is NaN, infinite or far too large");
    return max(builder.read_integer(steps.apply(ops::Ceil{}).cast(DType::I64).var()), 0);
  }
  const Dim first = elements_of(start)[0];
  const Dim end = elements_of(limit)[0];
  return max(-((first - end) / elements_of(delta)[0]), 0);
}

Value range(Node& node) {
  const bool in_double = dtype_numbered(node.integer("stash_type", 1)) == DType::F64;
  const auto operand = [&](size_t position) {
    const Value value = node.input(position).reshape({});
    return is_half(value.dtype()) && in_double ? value.cast(DType::F64) : value.widened();
  };
  const Value start = operand(0);
  const Value limit = operand(1);
  const Value delta = operand(2);
  const Dim length = node.builder().facts().simplify(range_length(start, limit, delta));
  const Value positions(node.builder(), node.builder().emit(ops::Iota{length}));
  return (start + positions.cast(start.dtype()) * delta).cast(node.input(0).dtype());
}

/// A tensor that is only measured never gets memory, so nothing else limits its sizes.
void refuse_overflow(BlockBuilder& builder, const Shape& sizes) {
  for (const Dim& size : sizes) {
    if (arith::peak_magnitude(size, 0x1p62) >= 0x1p63) builder.emit_all(ops::Fits{{size}}, {});
  }
}

Value shape(Node& node) {
  const Shape sizes = node.input(0).shape();
  const int64_t rank = std::ssize(sizes);
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(node.integer("start", 0));
  const int64_t end = std::max(start, position(node.integer("end", rank)));
  const Shape wanted(sizes.begin() + start, sizes.begin() + end);
  refuse_overflow(node.builder(), wanted);
  return {node.builder(), node.builder().shape_value(wanted)};
}

Value size(Node& node) {
  const Dim count = element_count(node.input(0).shape());
  refuse_overflow(node.builder(), {count});
  return {node.builder(), node.builder().integer(count)};
}

/// Applies the rule that a 0 stands for the input's size along the same axis.
Dim copy_if_zero(const Value& x, int64_t axis, const Dim& size) {
  if (axis >= x.rank()) {
    if (size == 0) fail("the 0 at axis {} copies a size that {} lacks", axis, x.type());
    return size;
  }
  Dim own = x.dim(axis);
  if (size == 0 || size == own) return own;
  BlockBuilder& builder = x.builder();
  if (!builder.facts().proves(ne(size, 0) || eq(element_count(x.shape()), 0))) {
    return select(eq(size, 0), own, size);
  }
  // This size comes from the input's own, so only an empty input makes it 0, and a copy is never
  // what the model meant. Ruling that out keeps the type simple.
  builder.check(ne(size, 0) || eq(own, 0),
                fmt::format("size {} of the new shape is 0, which would copy the size {{}}", axis),
                {own});
  return size;
}

/// Finds the size that -1 stands for, where only the run will show which one that is.
Shape resolve_minus_one(const Value& x, Shape sizes) {
  BlockBuilder& builder = x.builder();
  if (std::ranges::count(sizes, -1) > 0) return sizes;
  std::vector<size_t> candidates;
  Dim others = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (builder.facts().proves(ne(sizes[axis], -1))) {
      others = others * sizes[axis];
    } else {
      candidates.push_back(axis);
    }
  }
  if (candidates.empty()) return sizes;
  if (candidates.size() == 1 && builder.facts().proves(gt(others, 0))) {
    // Only one size fits, however the model asks for it.
    Dim& size = sizes[candidates[0]];
    const Dim count = element_count(x.shape());
    const Dim rest = builder.facts().simplify(count / others);
    builder.check(eq(size, -1) || eq(size, rest), "the new shape has the size {}, but {} is needed",
                  {size, rest});
    size = rest;
    return sizes;
  }
  Dim unknowns = 0;
  for (const size_t axis : candidates) {
    others = others * select(eq(sizes[axis], -1), 1, sizes[axis]);
    unknowns = unknowns + select(eq(sizes[axis], -1), 1, 0);
  }
  builder.check(eq(unknowns, 0) || (eq(unknowns, 1) && ne(others, 0)),
                "the new shape does not determine the size that its -1 stands for");
  const Dim rest = element_count(x.shape()) / others;
  for (const size_t axis : candidates) sizes[axis] = select(eq(sizes[axis], -1), rest, sizes[axis]);
  return sizes;
}

/// A new symbol with this value, so that what follows need not reason about the expression.
Dim abbreviate(BlockBuilder& builder, const Dim& size) {
  return builder.read_integer(builder.emit(ops::Compute{{}, {index_value(size)}}));
}

bool depends_on_data(const Dim& size) {
  return std::ranges::any_of(size.symbols(), may_be_negative);
}

Value reshape(Node& node) {
  const Value x = node.input(0);
  const Shape given = elements_of(node.input(1));
  Shape sizes = given;
  if (!node.flag("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      sizes[axis] = copy_if_zero(x, axis, sizes[axis]);
    }
  }
  sizes = resolve_minus_one(x, sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Dim& size = sizes[axis];
    const bool is_rule = size != given[axis] && given[axis].is_symbol() &&
                         depends_on_data(given[axis]) && size.uses(given[axis].name());
    if (is_rule) size = abbreviate(node.builder(), size);
  }
  return x.reshape(sizes);
}

Value flatten(Node& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 1);
  const Shape sizes = x.shape();
  const auto middle = sizes.begin() + (axis == x.rank() ? axis : x.checked_axis(axis));
  return x.reshape({element_count({sizes.begin(), middle}), element_count({middle, sizes.end()})});
}

Integers axes_of_size_one(const Node& node, const Value& x) {
  Integers axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (node.graph().decide(eq(x.dim(axis), 1))) axes.push_back(axis);
  }
  return axes;
}

Value squeeze(Node& node) {
  const Value x = node.input(0);
  const Integers given = node.integers("axes", 1).value_or(Integers{});
  const Integers axes = given.empty() ? axes_of_size_one(node, x) : checked_axes(given, x.rank());
  Shape kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      kept.push_back(x.dim(axis));
    } else {
      node.builder().check(eq(x.dim(axis), 1), "axis {} has size {}, not 1", {axis, x.dim(axis)});
    }
  }
  return x.reshape(kept);
}

Value unsqueeze(Node& node) {
  const Value x = node.input(0);
  const Integers given = required(node.integers("axes", 1), "axes");
  Integers axes = checked_axes(given, x.rank() + std::ssize(given));
  std::ranges::sort(axes);
  Shape sizes = x.shape();
  for (const int64_t axis : axes) sizes.insert(sizes.begin() + axis, 1);
  return x.reshape(sizes);
}

const Converter shape_table[] = {
    {"Constant", 1, constant},
    {"ConstantOfShape", 9, constant_of_shape,
     "The length of the shape must be known when compiling."},
    {"Flatten", 1, flatten},
    {"Range", 11, range},
    {"Reshape", 5, reshape, "The length of the new shape must be known when compiling."},
    {"Shape", 1, shape},
    {"Size", 1, size},
    {"Squeeze", 1, squeeze, "The axes must be known when compiling."},
    {"Unsqueeze", 1, unsqueeze, "The axes must be known when compiling."},
};

}  // namespace

std::span<const Converter> shape_converters() { return shape_table; }

}  // namespace supple::onnx

// Follows an axis that was exported as 1 through the nodes that have that 1 written into them.
//
//   x: [n, 9, 32]
//   Reshape(x, [1, 9, -1, 16])     =>     Reshape(x, [n, 9, -1, 16])
//   Concat(token, x)               =>     Concat(Expand(token, [n, 1, 32]), x)
//
// A node that is in doubt stays as it is, and so loses the axis.

#include "frontends/onnx/axes/followed_rows.h"

#include <algorithm>

#include "ir/ops.h"

namespace supple::onnx {
namespace {

using Role = FollowedAxis::Role;

Dim count_before(const Shape& shape, int64_t axis) {
  return element_count({shape.begin(), shape.begin() + axis});
}

/// The axes of size 1 that have `before` elements in front of them.
std::vector<int64_t> unit_axes_at(const Shape& shape, const Dim& before) {
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1 && count_before(shape, axis) == before) axes.push_back(axis);
  }
  return axes;
}

std::optional<int64_t> axis_with(const Shape& shape, const Dim& rows) {
  const auto found =
      std::ranges::find_if(shape, [&](const Dim& size) { return size.uses(rows.name()); });
  return found == shape.end() ? std::nullopt : std::optional(found - shape.begin());
}

/// A Reshape's target with the rows in place of the 1 that stands for them, if only one can.
Shape target_with_rows(const Shape& shape, Shape target, const FollowedAxis& followed) {
  const Dim& rows = followed.rows;
  const std::optional<int64_t> axis = axis_with(shape, rows);
  if (!axis || axis_with(target, rows)) return target;
  const Shape from =
      map_dims(shape, [&](const Dim& size) { return size.substitute({{rows.name(), 1}}); });
  Shape to = target;
  for (size_t i = 0; i < std::min(to.size(), from.size()); ++i) {
    if (to[i] == 0) to[i] = from[i];
  }
  if (const auto rest = std::ranges::find(to, -1); rest != to.end()) {
    *rest = 1;
    *rest = element_count(from) / element_count(to);
  }
  const Dim before = count_before(from, *axis);
  std::vector<int64_t> sources = unit_axes_at(from, before);
  // An axis such as `12 * rows` has them as its outer part.
  if (from[*axis] != 1) sources.push_back(*axis);
  const std::vector<int64_t> places = unit_axes_at(to, before);
  if (places.size() == sources.size() && (places.size() == 1 || followed.role == Role::Batch)) {
    target[places[std::ranges::find(sources, *axis) - sources.begin()]] = rows;
  } else if (places.size() == 1 && followed.role != Role::Inner) {
    target[places[0]] = rows;
  }
  return target;
}

void repeat_for_rows(BlockBuilder& builder, Var& value, int64_t axis, const Dim& rows) {
  if (!value || !value.is_tensor()) return;
  Shape shape = builder.shape_of(value);
  if (axis >= std::ssize(shape) || shape[axis] != 1) return;
  shape[axis] = rows;
  value = builder.emit(ops::Expand{shape}, value);
}

int64_t integer_attribute(const NodeRecord& node, const std::string& name) {
  const auto found = node.attributes.find(name);
  const auto* value =
      found != node.attributes.end() ? std::get_if<int64_t>(&found->second) : nullptr;
  return value != nullptr ? *value : 0;
}

void repeat_joined_parts(BlockBuilder& builder, const NodeRecord& node, Vars& parts,
                         const Dim& rows) {
  const int64_t along = integer_attribute(node, "axis");
  for (const Var& part : Vars(parts)) {
    if (!part || !part.is_tensor()) continue;
    const Shape shape = builder.shape_of(part);
    const int64_t axis = std::ranges::find(shape, rows) - shape.begin();
    if (axis == std::ssize(shape) || axis == along || axis == along + std::ssize(shape)) continue;
    for (Var& other : parts) repeat_for_rows(builder, other, axis, rows);
    return;
  }
}

}  // namespace

Vars with_rows(BlockBuilder& builder, const NodeRecord& node, Vars inputs,
               const FollowedAxis& axis) {
  if (inputs.empty() || !inputs[0] || !inputs[0].is_tensor()) return inputs;
  const Shape shape = builder.shape_of(inputs[0]);
  const auto list = [&](size_t position) {
    return position < inputs.size() && inputs[position] ? builder.contents(inputs[position])
                                                        : std::nullopt;
  };
  if (node.op == "Reshape") {
    if (const std::optional<Shape> target = list(1))
      inputs[1] = builder.shape_value(target_with_rows(shape, *target, axis));
  } else if (node.op == "Resize" && axis.role != Role::Inner) {
    if (std::optional<Shape> sizes = list(3); sizes && sizes->size() == shape.size()) {
      for (size_t i = 0; i < shape.size(); ++i) {
        if (shape[i] == axis.rows && (*sizes)[i] == 1) (*sizes)[i] = axis.rows;
      }
      inputs[3] = builder.shape_value(*sizes);
    }
  } else if (node.op == "Concat" && axis.role != Role::Inner) {
    repeat_joined_parts(builder, node, inputs, axis.rows);
  } else if (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN") {
    const int64_t batch = integer_attribute(node, "layout") == 0 ? 1 : 0;
    if (shape.size() != 3 || shape[batch] != axis.rows) return inputs;
    // These are the lengths and the initial states.
    for (size_t i = 4; i < std::min<size_t>(inputs.size(), 7); ++i) {
      repeat_for_rows(builder, inputs[i], i == 4 ? 0 : batch, axis.rows);
    }
  }
  return inputs;
}

}  // namespace supple::onnx

#include "ir/type.h"

namespace supple {

Dim element_count(const Shape& shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

Dim flat_offset(const Shape& index, const Shape& shape) {
  if (index.size() != shape.size()) {
    internal_error("index {} into shape {}", to_string(index), to_string(shape));
  }
  Dim offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

Shape unflatten(const Dim& offset, const Shape& shape) {
  Shape index(shape.size());
  size_t first = 0;
  while (first + 1 < shape.size() && shape[first] == 1) ++first;
  Dim rest = offset;
  for (size_t axis = shape.size(); axis-- > first;) {
    index[axis] = axis == first ? rest : rest % shape[axis];
    rest = rest / shape[axis];
  }
  return index;
}

Shape map_dims(const Shape& shape, const DimMap& change) {
  Shape changed;
  changed.reserve(shape.size());
  for (const Dim& dim : shape) changed.push_back(change(dim));
  return changed;
}

std::optional<std::vector<int64_t>> static_shape(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) {
    auto size = dim.constant();
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Dim& dim : shape) text += (text.empty() ? "" : ", ") + dim.to_string();
  return "[" + text + "]";
}

bool is_reserved_name(const std::string& symbol_name) {
  return symbol_name.starts_with('_') || symbol_name.starts_with('$');
}

int64_t TensorType::checked_axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) fail("{} has no axis {}", *this, axis);
  return axis < 0 ? axis + rank() : axis;
}

std::string TensorType::to_string() const {
  return std::string(name_of(dtype)) + supple::to_string(shape);
}

TensorType type_of(const Tensor& tensor) {
  return {tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end())};
}

Dim varying_size() { return symbol("_any"); }

std::string ArrayType::to_string() const {
  return fmt::format("array({}, {})", element ? element->to_string() : "none", length);
}

std::string to_string(const Type& type) {
  return std::visit([](const auto& each) { return each.to_string(); }, type);
}

Type map_dims(const Type& type, const DimMap& change) {
  if (const auto* tensor = std::get_if<TensorType>(&type)) {
    return TensorType{tensor->dtype, map_dims(tensor->shape, change)};
  }
  ArrayType array = std::get<ArrayType>(type);
  array.length = change(array.length);
  if (array.element) array.element->shape = map_dims(array.element->shape, change);
  return array;
}

Shape sizes_of(const Type& type) {
  if (const auto* tensor = std::get_if<TensorType>(&type)) return tensor->shape;
  return {std::get<ArrayType>(type).length};
}

}  // namespace supple

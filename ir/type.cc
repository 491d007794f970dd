#include "ir/type.h"

#include <algorithm>
#include <array>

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

constexpr std::string_view part_of_symbol = "_of_";
constexpr std::string_view part_of_number = "_upto_";

std::string part_prefix(const Dim& given) {
  const Dim whole = given.is_symbol() ? whole_of(given.name()) : given;
  if (whole.constant()) return fmt::format("{}{}_", part_of_number, whole);
  if (!whole.is_symbol() || is_reserved_name(whole.name())) return "_s";
  return fmt::format("{}{}_", part_of_symbol, whole.name());
}

Dim whole_of(const std::string& symbol_name) {
  const auto after = [&](std::string_view mark) {
    return symbol_name.substr(mark.size(), symbol_name.rfind('_') - mark.size());
  };
  if (symbol_name.starts_with(part_of_number))
    return int64_t{std::strtoll(after(part_of_number).c_str(), nullptr, 10)};
  return symbol(symbol_name.starts_with(part_of_symbol) ? after(part_of_symbol) : symbol_name);
}

Dim with_wholes(const Dim& size) {
  Substitution wholes;
  for (const std::string& name : size.symbols()) wholes[name] = whole_of(name);
  return size.substitute(wholes);
}

bool is_reserved_name(const std::string& symbol_name) {
  return symbol_name.starts_with('_') || may_be_negative(symbol_name);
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

std::string_view name_of(ArrayForm form) {
  return std::array{"array", "optional", "optional_list"}[static_cast<size_t>(form)];
}

std::optional<ArrayForm> array_form_named(std::string_view name) {
  for (const ArrayForm form : {ArrayForm::List, ArrayForm::Optional, ArrayForm::OptionalList}) {
    if (name_of(form) == name) return form;
  }
  return std::nullopt;
}

std::string ArrayType::to_string() const {
  const std::string held = !element   ? "none"
                           : any_rank ? fmt::format("{}[*]", element->dtype)
                                      : element->to_string();
  return fmt::format("{}({}, {})", name_of(form), held, length);
}

ArrayType merge_elements(ArrayType a, const ArrayType& b,
                         const std::function<bool(const Dim&, const Dim&)>& same) {
  if (a.form != b.form || (a.element && b.element && a.element->dtype != b.element->dtype)) {
    fail("{} and {} don't hold the same kind of element", a, b);
  }
  if (!a.element) a.element = b.element;
  if (!a.element) return a;
  const Shape others = b.element ? b.element->shape : a.element->shape;
  Shape& sizes = a.element->shape;
  a.any_rank = a.any_rank || b.any_rank || sizes.size() != others.size();
  if (a.any_rank) sizes.clear();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const bool varies = sizes[axis] == varying_size() || others[axis] == varying_size();
    if (varies || !same(sizes[axis], others[axis])) sizes[axis] = varying_size();
  }
  return a;
}

std::string FunctionType::to_string() const {
  auto list = [](const std::vector<Type>& types) {
    std::string text;
    for (const Type& type : types) text += (text.empty() ? "" : ", ") + supple::to_string(type);
    return text;
  };
  return fmt::format("fn({} to {})", list(signature->params), list(signature->results));
}

bool FunctionType::operator==(const FunctionType& other) const {
  return signature->params == other.signature->params &&
         signature->results == other.signature->results;
}

Dim argument_size(int64_t number) { return symbol(fmt::format("_a{}", number)); }

bool is_placeholder_symbol(const std::string& name) { return name.starts_with("_a"); }

bool is_argument_size(const Dim& size) {
  return size.is_symbol() && is_placeholder_symbol(size.name()) && size != varying_size();
}

std::string to_string(const Type& type) {
  return std::visit([](const auto& each) { return each.to_string(); }, type);
}

Type map_dims(const Type& type, const DimMap& change) {
  if (const auto* tensor = std::get_if<TensorType>(&type)) {
    return TensorType{tensor->dtype, map_dims(tensor->shape, change)};
  }
  if (const auto* function = std::get_if<FunctionType>(&type)) {
    Signature signature = *function->signature;
    for (auto* types : {&signature.params, &signature.results}) {
      for (Type& each : *types) each = map_dims(each, change);
    }
    return FunctionType{std::make_shared<const Signature>(std::move(signature))};
  }
  ArrayType array = std::get<ArrayType>(type);
  array.length = change(array.length);
  if (array.element) array.element->shape = map_dims(array.element->shape, change);
  return array;
}

Shape sizes_of(const Type& type) {
  if (const auto* tensor = std::get_if<TensorType>(&type)) return tensor->shape;
  if (const auto* array = std::get_if<ArrayType>(&type)) return {array->length};
  return {};
}

Type with_sizes(Type type, const Shape& sizes) {
  if (auto* tensor = std::get_if<TensorType>(&type)) tensor->shape = sizes;
  if (auto* array = std::get_if<ArrayType>(&type)) array->length = sizes[0];
  return type;
}

Type map_own_dims(const Type& type, const DimMap& change) {
  return std::holds_alternative<FunctionType>(type) ? type : map_dims(type, change);
}

Cond fits(const Type& actual, const Type& declared) {
  if (actual.index() != declared.index()) return Cond(false);
  if (std::holds_alternative<FunctionType>(actual)) return Cond(actual == declared);
  const Shape sizes = sizes_of(actual);
  const Shape wanted = sizes_of(declared);
  Cond all(sizes.size() == wanted.size());
  for (size_t i = 0; i < std::min(sizes.size(), wanted.size()); ++i) {
    if (wanted[i] == varying_size()) continue;
    all = all && (sizes[i] == varying_size() ? Cond(false) : eq(sizes[i], wanted[i]));
  }
  if (const auto* tensor = std::get_if<TensorType>(&actual)) {
    return all && Cond(tensor->dtype == std::get<TensorType>(declared).dtype);
  }
  const auto& a = std::get<ArrayType>(actual);
  const auto& b = std::get<ArrayType>(declared);
  if (a.form != b.form || (a.element && !b.element)) return Cond(false);
  if (!a.element) return all;
  if (a.any_rank || b.any_rank)
    return all && Cond(b.any_rank && a.element->dtype == b.element->dtype);
  return all && fits(*a.element, *b.element);
}

Shape argument_sizes(const Signature& signature, const std::vector<Type>& arguments) {
  Shape found;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Shape pattern = sizes_of(signature.params[i]);
    const Shape sizes = sizes_of(arguments[i]);
    for (size_t axis = 0; axis < std::min(pattern.size(), sizes.size()); ++axis) {
      if (pattern[axis] == argument_size(std::ssize(found))) found.push_back(sizes[axis]);
    }
  }
  return found;
}

}  // namespace supple

#include "vm/arrays.h"

#include <algorithm>

namespace supple::vm {
namespace {

std::byte* as_pointer(int64_t address) { return reinterpret_cast<std::byte*>(address); }

/// Rides along as a deleter, which is how `extend` knows its own memory.
struct Room {
  Owner memory;
  int64_t capacity;
  int64_t used;

  void operator()(void* /*start*/) { memory.reset(); }
};

Element element_from(const Port& port, const Tensor& tensor) {
  auto fits = [](const Axis& axis, int64_t size) { return axis.size < 0 || axis.size == size; };
  if (tensor.dtype() != port.dtype ||
      (!port.any_rank && !std::ranges::equal(port.axes, tensor.shape(), fits))) {
    fail("input \"{}\" holds {}, but the model takes {}", port.name, tensor, port.type_text());
  }
  return {{reinterpret_cast<int64_t>(tensor.data()), {}}, tensor.shape()};
}

}  // namespace

Held empty_array() { return {0, std::make_shared<ElementList>()}; }

std::span<const Element> elements_of(const Held& array) {
  return std::span(*static_cast<const ElementList*>(array.owner.get())).first(array.value);
}

Held append(const Held& array, std::vector<Element> more) {
  if (more.empty()) return array;
  auto list = std::static_pointer_cast<ElementList>(array.owner);
  if (std::ssize(*list) != array.value) {
    // Another array has already grown from this one.
    list = std::make_shared<ElementList>(list->begin(), list->begin() + array.value);
  }
  std::ranges::move(more, std::back_inserter(*list));
  return {std::ssize(*list), list};
}

Held extend(const Held& tensor, int64_t bytes, const void* more, int64_t more_bytes) {
  Held result = tensor;
  Room* room = std::get_deleter<Room>(tensor.owner);
  if (room == nullptr || as_pointer(tensor.value) != tensor.owner.get() || room->used != bytes ||
      room->capacity - bytes < more_bytes) {
    const int64_t capacity = 2 * bytes + more_bytes;
    const Owner memory = allocate_aligned(capacity);
    result = {reinterpret_cast<int64_t>(memory.get()),
              Owner(memory.get(), Room{memory, capacity, 0})};
    room = std::get_deleter<Room>(result.owner);
    std::copy_n(as_pointer(tensor.value), bytes, as_pointer(result.value));
  }
  std::copy_n(static_cast<const std::byte*>(more), more_bytes, as_pointer(result.value) + bytes);
  room->used = bytes + more_bytes;
  return result;
}

Held array_from(const Port& port, const Datum& input) {
  if (port.array != ArrayForm::List && std::holds_alternative<std::monostate>(input)) {
    return empty_array();
  }
  const auto* tensor = std::get_if<Tensor>(&input);
  if (tensor != nullptr && port.array == ArrayForm::Optional) {
    return append(empty_array(), {element_from(port, *tensor)});
  }
  const auto* tensors = std::get_if<std::vector<Tensor>>(&input);
  if (tensors == nullptr || port.array == ArrayForm::Optional) {
    fail("input \"{}\" must be {}", port.name, port.type_text());
  }
  std::vector<Element> elements;
  for (const Tensor& each : *tensors) elements.push_back(element_from(port, each));
  const Held list = append(empty_array(), std::move(elements));
  return port.array == ArrayForm::List ? list
                                       : append(empty_array(), {Element{list, {list.value}}});
}

Tensor OutputMaker::tensor(DType dtype, std::vector<int64_t> shape, const Held& held) {
  Tensor output(dtype, std::move(shape), as_pointer(held.value), held.owner);
  const void* memory = held.owner.get();
  if (memory == nullptr || memory == first_given_) return output.clone();
  if (first_given_ == nullptr) {
    first_given_ = memory;
    return output;
  }
  return given_.insert(memory).second ? output : output.clone();
}

std::vector<Tensor> OutputMaker::list(DType dtype, const Held& held) {
  std::vector<Tensor> tensors;
  for (const Element& each : elements_of(held)) tensors.push_back(tensor(dtype, each.sizes, each));
  return tensors;
}

Datum OutputMaker::array(const Port& port, const Held& held) {
  if (port.array == ArrayForm::List) return list(port.dtype, held);
  if (held.value == 0) return {};
  if (port.array == ArrayForm::Optional) return list(port.dtype, held)[0];
  return list(port.dtype, elements_of(held)[0]);
}

}  // namespace supple::vm

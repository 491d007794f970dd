#include "vm/memory/arrays.h"

#include <algorithm>

namespace supple::vm {
namespace {

int64_t list_bytes(size_t count) { return static_cast<int64_t>(count * sizeof(Held)); }

Held with_input(Memory& memory, const Held& array, const Port& port, const Tensor& tensor,
                const PlaceInput& place) {
  if (!port.admits(tensor)) {
    fail("input \"{}\" holds {}, but the model takes {}", port.name, tensor, port.type_text());
  }
  return append_element(memory, array, {place(tensor)}, tensor.shape());
}

}  // namespace

Owner make_list(Memory& memory, size_t count) {
  if (count == 0) return {};
  Owner list = memory.allocate(Use::List, list_bytes(count));
  std::ranges::uninitialized_value_construct(items_of(list));
  return list;
}

std::span<const Held> elements_of(const Held& array) {
  return items_of(array.owner).first(array.value);
}

Held append(Memory& memory, const Held& array, std::span<const Held> elements) {
  if (elements.empty()) return array;
  const std::span<const Held> old = elements_of(array);
  Held result{array.value + std::ssize(elements), array.owner};
  // If the list is longer than the array, another array has already grown from this one.
  if (old.empty() || items_of(array.owner).size() != old.size() ||
      !memory.lengthen(array.owner, list_bytes(elements.size()))) {
    result.owner = memory.allocate_with_room(Use::List, list_bytes(result.value));
    std::ranges::uninitialized_copy(old, items_of(result.owner));
  }
  std::ranges::uninitialized_copy(elements, items_of(result.owner).subspan(old.size()));
  return result;
}

Held append_element(Memory& memory, const Held& array, const Held& value,
                    std::span<const int64_t> sizes) {
  const Held element{0, make_list(memory, 1 + sizes.size())};
  const std::span<Held> parts = items_of(element.owner);
  parts[0] = value;
  for (size_t i = 0; i < sizes.size(); ++i) parts[1 + i].value = sizes[i];
  return append(memory, array, {&element, 1});
}

Held extend(Memory& memory, const Held& tensor, int64_t bytes, const std::byte* more,
            int64_t more_bytes) {
  Held result = tensor;
  const Owner& block = tensor.owner;
  if (!block || block->use != Use::Growing || as_pointer(tensor.value) != block->data ||
      block->used != bytes || !memory.lengthen(block, more_bytes)) {
    result.owner = memory.allocate_with_room(Use::Growing, bytes + more_bytes);
    result.value = as_address(result.owner->data);
    memory.copy(as_pointer(result.value), as_pointer(tensor.value), bytes);
  }
  memory.copy(as_pointer(result.value) + bytes, more, more_bytes);
  return result;
}

Held array_from(Memory& memory, const Port& port, const Datum& input, const PlaceInput& place) {
  if (port.array != ArrayForm::List && std::holds_alternative<std::monostate>(input)) return {};
  const auto* tensor = std::get_if<Tensor>(&input);
  if (tensor != nullptr && port.array == ArrayForm::Optional) {
    return with_input(memory, {}, port, *tensor, place);
  }
  const auto* tensors = std::get_if<std::vector<Tensor>>(&input);
  if (tensors == nullptr || port.array == ArrayForm::Optional) {
    fail("input \"{}\" must be {}", port.name, port.type_text());
  }
  Held list;
  for (const Tensor& each : *tensors) list = with_input(memory, list, port, each, place);
  return port.array == ArrayForm::List ? list : append_element(memory, {}, list, {&list.value, 1});
}

}  // namespace supple::vm

#pragma once

#include <span>

#include "vm/format/program.h"
#include "vm/memory/memory.h"

/// What the VM's registers hold besides plain integers.
///
/// An array's value is its length. Its owner is a list of elements, which it shares with the arrays
/// that grew from it by appending. An element's owner is a list of its tensor and then its sizes.
namespace supple::vm {

/// A list of `count` values without owners.
Owner make_list(Memory& memory, size_t count);

std::span<const Held> elements_of(const Held& array);
/// `array` stays as it is, although the result shares its elements.
Held append(Memory& memory, const Held& array, std::span<const Held> elements);
Held append_element(Memory& memory, const Held& array, const Held& value,
                    std::span<const int64_t> sizes);

/// The first `bytes` of `tensor` and then `more`. Where `tensor` came from here and nothing has
/// followed it yet, it is not copied.
Held extend(Memory& memory, const Held& tensor, int64_t bytes, const std::byte* more,
            int64_t more_bytes);

/// Gives the address at which the program finds one of the caller's tensors.
using PlaceInput = std::function<int64_t(const Tensor&)>;

/// Throws Error unless the caller's tensors fit the port.
Held array_from(Memory& memory, const Port& port, const Datum& input, const PlaceInput& place);

}  // namespace supple::vm

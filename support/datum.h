#pragma once

#include <variant>
#include <vector>

#include "support/tensor.h"

namespace supple {

/// An input or output of a model that has more than tensors at its edge: nothing (an optional that
/// is absent), a tensor, or a list of tensors.
using Datum = std::variant<std::monostate, Tensor, std::vector<Tensor>>;

/// What an array holds. An optional is an array of at most one element, and that of an OptionalList
/// is itself a List. The numeric values are stored in executables: append only.
enum class ArrayForm : uint8_t { List, Optional, OptionalList };

}  // namespace supple

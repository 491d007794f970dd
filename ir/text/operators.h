#pragma once

#include <string_view>

#include "ir/op.h"

namespace supple::text {

/// The built-in operator of that name, with its default attributes; null if there is none.
const Op* builtin_named(std::string_view name);

}  // namespace supple::text

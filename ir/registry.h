#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/op.h"

namespace supple {

/// Lets text IR name an operator, whose attributes default to those of `op`. Building and compiling
/// need no registration. Throws Error if the name is taken, or is not an identifier.
void register_operator(const Op& op);

/// The built-in or registered operator of that name, with its default attributes.
std::optional<Op> find_operator(std::string_view name);
/// All of them, in the order of their names.
std::vector<Op> registered_operators();

}  // namespace supple

#pragma once

#include <map>
#include <string>

#include "ir/module.h"

namespace supple {

/// Makes state of inputs and the outputs that feed them, in all functions of the module. A key
/// names inputs, and its value their outputs. Each `*` of a key matches any text, which the
/// corresponding `*` of the value repeats, as in {"past_key_values.*", "present.*"}.
///
/// Throws Error for a key that matches no input, an input without its output, or unequal types.
Module with_state(Module module, const std::map<std::string, std::string>& pairs);

}  // namespace supple

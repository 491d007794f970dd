#pragma once

#include <vector>

#include "ir/function.h"
#include "vm/format/program.h"

namespace supple {

/// The bytes that all slots of a planned function's arena need, in terms of its symbols.
std::vector<vm::Formula> describe_arena(const Function& function);

}  // namespace supple

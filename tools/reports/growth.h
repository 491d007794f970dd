#pragma once

#include <span>
#include <string>
#include <vector>

#include "vm/format/outline.h"

namespace supple::tools {

/// Products of symbols, such as "batch*seq^2", whose sum times some constant is an upper bound of
/// the last formula wherever no symbol is 0. None divides another. A constant has just "1".
std::vector<std::string> order_of_growth(std::span<const vm::Formula> formulas);

}  // namespace supple::tools

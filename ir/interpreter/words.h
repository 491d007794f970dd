#pragma once

#include <span>

#include "ir/interpreter/cells.h"

namespace supple::interpreter {

/// Applies one of the functions on words, such as Fn::DotI8.
void apply_to_words(Fn fn, std::span<const Cell* const> operands, std::span<Cell> results);

}  // namespace supple::interpreter

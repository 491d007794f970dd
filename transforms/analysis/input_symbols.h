#pragma once

#include <string>

#include "ir/function.h"

/// The symbols that get their values from a function's inputs.
namespace supple {

bool are_input_symbols(const Function& function, const SymbolNames& names);
/// The first input that has the symbol as a size. Throws Error, listing the symbols, if none has.
const Var& input_with_symbol(const Function& function, const std::string& name);
/// The function with `sizes` in place of some of those symbols, in its signature too.
Function replace_input_symbols(const Function& function, const Substitution& sizes);
/// The context of an error that only these sizes meet.
std::string cannot_run_at(const SymbolValues& sizes);

}  // namespace supple

#pragma once

#include <string>

#include "tools/commands/arena_peak.h"

/// The plain text of `supple inspect`, and what its JSON says in the same way.
namespace supple::tools {

int64_t weight_bytes(const vm::Program& program);
size_t ptx_bytes(const vm::Program& program);
std::string arena_text(const vm::FunctionInfo& function);
Ranges declared_ranges(const vm::FunctionInfo& function);

/// Formulas and lists that are too long to read are summarised.
void print_description(const vm::Program& program, const vm::FunctionInfo& function,
                       const ArenaPeak& peak);

}  // namespace supple::tools

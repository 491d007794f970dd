#pragma once

#include "vm/format/program.h"

namespace supple::vm {

/// Throws Error unless every instruction has the right number of operands and every index is in
/// range. The bytecode loop relies on this and checks none of it.
void validate(const Program& program);

/// One letter per operand: register, target, message, weight, kernel, builtin, slot, output, number
/// or integer data type. A final star stands for any number of further registers.
std::string_view operand_kinds(Opcode opcode);

/// Whether the opcode is arithmetic that fails on overflow.
inline bool may_overflow(Opcode opcode) {
  return opcode >= Opcode::Add && opcode <= Opcode::FloorDiv;
}

}  // namespace supple::vm

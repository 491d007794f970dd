#pragma once

#include "vm/program.h"

namespace supple::vm {

/// Throws Error unless every instruction has the right number of operands and every index is in
/// range. The bytecode loop relies on this and checks none of it.
void validate(const Program& program);

}  // namespace supple::vm

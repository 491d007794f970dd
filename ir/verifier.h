#pragma once

#include "ir/kernel.h"
#include "ir/module.h"

namespace supple {

/// Throws an Error that names the first broken rule of the IR.
void verify(const Function& function);
void verify(const loops::Kernel& kernel);
void verify(const Module& module);
/// Only the rules that span functions: their names, and the types of the state.
void verify_signatures(const Module& module);

}  // namespace supple

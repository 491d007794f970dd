#pragma once

#include "ir/function.h"
#include "ir/kernel.h"

namespace supple {

/// Throws an Error that names the first broken rule of the IR.
void verify(const Function& function);
void verify(const loops::Kernel& kernel);

}  // namespace supple

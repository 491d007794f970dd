#pragma once

#include <vector>

#include "ir/function.h"
#include "ir/kernel.h"
#include "lowering/bytecode/gpu_launches.h"
#include "vm/format/program.h"

namespace supple {

/// A program that lacks only its native code, and the kernels that this must define.
struct Bytecode {
  vm::Program program;
  std::vector<loops::KernelRef> kernels;
  std::vector<gpu::Entry> entries;
};

/// `function` must be lowered all the way: its memory is planned.
Bytecode emit_bytecode(const Function& function, bool has_device);

}  // namespace supple

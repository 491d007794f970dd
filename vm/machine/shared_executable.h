#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "support/host/fork.h"
#include "vm/cuda/loaded_program.h"
#include "vm/executable.h"
#include "vm/format/program.h"
#include "vm/host/native_code.h"

namespace supple {

struct Executable::Shared {
  /// Loads the native code on first use, so that a program for another processor can still be
  /// saved and inspected.
  std::span<const vm::KernelFunction> kernels();
  /// Loads the program onto that device on first use. Gives null if it is for the CPU.
  vm::cuda::LoadedProgram* on_device(int ordinal);

  vm::Program program;
  ForkSafe<> loading;
  std::optional<vm::NativeCode> native_code;
  std::map<int, vm::cuda::LoadedProgram> devices;
};

}  // namespace supple

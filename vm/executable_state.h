#pragma once

#include <mutex>
#include <optional>
#include <span>

#include "vm/executable.h"
#include "vm/kernel_library.h"
#include "vm/program.h"

namespace supple {

struct Executable::State {
  /// Loads the native code on first use, so that a program for another processor can still be
  /// saved and inspected.
  std::span<const vm::KernelFunction> kernels();

  vm::Program program;
  std::mutex loading;
  std::optional<vm::KernelLibrary> library;
};

}  // namespace supple

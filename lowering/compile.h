#pragma once

#include <functional>
#include <string>

#include "ir/function.h"
#include "vm/executable.h"

namespace supple {

struct CompileOptions {
  /// LLVM's name for the processor, such as "x86-64-v3" or "znver3". Empty means this one.
  std::string cpu;
  /// Called after each pass with its name, its result and the seconds that it took.
  std::function<void(const std::string&, const Function&, double)> after_pass;
};

/// Compiles `function` once, for all values of its symbols.
Executable compile(const Function& function, const CompileOptions& options = {});

}  // namespace supple

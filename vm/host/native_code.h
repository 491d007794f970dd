#pragma once

#include <memory>
#include <span>
#include <vector>

#include "vm/format/program.h"

namespace supple::vm {

/// A program's native code, loaded into this process.
class NativeCode {
 public:
  /// Throws Error, before any of that code runs, unless this processor can run it.
  explicit NativeCode(const Program& program);

  /// One function for each of the program's kernels; null for those of a device.
  std::span<const KernelFunction> functions() const { return functions_; }

 private:
  struct Unload {
    void operator()(void* handle) const;
  };

  std::unique_ptr<void, Unload> handle_;
  std::vector<KernelFunction> functions_;
};

}  // namespace supple::vm

#pragma once

#include <map>

#include "ir/kernel.h"

namespace supple {

/// The local buffers of a CPU kernel that don't suit the stack. The VM has a block for each thread.
struct ThreadMemory {
  /// In bytes, by buffer.
  std::map<int64_t, Dim> offsets;
  Dim bytes;

  static ThreadMemory of(const loops::Kernel& kernel);
};

}  // namespace supple

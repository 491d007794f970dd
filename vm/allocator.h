#pragma once

#include <cstdint>
#include <functional>

namespace supple::vm {

/// A source of raw blocks, aligned for tensors.
struct Allocator {
  /// Gives null when there is too little memory. `bytes` is above 0.
  std::function<void*(int64_t bytes)> allocate;
  std::function<void(void* block, int64_t bytes)> free;
};

Allocator host_allocator();

}  // namespace supple::vm

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace supple::vm {

/// The host gives blocks of at least this size in huge pages.
inline constexpr int64_t huge_page_bytes = 2 << 20;

/// A source of raw blocks, aligned for tensors.
struct Allocator {
  /// Gives null when there is too little memory. `bytes` is above 0.
  std::function<void*(int64_t bytes)> allocate;
  std::function<void(void* block, int64_t bytes)> free;
  /// Only a device has this. It copies between blocks' parts that don't overlap.
  std::function<void(std::byte* destination, const std::byte* source, int64_t bytes)> copy;

  bool on_device() const { return copy != nullptr; }
};

Allocator host_allocator();

}  // namespace supple::vm

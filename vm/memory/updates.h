#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace supple::vm {

/// Elements that replace others in a tensor, all in host memory. One at a negative offset is
/// dropped, and of those at one offset the last wins.
struct Updates {
  std::span<const int64_t> offsets;
  const std::byte* elements;
  int64_t element_bytes;

  /// Throws Error unless all lie within a tensor of that many bytes.
  void check(int64_t tensor_bytes) const;
  void apply(std::byte* tensor) const;

  /// The size of the log that `save` writes.
  int64_t log_bytes() const;
  /// Notes what `apply` would replace.
  void save(const std::byte* tensor, std::byte* log) const;
  static void restore(std::byte* tensor, std::span<const std::byte> log);
};

}  // namespace supple::vm

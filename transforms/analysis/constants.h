#pragma once

#include <optional>

#include "support/tensor.h"

/// What the elements of a constant allow.
namespace supple {

/// Smaller constants are not worth storing narrow.
inline constexpr int64_t least_narrowed_elements = 4096;

/// The integers from `low` to `high`.
struct CodeRange {
  int64_t low;
  int64_t high;

  /// For integer types of at most 32 bits.
  static CodeRange of(DType dtype);
  static CodeRange of(const Tensor& integers);

  int64_t magnitude() const { return std::max(-low, high); }
  bool fits(DType dtype) const { return low >= of(dtype).low && high <= of(dtype).high; }
  CodeRange operator-(const CodeRange& other) const { return {low - other.high, high - other.low}; }
  CodeRange operator-(int64_t shift) const { return {low - shift, high - shift}; }
};

/// Whether `half`, which is f16 or bf16, holds every element of an f32 tensor bit for bit.
bool is_exact_in(DType half, const Tensor& floats);
/// The same elements in that type.
Tensor halved(DType half, const Tensor& floats);

}  // namespace supple

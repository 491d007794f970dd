// Scans constants for the narrowest type that holds them.

#include "transforms/analysis/constants.h"

#include <algorithm>
#include <bit>

namespace supple {
namespace {

template <class T>
CodeRange range_of_elements(const Tensor& tensor) {
  T low = std::numeric_limits<T>::max();
  T high = std::numeric_limits<T>::min();
  for (const T element : tensor.values<T>()) {
    low = std::min(low, element);
    high = std::max(high, element);
  }
  return {low, high};
}

/// The f16 that has exactly this value, if there is one.
std::optional<uint16_t> exact_f16(float value) {
  constexpr uint32_t least_normal = 0x38800000;
  constexpr uint32_t largest = 0x477fe000;
  constexpr int dropped_bits = 13;
  const auto bits = std::bit_cast<uint32_t>(value);
  if (bits % (1 << dropped_bits) != 0) return std::nullopt;
  // Nearly all weights are normal numbers, which need no rounding logic.
  if (const uint32_t size = bits & INT32_MAX; size >= least_normal && size <= largest)
    return (bits >> 16 & 0x8000) | (((size - least_normal) >> dropped_bits) + 0x400);
  const uint16_t half = float_to_f16(value);
  return std::bit_cast<uint32_t>(f16_to_float(half)) == bits ? std::optional(half) : std::nullopt;
}

}  // namespace

CodeRange CodeRange::of(DType dtype) {
  const int64_t count = int64_t{1} << 8 * size_of(dtype);
  return is_signed_integer(dtype) ? CodeRange{-count / 2, count / 2 - 1} : CodeRange{0, count - 1};
}

CodeRange CodeRange::of(const Tensor& integers) {
  if (integers.size() == 0) return {0, 0};
  if (integers.dtype() == DType::U8) return range_of_elements<uint8_t>(integers);
  if (integers.dtype() == DType::I8) return range_of_elements<int8_t>(integers);
  CodeRange range{INT64_MAX, INT64_MIN};
  for (int64_t i = 0; i < integers.size(); ++i) {
    const int64_t element = integers.integer_at(i);
    range = {std::min(range.low, element), std::max(range.high, element)};
  }
  return range;
}

bool is_exact_in(DType half, const Tensor& floats) {
  if (floats.dtype() != DType::F32) return false;
  if (half == DType::F16)
    return std::ranges::all_of(floats.values<float>(),
                               [](float x) { return exact_f16(x).has_value(); });
  return std::ranges::all_of(floats.values<float>(), [](float x) {
    return (std::bit_cast<uint32_t>(x) & UINT16_MAX) == 0;
  });
}

Tensor halved(DType half, const Tensor& floats) {
  Tensor result = Tensor::uninitialized(half, floats.shape());
  auto* next = reinterpret_cast<uint16_t*>(result.data());
  for (const float x : floats.values<float>())
    *next++ = half == DType::F16 ? exact_f16(x).value() : std::bit_cast<uint32_t>(x) >> 16;
  return result;
}

}  // namespace supple

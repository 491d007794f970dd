#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "support/error.h"

namespace supple {

/// The numeric values are stored in executables: append only.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

/// "bool", "i64", "f32" and so on.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
/// Bytes per element. A bool is one byte, 0 or 1.
int64_t size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::U64; }

template <class T>
constexpr DType dtype_of() {
  constexpr int width_rank = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::F32 : DType::F64;
  } else {
    static_assert(std::is_integral_v<T>);
    return DType(static_cast<int>(std::is_signed_v<T> ? DType::I8 : DType::U8) + width_rank);
  }
}

/// Conversions of the 16-bit floats' bit patterns. Narrowing rounds to nearest, ties to even.
float f16_to_float(uint16_t bits);
uint16_t float_to_f16(float value);
float bf16_to_float(uint16_t bits);
uint16_t float_to_bf16(float value);

}  // namespace supple

template <>
struct fmt::formatter<supple::DType> : fmt::formatter<fmt::string_view> {
  auto format(supple::DType dtype, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(supple::name_of(dtype), context);
  }
};

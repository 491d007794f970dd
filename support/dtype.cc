#include "support/dtype.h"

#include <array>
#include <bit>
#include <cmath>

namespace supple {
namespace {

struct Description {
  std::string_view name;
  int64_t size;
};

constexpr std::array<Description, 13> descriptions{{
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
}};

constexpr uint32_t f32_sign = 0x8000'0000;
constexpr uint32_t f32_infinity = 0x7f80'0000;
constexpr uint32_t f16_infinity = 0x7c00;
/// What f32's exponent field exceeds f16's by, for the same value.
constexpr uint32_t exponent_gap = (127 - 15) << 23;

/// Drops the low `count` bits, rounding to nearest and ties to even.
uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

}  // namespace

std::string_view name_of(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).name; }

int64_t size_of(DType dtype) { return descriptions.at(static_cast<size_t>(dtype)).size; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < descriptions.size(); ++i) {
    if (descriptions[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

float f16_to_float(uint16_t bits) {
  uint32_t sign = (bits & 0x8000U) << 16;
  uint32_t magnitude = bits & 0x7fffU;
  uint32_t widened = (magnitude << 13) + exponent_gap;
  if (magnitude >= f16_infinity) widened |= f32_infinity;
  if (magnitude < 0x400)
    widened = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | widened);
}

uint16_t float_to_f16(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  uint32_t sign = (bits & f32_sign) >> 16;
  float magnitude = std::abs(value);
  if (std::isnan(value)) return sign | f16_infinity | 0x200;
  if (magnitude >= 0x1p16F) return sign | f16_infinity;
  if (magnitude < 0x1p-14F)
    return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  return sign | round_off((bits & ~f32_sign) - exponent_gap, 13);
}

float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t float_to_bf16(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? (bits >> 16) | 0x40 : round_off(bits, 16);
}

}  // namespace supple

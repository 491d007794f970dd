// Logic, shifts and bit fields.
#include <algorithm>
#include <functional>

#include "tests/gpu_sim/ptx/instruction.h"

namespace gpu_sim {
namespace {

template <class T>
constexpr uint32_t bits_of = 8 * sizeof(T);

Type take_b32(Instruction& i) {
  i.require(i.take("b32"));
  return u32;
}

template <class F>
void logic(Instruction& i) {
  Type type = i.take_type();
  i.write(type, with_lane(type, [&]<class T>(T) {
            return i.map([](T a, T b) { return F{}(a, b); }, i.read(1, type), i.read(2, type));
          }));
}

void invert(Instruction& i) {
  Type type = i.take_type();
  Slot ones = i.constant(type == pred ? 1 : -1, type);
  i.write(type, with_lane(type, [&]<class T>(T) {
            return i.map([](T a, T b) { return a ^ b; }, i.read(1, type), ones);
          }));
}

void lookup_logic(Instruction& i) {
  Type type = take_b32(i);
  auto apply = [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; ++row) {
      if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
  };
  i.write(type, i.map(apply, i.read(1, type), i.read(2, type), i.read(3, type), i.read(4, type)));
}

// Shift amounts are clamped to the width.
template <bool Left>
void shift(Instruction& i) {
  Type type = i.take_type();
  i.write(type, with_integer(i, type, [&]<class T>(T) {
            auto apply = [](T a, uint32_t by) -> T {
              if (!Left && std::is_signed_v<T>) return a >> std::min(by, bits_of<T> - 1);
              T shifted = Left ? a << (by % bits_of<T>) : a >> (by % bits_of<T>);
              return by < bits_of<T> ? shifted : 0;
            };
            return i.map(apply, i.read(1, type), i.read(2, u32));
          }));
}

void funnel_shift(Instruction& i) {
  Type type = take_b32(i);
  Slot left = i.constant(i.take_one({"r", "l"}), u32);
  Slot clamp = i.constant(i.take_one({"wrap", "clamp"}), u32);
  auto apply = [](uint32_t low, uint32_t high, uint32_t by, bool left, bool clamp) -> uint32_t {
    uint64_t both = uint64_t{high} << 32 | low;
    by = clamp ? std::min(by, 32u) : by % 32;
    return left ? both << by >> 32 : both >> by;
  };
  i.write(type, i.map(apply, i.read(1, type), i.read(2, type), i.read(3, type), left, clamp));
}

// As many ones as the field has bits inside a T.
template <class T>
std::make_unsigned_t<T> field_mask(uint32_t start, uint32_t length) {
  length = start < bits_of<T> ? std::min(length, bits_of<T> - start) : 0;
  return length ? ~uint64_t{0} >> (64 - length) : 0;
}

void extract_field(Instruction& i) {
  Type type = i.take_type();
  i.write(type, with_integer<32>(i, type, [&]<class T>(T) {
            auto apply = [](T a, uint8_t start, uint8_t length) -> T {
              T mask = field_mask<T>(start, length);
              uint32_t top = std::min<uint32_t>(start + length - 1, bits_of<T> - 1);
              bool negative = std::is_signed_v<T> && length && (a >> top & 1);
              return (a >> (start % bits_of<T>)&mask) | (negative ? ~mask : 0);
            };
            return i.map(apply, i.read(1, type), i.read(2, u32), i.read(3, u32));
          }));
}

void insert_field(Instruction& i) {
  Type type = i.take_type();
  i.require(type.bits >= 32);
  i.write(type, with_lane(type, [&]<class T>(T) {
            auto apply = [](T field, T into, uint8_t start, uint8_t length) -> T {
              T mask = field_mask<T>(start, length) << (start % bits_of<T>);
              return (into & ~mask) | (field << (start % bits_of<T>)&mask);
            };
            return i.map(apply, i.read(1, type), i.read(2, type), i.read(3, u32), i.read(4, u32));
          }));
}

void permute(Instruction& i) {
  Type type = take_b32(i);
  auto apply = [](uint32_t low, uint32_t high, uint32_t selectors) {
    uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t result = 0;
    for (int k = 0; k < 4; ++k, selectors >>= 4) {
      uint32_t byte = bytes >> (8 * (selectors & 7)) & 0xFF;
      result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << (8 * k);
    }
    return result;
  };
  i.write(type, i.map(apply, i.read(1, type), i.read(2, type), i.read(3, type)));
}

template <class F>
void of_word(Instruction& i, F) {
  Type type = i.take_type();
  i.require(type.kind == Type::untyped && type.bits >= 32);
  i.write(type, with_lane(type, [&]<class T>(T) {
            return i.map([](T a) { return F{}(a); }, i.read(1, type));
          }));
}

constexpr auto reversed = []<class T>(T a) {
  T result = 0;
  for (uint32_t bit = 0; bit < bits_of<T>; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
};

}  // namespace

bool decode_bits(Instruction& instruction) {
  using I = Instruction&;
  return dispatch(instruction,
                  {
                      {"and", logic<std::bit_and<>>},
                      {"or", logic<std::bit_or<>>},
                      {"xor", logic<std::bit_xor<>>},
                      {"not", invert},
                      {"lop3", lookup_logic},
                      {"shl", shift<true>},
                      {"shr", shift<false>},
                      {"shf", funnel_shift},
                      {"bfe", extract_field},
                      {"bfi", insert_field},
                      {"prmt", permute},
                      {"brev", [](I i) { of_word(i, reversed); }},
                      {"popc", [](I i) { of_word(i, [](auto a) { return std::popcount(a); }); }},
                      {"clz", [](I i) { of_word(i, [](auto a) { return std::countl_zero(a); }); }},
                  });
}

}  // namespace gpu_sim

// Integer arithmetic. It wraps: this library is compiled with -fwrapv.
#include <algorithm>

#include "tests/gpu_sim/ptx/instruction.h"

namespace gpu_sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 8, Int128, std::conditional_t<sizeof(T) == 4, int64_t, int>>,
    std::conditional_t<sizeof(T) == 8, Uint128,
                       std::conditional_t<sizeof(T) == 4, uint64_t, uint32_t>>>;

template <class F>
void unary(Instruction& i, F) {
  Type type = i.take_type();
  i.require(type.is_signed());
  i.write(type, with_integer(i, type, [&]<class T>(T) {
            return i.map([](T a) -> T { return F{}(a); }, i.read(1, type));
          }));
}

template <class F>
void binary(Instruction& i, F) {
  Type type = i.take_type();
  Slot a = i.read(1, type), b = i.read(2, type);
  i.write(type, with_integer(i, type, [&]<class T>(T) {
            return i.map([](T a, T b) -> T { return F{}(a, b); }, a, b);
          }));
}

// For a subtraction, the carry is a borrow.
template <bool Subtract>
Slot sum_with_carry(Instruction& i, Type type, Slot a, Slot b, bool carry_in, bool carry_out) {
  i.require(type.bits >= 32);
  Slot carry = carry_in ? i.builder.carry() : i.constant(0, u32);
  return with_lane(type, [&]<class T>(T) {
    auto low = [](T a, T b, bool c) -> T { return Subtract ? a - b - c : a + b + c; };
    auto overflows = [](T a, T b, bool c) {
      return Subtract ? a < b || (c && a == b) : a > ~b || (c && a == ~b);
    };
    Slot sum = i.map(low, a, b, carry);
    if (carry_out) i.move(i.builder.carry(), i.map(overflows, a, b, carry));
    return sum;
  });
}

template <bool Subtract>
Slot sum(Instruction& i, Type type, Slot a, Slot b) {
  i.require(type.bits >= 16);
  bool carry_in = i.opcode().ends_with('c'), carry_out = i.take("cc");
  if (carry_in || carry_out) return sum_with_carry<Subtract>(i, type, a, b, carry_in, carry_out);
  if (type == Type{Type::signed_integer, 32} && i.take("sat")) {
    auto saturated = [](int32_t a, int32_t b) -> int32_t {
      return std::clamp<int64_t>(Subtract ? int64_t{a} - b : int64_t{a} + b, INT32_MIN, INT32_MAX);
    };
    return i.map(saturated, a, b);
  }
  return with_lane(type, [&]<class T>(T) {
    return i.map([](T a, T b) { return Subtract ? a - b : a + b; }, a, b);
  });
}

template <bool Subtract>
void add(Instruction& i) {
  Type type = i.take_type();
  i.write(type, sum<Subtract>(i, type, i.read(1, type), i.read(2, type)));
}

// Also doubles `type` for a wide product.
Slot product(Instruction& i, Type& type) {
  enum { low, high, wide };
  int part = i.take_one({"lo", "hi", "wide"});
  Slot a = i.read(1, type), b = i.read(2, type);
  Slot result = with_integer(i, type, [&]<class T>(T) {
    if (part == low) return i.map([](T a, T b) -> T { return a * b; }, a, b);
    if constexpr (sizeof(T) < 8) {
      if (part == wide) return i.map([](T a, T b) { return Doubled<T>(a) * Doubled<T>(b); }, a, b);
    }
    i.require(part == high);
    return i.map([](T a, T b) -> T { return Doubled<T>(a) * b >> (8 * sizeof(T)); }, a, b);
  });
  if (part == wide) type.bits *= 2;
  return result;
}

void multiply(Instruction& i) {
  Type type = i.take_type();
  Slot result = product(i, type);
  i.write(type, result);
}

void multiply_add(Instruction& i) {
  Type type = i.take_type();
  Slot term = product(i, type);
  i.write(type, sum<false>(i, type, term, i.read(3, type)));
}

// Division by zero gives an unspecified value, and does not trap.
constexpr auto quotient = []<class T>(T a, T b) -> T {
  if (b == 0) return -1;
  return std::is_signed_v<T> && b == T(-1) ? -a : a / b;
};
constexpr auto remainder = []<class T>(T a, T b) -> T {
  if (b == 0) return -1;
  return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
};

}  // namespace

bool decode_integer(Instruction& instruction) {
  using I = Instruction&;
  return dispatch(instruction,
                  {
                      {"add", add<false>},
                      {"addc", add<false>},
                      {"sub", add<true>},
                      {"subc", add<true>},
                      {"mul", multiply},
                      {"mad", multiply_add},
                      {"madc", multiply_add},
                      {"div", [](I i) { binary(i, quotient); }},
                      {"rem", [](I i) { binary(i, remainder); }},
                      {"min", [](I i) { binary(i, [](auto a, auto b) { return a < b ? a : b; }); }},
                      {"max", [](I i) { binary(i, [](auto a, auto b) { return a < b ? b : a; }); }},
                      {"abs", [](I i) { unary(i, [](auto a) { return a > 0 ? a : -a; }); }},
                      {"neg", [](I i) { unary(i, [](auto a) { return -a; }); }},
                  });
}

}  // namespace gpu_sim

// The reference results of the functions that take a word as several narrow numbers.

#include "ir/interpreter/words.h"

#include <algorithm>
#include <array>
#include <bit>

namespace supple::interpreter {
namespace {

template <class T>
auto parts_of(Cell word) {
  return std::bit_cast<std::array<T, 4 / sizeof(T)>>(static_cast<uint32_t>(word));
}

template <class A, class B>
Cell sum_products(Cell a, Cell b, size_t first = 0, size_t count = 4 / sizeof(A)) {
  Cell total = 0;
  for (size_t i = first; i < first + count; ++i)
    total += Cell{parts_of<A>(a)[i]} * parts_of<B>(b)[i];
  return total;
}

Cell sum_float_products(float (*widen)(uint16_t), Cell a, Cell b) {
  const auto product = [&](size_t i) {
    return double{widen(parts_of<uint16_t>(a)[i])} * widen(parts_of<uint16_t>(b)[i]);
  };
  return std::bit_cast<Cell>(product(0) + product(1));
}

Cell word_of(Cell low, Cell high) { return (low & 0xffff) | (high & 0xffff) << 16; }

Cell apply_to_word(Fn fn, Cell a, Cell b) {
  const auto saturated_pair = [&](size_t first) {
    return std::clamp<Cell>(sum_products<uint8_t, int8_t>(a, b, first, 2), INT16_MIN, INT16_MAX);
  };
  switch (fn) {
    case Fn::DotU8I8: return sum_products<uint8_t, int8_t>(a, b);
    case Fn::DotI8: return sum_products<int8_t, int8_t>(a, b);
    case Fn::DotI16: return sum_products<int16_t, int16_t>(a, b);
    case Fn::DotF16: return sum_float_products(f16_to_float, a, b);
    case Fn::DotBF16: return sum_float_products(bf16_to_float, a, b);
    case Fn::PairsU8I8: return word_of(saturated_pair(0), saturated_pair(2));
    case Fn::AddPairs: return word_of(a + b, (a >> 16) + (b >> 16));
    case Fn::WidenPair: return word_of(parts_of<int8_t>(a)[0], parts_of<int8_t>(a)[1]);
    case Fn::CountOnes: return std::popcount(static_cast<uint32_t>(a));
    default: internal_error("{} does not take words", name_of(fn));
  }
}

}  // namespace

void apply_to_words(Fn fn, std::span<const Cell* const> operands, std::span<Cell> results) {
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = apply_to_word(fn, operands.front()[i], operands.back()[i]);
}

}  // namespace supple::interpreter

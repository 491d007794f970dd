#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "support/target.h"

namespace supple {

/// A CPU's multiply-accumulate instruction for narrow types. Each of its lanes multiplies `depth`
/// elements of one operand with as many of the other, and sums the products.
struct Instruction {
  std::string_view name;
  DType first;
  DType second;
  /// I16 stands for two sums in each lane, of two products each, which saturate.
  DType sum;
  int64_t lanes;
  int64_t depth;
  /// What a target needs for it: a feature, or an architecture on which it is always there.
  std::string_view feature;
  /// One lane of it, in the IR. Multiply means that the narrow operand is only widened.
  Fn fn;
  /// LLVM's name for it, after "llvm.".
  std::string_view intrinsic = {};
  /// For an instruction that takes half of its operands at a time: the one for the upper half.
  std::string_view upper_intrinsic = {};
};

std::span<const Instruction> all_instructions();
/// Those that a target has, the fastest first. A GPU has none.
std::vector<const Instruction*> instructions_of(const Target& target);
/// Whether the target widens that type to f32 fast enough to do so at every load.
bool widens_cheaply(const Target& target, DType dtype);

}  // namespace supple

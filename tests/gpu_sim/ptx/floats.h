// What instructions on floating-point numbers have in common.
#pragma once

#include <cfenv>
#include <cmath>

#include "tests/gpu_sim/ptx/instruction.h"

namespace gpu_sim {

template <class T>
T flushed(T a) {
  return std::abs(a) < std::numeric_limits<T>::min() ? std::copysign(T{0}, a) : a;
}

/// Calls `visit(T{})` for the C++ type that computes on `type`: double for those of 16 bits.
template <class Visit>
auto with_float(Type type, Visit visit) {
  return type == f32 ? visit(float{}) : visit(double{});
}

/// Takes .rn and its like, or .rni and its like, and gives a mode of <cfenv>.
std::optional<int> take_rounding(Instruction& instruction, bool to_integer = false);
/// Makes the last operation round in that mode.
void set_rounding(Instruction& instruction, int mode);

/// An operand, in the type that computes on it.
Slot read_float(Instruction& instruction, size_t index, Type type, bool flush);
/// Rounds a result to `type`, applies .sat if it is there, and writes it.
void write_float(Instruction& instruction, Type type, Slot value, bool flush, int rounding);

}  // namespace gpu_sim

#pragma once

#include "ir/function.h"

/// What the 16-bit float types mean. They are formats for storage: an intermediate of such a type
/// has the range and precision of f32. Only a cast and a function's output round to 16 bits.
namespace supple {

constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// Whether `op` computes 16-bit values that their type may not hold. One that only moves, picks or
/// casts elements does not.
bool needs_widening(const Op& op, const Definition& definition);

/// The same function, with all its arithmetic on 16-bit floats spelled out in f32.
Function widen_floats(const Function& function);

}  // namespace supple

#pragma once

#include "ir/op.h"

namespace supple::ops {

/// Gives an f32 tensor a 16-bit float type. Unlike a Cast it does not round: the result is an
/// intermediate like any other. It ends a formula that a front end has spelled out in f32.
struct Narrow {
  static constexpr auto name = "narrow";
  DType to = DType::F16;

  Attributes attributes() { return {{"to", &to}}; }
  Expr element(const Expr& x) const {
    if (x.dtype() != DType::F32 || !is_float(to) || size_of(to) != 2)
      fail("it turns f32 into f16 or bf16, not {} into {}", x.dtype(), to);
    return cast(to, x);
  }
};

}  // namespace supple::ops

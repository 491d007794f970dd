#pragma once

#include "ir/op.h"

namespace supple::ops {

/// Fails if computing one of `values` overflows 64 bits. Expressions are simplified as exact
/// integers, so `n * n * 1000 / 1000` becomes `n * n`. This keeps the step that has gone, at the
/// sizes where it would have wrapped. Unlike a Check, it tells the analyzer nothing.
struct Fits {
  static constexpr auto name = "fits";
  static constexpr Effect effect = Effect::Checks;
  Shape values;

  Attributes attributes() { return {{"values", &values}}; }
  std::vector<Type> infer(Definition& d) const {
    d.operands(0);
    return {};
  }
};

}  // namespace supple::ops

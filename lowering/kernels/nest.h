#pragma once

#include "ir/ops/core.h"
#include "lowering/kernels/loop_builder.h"

namespace supple {

/// A Compute as the fewest loops that walk it, with one row-major offset as the index of each load.
struct Nest {
  Index axes;
  Shape extents;
  Exprs values;
  /// The element of a buffer that the first value goes to. The others go to the buffers after it.
  Expr place;

  static Nest of(const ops::Compute& compute, const Sources& sources, const Placement& placement);

  /// How many leading axes it takes to include all that `expr` uses.
  size_t depth_of(const Expr& expr) const;
  /// Whether vectors fit a reduced axis better than the innermost axis of the result.
  bool reduces_along_memory() const;
};

/// Sums a long axis piece by piece. One running total would round away more and more of each term.
Exprs split_long_sums(const Exprs& values);

}  // namespace supple

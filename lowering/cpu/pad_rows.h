#pragma once

#include "ir/ops/core.h"
#include "transforms/analysis/access.h"

namespace supple {

/// `padded` is a guard that gives a load within its tensor, and a scalar outside. This emits a copy
/// of that tensor with all the padding that a compute of `shape` reads in a sum over `depth`, adds
/// it to `args`, and gives the plain load of it. Null if the guard is of another kind.
Expr emit_padded_copy(BlockBuilder& builder, const Expr& padded, const Shape& shape,
                      const Index& depth, const Shape& depth_extents, Vars& args);

/// Where a convolution reads only a few elements between tests of its padding, as one on an image
/// with three channels does, the tests cost more than a padded copy. Then this emits the copy, adds
/// it to `args`, and gives the values that read it.
Exprs pad_short_rows(BlockBuilder& builder, const Shape& shape, const Exprs& values, Vars& args);

}  // namespace supple

#pragma once

#include "ir/ops/core.h"
#include "transforms/analysis/access.h"

namespace supple {

/// Where a convolution reads only a few elements between tests of its padding, as one on an image
/// with three channels does, the tests cost more than a padded copy. Then this emits the copy, adds
/// it to `args`, and gives the values that read it.
Exprs pad_short_rows(BlockBuilder& builder, const Shape& shape, const Exprs& values, Vars& args);

}  // namespace supple

#pragma once

#include <optional>

#include "transforms/analysis/access.h"
#include "transforms/analysis/constants.h"

namespace supple {

/// The weights of a sum of products of bytes.
struct ByteWeights {
  /// The load, and the shape of the compute that it stands in.
  Expr read;
  Shape shape;
  /// The indices of the sum, with their extents. Neighbours along the last form the pairs.
  Index depth;
  Shape depth_extents;
  /// What it loads from, if that is a constant.
  std::optional<Tensor> constant;
  /// This is subtracted from each, which leaves them within `range`.
  int64_t shift = 0;
  CodeRange range;
};

/// How many steps of `vpmaddubsw` can add up in 16 bits, whatever the other factor's bytes of that
/// type are. It is 0 if even one step could saturate.
int64_t count_safe_steps(DType other, const ByteWeights& weights);

}  // namespace supple

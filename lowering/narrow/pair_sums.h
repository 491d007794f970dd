#pragma once

#include <optional>

#include "transforms/analysis/access.h"
#include "transforms/analysis/constants.h"

/// `vpmaddubsw` sums the products of two neighbouring bytes in 16 bits, and saturates.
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

/// How many steps can add up in 16 bits, by the range of the weights alone, whatever the other
/// factor's bytes of that type are.
int64_t count_safe_steps(DType other, const ByteWeights& weights);

/// The share of the pairs of signed weights that some unsigned bytes would saturate. Nothing unless
/// the weights are known.
std::optional<double> share_of_unsafe_pairs(const ByteWeights& weights);

/// A sum of fewer products along its last index is too short to test a vector of them at a time.
inline constexpr int64_t least_tested_depth = 32;
/// The bits of `pairs_u8_i8(bytes, bounds)` that are set if the bytes may saturate in that group.
inline constexpr uint32_t risk_bits = 0x40004000;
/// Those of weights of -128.
inline constexpr uint32_t largest_bounds = 0x40404040;
/// With no larger a share of unsafe pairs, few rows need a repair even if their bytes are large.
inline constexpr double rare_unsafe_share = 0.002;

/// The words of bounds for each group of `width` columns, as [the result's axes, depth...], where
/// the column axis counts groups. A bound is half the largest magnitude of the group's weights that
/// belong to unsafe pairs. The sums, which load from one constant, share the bounds.
Tensor bound_unsafe_pairs(const std::vector<ByteWeights>& sums, int64_t column_axis, int64_t width);

}  // namespace supple

#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"

/// Which keys the queries of a staged attention need. Its three stages are the scores, their
/// softmax, and the product with the values. The sources from `first_stage` on are their results.
namespace supple::cpu {

/// The axis of the keys in each of the first two stages. There are none unless the later stages
/// read along it only at their own position, or at the index of a reduction.
using KeyAxes = std::array<size_t, 2>;
std::optional<KeyAxes> find_key_axes(const std::vector<ops::Compute>& stages, int64_t first_stage);

/// `values` with each reduction over the keys limited to `count` of them, from `start` on.
Exprs within_keys(const Exprs& values, int64_t first_stage, const KeyAxes& axes, const Dim& start,
                  const Dim& count);

/// A Compute that gives, for the rows of the last stage, the first key with any weight and the end
/// of those keys. No dot product of a query and a key may exceed `reach`. There is none if there
/// is no mask, or if the weights are not proved to be 0 where the score is far below the largest.
std::optional<ops::Compute> find_key_windows(const std::vector<ops::Compute>& stages,
                                             int64_t first_stage, double reach);

/// The sum of the scores' GEMM, or null if there is not just one.
Expr dot_product_of(const ops::Compute& scores);

}  // namespace supple::cpu

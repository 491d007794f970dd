// Gives attention layers the windows of key_windows.cc, where finding those is cheap beside the
// layers that use them. That holds for a mask that the heads or many layers share.

#include "lowering/cpu/stages/masked_attention.h"

#include <algorithm>
#include <cmath>

#include "lowering/cpu/stages/key_windows.h"
#include "transforms/analysis/access.h"

namespace supple::cpu {
namespace {

/// With nothing known of the scores, masks of -1e9 and below still count. Floats that large are 32
/// apart, so a softmax of them would be all rounding error.
constexpr double largest_reach = 0x1p28;
/// Testing one key of one query takes as long as this many multiply-adds.
constexpr double key_test_cost = 48;
constexpr double most_share_for_tests = 0.125;

}  // namespace

void MaskedAttention::add(const JoinedStages& layer) {
  const std::vector<ops::Compute> stages = layer.op.stages();
  const int64_t first_stage = std::ssize(layer.args);
  if (!find_key_windows(stages, first_stage, largest_reach)) return;
  const Expr dot = dot_product_of(stages[0]);
  Layer found{*find_key_windows(stages, first_stage, reach_of(dot, layer)),
              {},
              2 * hints_.nominal(stages[0].shape) * hints_.nominal(dot.extents())};
  for (const Expr& read : nodes_of_kind(found.windows.values, Expr::Kind::Load))
    found.masks.push_back(layer.args[read.source()]);
  layers_.emplace(&layer, std::move(found));
}

double MaskedAttention::reach_of(const Expr& dot, const JoinedStages& layer) {
  if (!magnitudes_) magnitudes_ = magnitudes_in(function_);
  std::vector<const Magnitude*> sources;
  for (const Var& arg : layer.args) sources.push_back(&(*magnitudes_)[arg]);
  const double reach = magnitude_of(dot, sources).reach();
  // Rounding it up lets most layers share one computation of the windows.
  return std::min(std::exp2(3 * std::ceil(std::log2(reach) / 3)), largest_reach);
}

Vars MaskedAttention::emit_windows(Rewriter& rewriter, const JoinedStages& layer) const {
  const auto found = layers_.find(&layer);
  if (found == layers_.end()) return {};
  const auto& [windows, masks, multiply_adds] = found->second;
  double shared_work = 0;
  for (const auto& [other, its] : layers_)
    shared_work += its.masks == masks ? its.multiply_adds : 0;
  const double tests = hints_.nominal(windows.shape) * hints_.nominal(windows.values[0].extents());
  if (tests * key_test_cost > shared_work * most_share_for_tests) return {};
  const DimMap rename = [&](const Dim& dim) { return rewriter.map(dim); };
  return emit_compute(rewriter.builder(), map_dims(windows.shape, rename),
                      map_dims(windows.values, rename), rewriter.map(layer.args));
}

}  // namespace supple::cpu

#pragma once

#include "lowering/cpu/schedules.h"
#include "transforms/analysis/contractions.h"

namespace supple::cpu {

/// Computes one block of a contraction with a single sum: all its columns, at `block` positions
/// from `corner` on, as far as they exist. It is for what seldom runs, so the code is one small
/// register tile.
void emit_rare_sums(LoopBuilder& builder, const ops::Compute& compute,
                    const Contraction& contraction, const Sources& sources,
                    const Placement& placement, const Target& target, const Index& corner,
                    const std::vector<int64_t>& block);

}  // namespace supple::cpu

#pragma once

#include "ir/op.h"
#include "transforms/analysis/access.h"

namespace supple {

/// Simplifying drops a reduction's index from a load where the extent is at most 1, or the like.
/// Schedules then move that load out of the loop, though what it reads may be as empty as the
/// loop. This puts such reductions of a Compute, or of stages, under a guard.
Op guard_empty_reductions(const Op& op, Sources sources);

}  // namespace supple

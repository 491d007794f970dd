#pragma once

#include "ir/ops/memory.h"

namespace supple {

/// The expressions that must not overflow for a launch to give exact results, in the graph's
/// symbols. A kernel's own arithmetic wraps, so the VM computes these first.
Shape formulas_to_check(const ops::Launch& launch);

}  // namespace supple

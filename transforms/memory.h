#pragma once

#include "ir/function.h"

namespace supple {

/// Turns each CallKernel into a Launch that writes to explicit memory. A loop's stacked results are
/// written in place, and its carried values alternate between two buffers.
Function pass_destinations(const Function& function);

/// Moves allocations into an arena, where those that are never live together share space. Sizes
/// that the inputs' shapes don't give open a further arena once they are known. What outlives the
/// call stays on the heap.
Function plan_memory(const Function& function);

}  // namespace supple

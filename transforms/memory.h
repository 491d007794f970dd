#pragma once

#include "ir/function.h"

namespace supple {

/// Turns each CallKernel into a Launch that writes to explicit memory. What ends up in a result of
/// the function, a loop's stacked result or an array that a counted loop fills is written there in
/// the first place. A loop's carried values alternate between two buffers.
Function pass_destinations(const Function& function, bool has_device = false);

/// Lets a kernel put a result in place of an input that it reads element by element, and that
/// nothing needs afterwards.
Function overwrite_dead_inputs(const Function& function);

/// Moves allocations into an arena, where those that are never live together share space. Sizes
/// that the inputs' shapes don't give open a further region once they are known. What outlives an
/// iteration of its loop, or is made by a lambda, stays on the heap.
Function plan_memory(const Function& function);

}  // namespace supple

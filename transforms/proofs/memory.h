#pragma once

#include "transforms/proofs/obligations.h"

namespace supple::proofs {

/// Proves of a function that is lowered all the way:
///   - each View lies within its argument, and each buffer of an arena is aligned;
///   - buffers that may be live together are disjoint, and none outlives its iteration or its slot;
///   - no write reaches an input, a constant, another argument or a value that is still needed;
///   - all that `prove_launch` does, for each Launch.
/// It checks the planner, so it finds aliases and lifetimes by itself.
void prove_memory(const Function& function, Ledger& ledger);

}  // namespace supple::proofs

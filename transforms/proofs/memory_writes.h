#pragma once

#include "transforms/dataflow.h"
#include "transforms/proofs/memory_context.h"

namespace supple::proofs {

/// Proves that a Launch, a Copy or a RunBuiltin writes only what it may, and calls `prove_launch`
/// on a Launch. Roots before `first_own_root` are captured by the lambda that the binding is in.
void prove_writes(const Binding& binding, const Known& known, size_t first_own_root,
                  const Dataflow& flow, const MemoryContext& context);

}  // namespace supple::proofs

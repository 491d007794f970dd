#pragma once

#include "ir/function.h"
#include "support/target.h"

namespace supple {

/// Rearranges what each fused Compute reads into the order in which its schedule reads it.
/// Constants are rearranged now; anything else, by a Compute of its own.
Function pack_weights(const Function& function, const Target& target);

/// Binds the loops of the kernels that the function already calls to the threads of a GPU.
Function bind_threads(const Function& function);

/// Replaces each Compute with a call of a kernel, or with a view where it moves nothing. Equal
/// Computes share a kernel.
Function schedule_kernels(const Function& function, const Target& target);

}  // namespace supple

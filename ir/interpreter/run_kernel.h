#pragma once

#include <vector>

#include "ir/kernel.h"

namespace supple::interpreter {

/// Runs a kernel one element at a time. `tensors` are its inputs, then the outputs that it fills.
/// A failed CheckIndex throws Error; an access outside a buffer is an InternalError.
void run_kernel(const loops::Kernel& kernel, SymbolValues symbols,
                const std::vector<Tensor>& tensors);

/// The shape that `type` has when its symbols have these values.
std::vector<int64_t> sizes_at(const TensorType& type, const SymbolValues& symbols);

}  // namespace supple::interpreter

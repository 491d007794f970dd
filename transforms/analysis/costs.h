#pragma once

#include <optional>
#include <vector>

#include "ir/function.h"
#include "ir/kernel.h"

/// Counts of operations and bytes, as formulas in the symbols.
namespace supple {

/// Of a Compute, a Staged, a Scan, a Scatter or a library's function, given its inputs' types.
loops::Cost cost_of(const Op& op, const std::vector<TensorType>& inputs);
/// Of a binding that launches a kernel or a library's function. Any other has none.
std::optional<loops::Cost> cost_of(const Binding& binding);
/// Of one call of a function whose kernels are launched, if its inputs' sizes decide that.
std::optional<loops::Cost> cost_of(const Function& function);

}  // namespace supple

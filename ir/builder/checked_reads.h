#pragma once

#include <vector>

#include "arith/analyzer.h"
#include "ir/ops/core.h"

namespace supple {

/// Makes a compute that a user wrote safe to run. Passes and kernels trust the indices of loads, so
/// each one that `facts` don't prove to be in range becomes a lookup, which is checked at run time
/// and counts from the end if it is negative. A reduction whose extent depends on an index gets a
/// fixed extent and a guard. Throws Error for a load that is certain to be out of range.
ops::Compute with_checked_reads(ops::Compute compute, const std::vector<TensorType>& arguments,
                                const Analyzer& facts);

}  // namespace supple

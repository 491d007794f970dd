#pragma once

#include "ir/kernel.h"

/// What a kernel takes, by its loops. A loop whose extent varies counts at its longest.
namespace supple::loops {

/// For a kernel that does not state its work. It is at least 1.
Dim estimate_work(const Kernel& kernel);
/// Its `work`, or the estimate if it has no schedule and leaves that at 0.
Dim work_of(const Kernel& kernel);
/// The cost that it states, or else that of its loops, with every input read whole.
Cost cost_of(const Kernel& kernel);

/// Whether `node` counts as one operation of a Cost.
bool is_arithmetic(const Expr& node);

}  // namespace supple::loops

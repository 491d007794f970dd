#pragma once

#include <vector>

#include "ir/kernel.h"

/// Making one kernel of several.
namespace supple {

/// Adds the own buffers of `part` to `whole`, and gives its statements as they then read. `buffers`
/// are those of `whole` that its inputs and outputs are. With `serial`, threads share none of its
/// loops.
loops::Body adopt(loops::Kernel& whole, const loops::Kernel& part, std::vector<int64_t> buffers,
                  bool serial);

/// Runs one of two kernels, which have the same symbols, inputs and outputs.
loops::Kernel either(const Cond& condition, const loops::Kernel& if_true, loops::Kernel if_false);

}  // namespace supple

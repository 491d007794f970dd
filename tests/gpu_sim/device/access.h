// Loads, stores and atomics. The address is in[0] plus `immediate`, in `space`.
#pragma once

#include "tests/gpu_sim/device/kernel.h"

namespace gpu_sim {

/// These move `count` elements to or from in[1] and onwards; null if there is no such access.
/// `flag` marks one that other threads may race with, such as a volatile one.
Handler load_handler(int element_bytes, int count);
Handler store_handler(int element_bytes, int count);

/// Stores combine(old, in[1], in[2]), and gives the old value to `out`.
Handler atomic_handler(int bytes);

}  // namespace gpu_sim

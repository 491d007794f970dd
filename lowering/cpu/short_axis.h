#pragma once

#include "lowering/kernels/nest.h"

namespace supple::cpu {

/// If the nest's last axis is too short for a vector, or repeats a short pattern, unrolls that into
/// the values. Gives the offset at which each copy of the values is stored.
Shape unroll_short_axis(Nest& nest, int64_t lanes);

}  // namespace supple::cpu

#pragma once

#include <cstdint>
#include <vector>

#include "support/tensor.h"

namespace supple::nn {

/// Restarts the random numbers that new layers draw their parameters from. Each thread has its own,
/// which start from seed 0, so a program builds the same model every time.
void manual_seed(uint64_t seed);

/// An f32 tensor of those numbers, spread evenly between `-bound` and `bound`.
Tensor uniform(std::vector<int64_t> shape, double bound);

}  // namespace supple::nn

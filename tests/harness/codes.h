#pragma once

#include <vector>

#include "support/tensor.h"

/// Seeded tensors for quantized and 16-bit models.
namespace supple::testing {

/// Integers from `low` to `high`. If there is room, the first two are those bounds.
Tensor random_codes(DType dtype, std::vector<int64_t> shape, int64_t low, int64_t high,
                    uint64_t seed = 0);
/// Over the whole range of i8 or u8.
Tensor random_bytes(DType dtype, std::vector<int64_t> shape, uint64_t seed = 0);
/// i8 codes of 6 bits, except that one in `odds` takes all 8, as trained weights do.
Tensor random_outliers(std::vector<int64_t> shape, int64_t odds, uint64_t seed = 0);
/// f32 values from `size / 2` to `3 * size / 2`.
Tensor random_scales(std::vector<int64_t> shape, double size, uint64_t seed = 0);
/// f32 values of at most `size` in magnitude, which `half` holds exactly.
Tensor random_halves(DType half, std::vector<int64_t> shape, double size, uint64_t seed = 0);

}  // namespace supple::testing

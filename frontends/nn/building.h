#pragma once

#include <optional>
#include <vector>

#include "frontends/nn/module.h"

/// What the standard layers are written with.
namespace supple::nn {

/// The builder of the innermost call of a module on this thread. Throws Error outside any.
BlockBuilder& calling_builder();

/// `x` times the transposed weight, plus the bias.
Value linear(const Value& x, const frontends::ValueLike& weight,
             const std::optional<Parameter>& bias);
/// Throws Error unless the size of that name is at least 1.
int64_t positive(const char* name, int64_t size);

/// PyTorch's default, for a layer in which each output sums `fan_in` products.
Tensor initial(std::vector<int64_t> shape, int64_t fan_in);
Tensor filled(std::vector<int64_t> shape, float value);

}  // namespace supple::nn

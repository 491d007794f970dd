#pragma once

#include "frontends/nn/module.h"
#include "frontends/value.h"

/// What the standard layers are written with.
namespace supple::nn {

Value only_input(Tracer& tracer, const Vars& inputs);
inline Value value_of(Tracer& tracer, const Parameter& parameter) {
  return {tracer, tracer.weight(parameter)};
}

/// PyTorch's default, for a layer in which each output sums `fan_in` products.
Tensor initial(std::vector<int64_t> shape, int64_t fan_in);
Tensor filled(std::vector<int64_t> shape, float value);

}  // namespace supple::nn

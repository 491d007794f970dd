#pragma once

#include "frontends/value.h"

/// Activation functions, composed of the pointwise operators.
namespace supple::frontends {

Value leaky_relu(const Value& x, const Value& slope);
Value thresholded_relu(const Value& x, double threshold);
Value elu(const Value& x, double alpha);
Value hard_sigmoid(const Value& x, double slope, double offset);
Value softplus(const Value& x);
Value softsign(const Value& x);
Value gelu(const Value& x);
/// GELU's approximation by tanh.
Value gelu_tanh(const Value& x);

}  // namespace supple::frontends

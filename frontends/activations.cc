#include "frontends/activations.h"

#include <numbers>

#include "ir/ops/pointwise.h"

namespace supple::frontends {

Value leaky_relu(const Value& x, const Value& slope) { return where(x < 0, x * slope, x); }

Value thresholded_relu(const Value& x, double threshold) {
  return where(x > threshold, x, x.scalar(0));
}

Value elu(const Value& x, double alpha) {
  // exp(x) - 1 would cancel near 0, and Expm1 is no vector code. This equals both.
  const Value half = (x * 0.5).apply(ops::Tanh{});
  return where(x < 0, half / (1 - half) * (2 * alpha), x);
}

Value hard_sigmoid(const Value& x, double slope, double offset) {
  return clamp(x * slope + offset, 0, 1);
}

Value softplus(const Value& x) {
  // In this form, the exponential can't overflow.
  const Value decay = (-x.apply(ops::Abs{})).apply(ops::Exp{});
  return x.apply(ops::Relu{}) + decay.apply(ops::Log1p{});
}

Value softsign(const Value& x) { return x / (x.apply(ops::Abs{}) + 1); }

Value gelu(const Value& x) {
  return x * 0.5 * ((x * (std::numbers::sqrt2 / 2)).apply(ops::Erf{}) + 1);
}

Value gelu_tanh(const Value& x) {
  const Value inner = (x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * 0.5 * (inner.apply(ops::Tanh{}) + 1);
}

}  // namespace supple::frontends

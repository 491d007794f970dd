#include <numbers>

#include "frontends/value.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/reduction.h"

namespace supple::frontends {

Value relu(const Value& x) { return x.apply(ops::Relu{}); }

Value leaky_relu(const Value& x, const ValueLike& slope) { return where(x < 0, x * slope, x); }

Value thresholded_relu(const Value& x, double threshold) { return where(x > threshold, x, 0); }

Value elu(const Value& x, double alpha) {
  // exp(x) - 1 would cancel near 0, and Expm1 is no vector code. This equals both.
  const Value half = tanh(x * 0.5);
  return where(x < 0, half / (1 - half) * (2 * alpha), x);
}

Value gelu(const Value& x) { return x * 0.5 * (erf(x * (std::numbers::sqrt2 / 2)) + 1); }

Value gelu_tanh(const Value& x) {
  const Value inner = (x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * 0.5 * (tanh(inner) + 1);
}

Value sigmoid(const Value& x) { return x.apply(ops::Sigmoid{}); }

Value hard_sigmoid(const Value& x, double slope, double offset) {
  return clamp(x * slope + offset, 0, 1);
}

Value silu(const Value& x) { return x * sigmoid(x); }

Value hard_swish(const Value& x) { return x * hard_sigmoid(x); }

Value mish(const Value& x) { return x * tanh(softplus(x)); }

Value softplus(const Value& x) {
  // In this form, the exponential can't overflow.
  const Value decay = exp(-abs(x));
  return relu(x) + decay.apply(ops::Log1p{});
}

Value softsign(const Value& x) { return x / (abs(x) + 1); }

Value softmax(const Value& x, int64_t axis) { return x.apply(ops::Softmax{axis}); }

Value log_softmax(const Value& x, int64_t axis) { return x.apply(ops::LogSoftmax{axis}); }

}  // namespace supple::frontends

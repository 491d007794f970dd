#include "frontends/nn/basic.h"

#include <numbers>

#include "frontends/nn/building.h"
#include "frontends/nn/init.h"

namespace supple::nn {

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight_(add_parameter("weight", initial({out_features, in_features}, in_features))) {
  if (options.bias) bias_ = add_parameter("bias", initial({out_features}, in_features));
}

Value Linear::forward(Value x) const { return linear(x, weight_, bias_); }

// That bound gives the variance 1, as PyTorch's normal distribution has.
Embedding::Embedding(int64_t count, int64_t width)
    : weight_(add_parameter("weight", uniform({count, width}, std::numbers::sqrt3))) {}

Value Embedding::forward(Value x) const {
  if (!is_integer(x.dtype())) fail("Embedding takes integers, not {}", x.type());
  const Value table = weight_.in(x.builder());
  // A negative index would count from the end, so such a one is first moved out of that range.
  const Value ids = x.cast(DType::I64);
  return table[where(ids < 0, ids - table.dim(0), ids)];
}

Value Flatten::forward(Value x) const { return x.flatten(first_axis_, last_axis_); }

Sequential::Sequential(std::initializer_list<Layer> layers) {
  for (const Layer& layer : layers) append(layer);
}

void Sequential::append(const Layer& layer) {
  add_module(std::to_string(layers_.size()), *layer);
  layers_.push_back(layer);
}

Values Sequential::forward(Values inputs) const {
  for (const Layer& layer : layers_) inputs = (*layer)(inputs);
  return inputs;
}

}  // namespace supple::nn

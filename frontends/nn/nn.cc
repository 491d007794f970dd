#include "frontends/nn/nn.h"

#include <cmath>

#include "frontends/value.h"
#include "ir/ops.h"

namespace supple::nn {
namespace {

using frontends::Value;

Value only_input(Tracer& tracer, const Vars& inputs) {
  if (inputs.size() != 1) fail("the layer takes one input, not {}", inputs.size());
  return {tracer, inputs[0]};
}

/// PyTorch's default, for a layer in which each output sums `fan_in` products.
Tensor initial(std::vector<int64_t> shape, int64_t fan_in) {
  return uniform(std::move(shape), fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
}

Tensor initial_filters(int64_t in_channels, int64_t out_channels, Size2d kernel,
                       const Conv2dOptions& options) {
  const int64_t groups = options.groups;
  if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail("Conv2d: {} input and {} output channels don't divide into {} groups", in_channels,
         out_channels, groups);
  }
  if (options.padding.height < 0 || options.padding.width < 0) {
    fail("Conv2d: the padding is negative");
  }
  const int64_t depth = in_channels / groups;
  return initial({out_channels, depth, kernel.height, kernel.width},
                 depth * kernel.height * kernel.width);
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight_(add_parameter("weight", initial({out_features, in_features}, in_features))) {
  if (options.bias) bias_ = add_parameter("bias", initial({out_features}, in_features));
}

Vars Linear::forward(Tracer& tracer, const Vars& inputs) const {
  const Value weight(tracer, tracer.weight(weight_));
  const Value y = matmul(only_input(tracer, inputs), weight.transpose({1, 0}));
  return {(bias_ ? y + Value(tracer, tracer.weight(*bias_)) : y).var()};
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel,
               const Conv2dOptions& options)
    : options_(options),
      weight_(
          add_parameter("weight", initial_filters(in_channels, out_channels, kernel, options))) {
  const int64_t fan_in = in_channels / options.groups * kernel.height * kernel.width;
  if (options.bias) bias_ = add_parameter("bias", initial({out_channels}, fan_in));
}

Vars Conv2d::forward(Tracer& tracer, const Vars& inputs) const {
  const Shape padding{options_.padding.height, options_.padding.width};
  const ops::Sliding sliding{.strides = {options_.stride.height, options_.stride.width},
                             .dilations = {options_.dilation.height, options_.dilation.width},
                             .pad_before = padding,
                             .pad_after = padding};
  const Value weight(tracer, tracer.weight(weight_));
  const Value y = only_input(tracer, inputs).apply(ops::Conv{sliding, options_.groups}, weight);
  return {(bias_ ? y + Value(tracer, tracer.weight(*bias_)).per_channel_of(y) : y).var()};
}

Vars ReLU::forward(Tracer& tracer, const Vars& inputs) const {
  return {tracer.emit(ops::Relu{}, inputs)};
}

Vars Tanh::forward(Tracer& tracer, const Vars& inputs) const {
  return {tracer.emit(ops::Tanh{}, inputs)};
}

Vars Sigmoid::forward(Tracer& tracer, const Vars& inputs) const {
  return {tracer.emit(ops::Sigmoid{}, inputs)};
}

Vars Softmax::forward(Tracer& tracer, const Vars& inputs) const {
  return {tracer.emit(ops::Softmax{axis_}, inputs)};
}

Vars LogSoftmax::forward(Tracer& tracer, const Vars& inputs) const {
  return {tracer.emit(ops::LogSoftmax{axis_}, inputs)};
}

Vars Flatten::forward(Tracer& tracer, const Vars& inputs) const {
  const Value x = only_input(tracer, inputs);
  Shape shape = x.shape();
  const auto first = shape.begin() + x.checked_axis(first_axis_);
  const auto last = shape.begin() + x.checked_axis(last_axis_);
  if (last < first) fail("axis {} comes after axis {} of {}", first_axis_, last_axis_, x.type());
  *first = element_count({first, last + 1});
  shape.erase(first + 1, last + 1);
  return {x.reshape(shape).var()};
}

Sequential::Sequential(std::initializer_list<Layer> layers) {
  for (const Layer& layer : layers) append(layer);
}

void Sequential::append(const Layer& layer) {
  add_module(std::to_string(layers_.size()), *layer.module_);
  layers_.push_back(layer);
}

Vars Sequential::forward(Tracer& tracer, const Vars& inputs) const {
  const std::string outer = tracer.origin();
  Vars values = inputs;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const std::string name = fmt::format("layer {}", i);
    tracer.set_origin(outer.empty() ? name : fmt::format("{}: {}", outer, name));
    values = with_context(name, [&] { return layers_[i].module_->forward(tracer, values); });
  }
  tracer.set_origin(outer);
  return values;
}

}  // namespace supple::nn

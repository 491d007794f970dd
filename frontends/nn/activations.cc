#include "frontends/nn/activations.h"

namespace supple::nn {

Value Activation::forward(Value x) const { return formula_(x); }

ReLU::ReLU() : Activation(frontends::relu) {}
ReLU6::ReLU6() : Activation([](const Value& x) { return clamp(x, 0, 6); }) {}
LeakyReLU::LeakyReLU(double negative_slope)
    : Activation([=](const Value& x) { return leaky_relu(x, negative_slope); }) {}
ELU::ELU(double alpha) : Activation([=](const Value& x) { return elu(x, alpha); }) {}
GELU::GELU(const GELUOptions& options)
    : Activation(options.approximate ? frontends::gelu_tanh : frontends::gelu) {}
SiLU::SiLU() : Activation(frontends::silu) {}
Mish::Mish() : Activation(frontends::mish) {}
Softplus::Softplus() : Activation(frontends::softplus) {}
Hardsigmoid::Hardsigmoid() : Activation([](const Value& x) { return hard_sigmoid(x); }) {}
Hardswish::Hardswish() : Activation(frontends::hard_swish) {}
Tanh::Tanh() : Activation(frontends::tanh) {}
Sigmoid::Sigmoid() : Activation(frontends::sigmoid) {}
Softmax::Softmax(int64_t axis) : Activation([=](const Value& x) { return softmax(x, axis); }) {}
LogSoftmax::LogSoftmax(int64_t axis)
    : Activation([=](const Value& x) { return log_softmax(x, axis); }) {}
Identity::Identity() : Activation([](const Value& x) { return x; }) {}

}  // namespace supple::nn

#include "frontends/nn/activations.h"

#include "frontends/nn/building.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/reduction.h"

namespace supple::nn {
namespace {

auto applying(const Op& op) {
  return [op](const Value& x) { return x.apply(op); };
}

Value hard_gate(const Value& x) { return hard_sigmoid(x, 1.0 / 6, 0.5); }

}  // namespace

Vars Activation::forward(Tracer& tracer, const Vars& inputs) const {
  return {formula_(only_input(tracer, inputs)).var()};
}

ReLU::ReLU() : Activation(applying(ops::Relu{})) {}
ReLU6::ReLU6() : Activation([](const Value& x) { return clamp(x, 0, 6); }) {}
LeakyReLU::LeakyReLU(double negative_slope)
    : Activation([=](const Value& x) { return leaky_relu(x, x.scalar(negative_slope)); }) {}
ELU::ELU(double alpha) : Activation([=](const Value& x) { return elu(x, alpha); }) {}
GELU::GELU(const GELUOptions& options)
    : Activation(options.approximate ? frontends::gelu_tanh : frontends::gelu) {}
SiLU::SiLU() : Activation([](const Value& x) { return x * x.apply(ops::Sigmoid{}); }) {}
Mish::Mish() : Activation([](const Value& x) { return x * softplus(x).apply(ops::Tanh{}); }) {}
Softplus::Softplus() : Activation(frontends::softplus) {}
Hardsigmoid::Hardsigmoid() : Activation(hard_gate) {}
Hardswish::Hardswish() : Activation([](const Value& x) { return x * hard_gate(x); }) {}
Tanh::Tanh() : Activation(applying(ops::Tanh{})) {}
Sigmoid::Sigmoid() : Activation(applying(ops::Sigmoid{})) {}
Softmax::Softmax(int64_t axis) : Activation(applying(ops::Softmax{axis})) {}
LogSoftmax::LogSoftmax(int64_t axis) : Activation(applying(ops::LogSoftmax{axis})) {}
Identity::Identity() : Activation([](const Value& x) { return x; }) {}

}  // namespace supple::nn

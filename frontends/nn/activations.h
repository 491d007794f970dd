#pragma once

#include <functional>

#include "frontends/nn/module.h"

namespace supple::nn {

/// A layer with one input, one output and no parameters.
class Activation : public Module {
 public:
  using Module::forward;
  Value forward(Value x) const override;

 protected:
  using Formula = std::function<Value(const Value&)>;
  explicit Activation(Formula formula) : formula_(std::move(formula)) {}

 private:
  Formula formula_;
};

struct GELUOptions {
  /// PyTorch's `approximate="tanh"`.
  bool approximate = false;
};

// clang-format off
struct ReLU : Activation { ReLU(); };
struct ReLU6 : Activation { ReLU6(); };
struct LeakyReLU : Activation { explicit LeakyReLU(double negative_slope = 0.01); };
struct ELU : Activation { explicit ELU(double alpha = 1); };
struct GELU : Activation { explicit GELU(const GELUOptions& options = {}); };
struct SiLU : Activation { SiLU(); };
struct Mish : Activation { Mish(); };
struct Softplus : Activation { Softplus(); };
struct Hardsigmoid : Activation { Hardsigmoid(); };
struct Hardswish : Activation { Hardswish(); };
struct Tanh : Activation { Tanh(); };
struct Sigmoid : Activation { Sigmoid(); };
struct Softmax : Activation { explicit Softmax(int64_t axis = -1); };
struct LogSoftmax : Activation { explicit LogSoftmax(int64_t axis = -1); };
struct Identity : Activation { Identity(); };
/// Does nothing, as in inference. It keeps the layers of a Sequential at PyTorch's numbers.
struct Dropout : Identity { explicit Dropout(double /*probability*/ = 0.5) {} };
// clang-format on

}  // namespace supple::nn

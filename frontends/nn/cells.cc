// Single steps of the recurrent layers, with the gates in PyTorch's order.

#include "frontends/nn/building.h"
#include "frontends/nn/recurrent.h"

namespace supple::nn {
namespace {

bool has_bias_and_tanh(const CellOptions& options) {
  if (options.nonlinearity != Nonlinearity::Tanh) fail("only an RNNCell takes a nonlinearity");
  return options.bias;
}

}  // namespace

RecurrentCell::RecurrentCell(int64_t gates, int64_t input_size, int64_t hidden_size, bool bias)
    : hidden_size_(positive("hidden_size", hidden_size)),
      input_weight_(add_parameter(
          "weight_ih",
          initial({gates * hidden_size, positive("input_size", input_size)}, hidden_size))),
      state_weight_(
          add_parameter("weight_hh", initial({gates * hidden_size, hidden_size}, hidden_size))) {
  if (!bias) return;
  input_bias_ = add_parameter("bias_ih", initial({gates * hidden_size}, hidden_size));
  state_bias_ = add_parameter("bias_hh", initial({gates * hidden_size}, hidden_size));
}

Value RecurrentCell::zero_state(const Value& x) const {
  return frontends::zeros(x.builder(), {x.dim(0), hidden_size_}, x.dtype());
}

void RecurrentCell::expect_state(const char* name, const Value& state, const Value& x) const {
  if (x.rank() != 2) fail("a cell takes (batch, features), not {}", x.type());
  state.expect_shape(name, {x.dim(0), hidden_size_});
}

Value RecurrentCell::from_input(const Value& x) const {
  return linear(x, input_weight_, input_bias_);
}

Value RecurrentCell::from_state(const Value& h) const {
  return linear(h, state_weight_, state_bias_);
}

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(4, input_size, hidden_size, has_bias_and_tanh(options)) {}

Values LSTMCell::forward(Values inputs) const {
  if (inputs.size() == 1) inputs.resize(3, zero_state(inputs[0]));
  if (inputs.size() != 3) fail("the cell takes 1 or 3 inputs, not {}", inputs.size());
  expect_state("h", inputs[1], inputs[0]);
  expect_state("c", inputs[2], inputs[0]);
  const Value of_input = from_input(inputs[0]);
  const Values gates = chunk(of_input + from_state(inputs[1]), 4, 1);
  const Value kept = sigmoid(gates[1]) * inputs[2];
  const Value c = kept + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(c), c};
}

std::array<Value, 2> LSTMCell::operator()(const Value& x, Values states) const {
  states.insert(states.begin(), x);
  const Values next = Module::operator()(states);
  return {next.at(0), next.at(1)};
}

GRUCell::GRUCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(3, input_size, hidden_size, has_bias_and_tanh(options)) {}

Value GRUCell::forward(Value x) const { return forward(x, zero_state(x)); }

Value GRUCell::forward(Value x, Value h) const {
  expect_state("h", h, x);
  const Values of_input = chunk(from_input(x), 3, 1);
  const Values of_state = chunk(from_state(h), 3, 1);
  const Value reset = sigmoid(of_input[0] + of_state[0]);
  const Value update = sigmoid(of_input[1] + of_state[1]);
  const Value fresh = tanh(of_input[2] + reset * of_state[2]);
  return (1 - update) * fresh + update * h;
}

RNNCell::RNNCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(1, input_size, hidden_size, options.bias),
      nonlinearity_(options.nonlinearity) {}

Value RNNCell::forward(Value x) const { return forward(x, zero_state(x)); }

Value RNNCell::forward(Value x, Value h) const {
  expect_state("h", h, x);
  const Value of_input = from_input(x);
  const Value total = of_input + from_state(h);
  return nonlinearity_ == Nonlinearity::Relu ? relu(total) : tanh(total);
}

}  // namespace supple::nn

#include <algorithm>
#include <cctype>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/codes.h"
#include "frontends/recurrent.h"
#include "ir/ops/pointwise.h"

namespace supple::onnx {
namespace {

using frontends::Activation;
using frontends::Recurrent;
using Cell = Recurrent::Cell;

/// The alphas or the betas. Each activation that has one takes the next.
class Coefficients {
 public:
  Coefficients(Node& node, const std::string& name)
      : values_(node.attribute<std::vector<double>>(name).value_or(std::vector<double>{})) {}

  double next(double fallback) { return used_ < values_.size() ? values_[used_++] : fallback; }

 private:
  std::vector<double> values_;
  size_t used_ = 0;
};

Activation activation_named(const std::string& spelling, Coefficients& alphas,
                            Coefficients& betas) {
  std::string name = spelling;
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "relu") return [](const Value& x) { return x.apply(ops::Relu{}); };
  if (name == "tanh") return [](const Value& x) { return x.apply(ops::Tanh{}); };
  if (name == "sigmoid") return [](const Value& x) { return x.apply(ops::Sigmoid{}); };
  if (name == "softsign") return frontends::softsign;
  if (name == "softplus") return frontends::softplus;
  if (name == "elu") return [a = alphas.next(1)](const Value& x) { return elu(x, a); };
  if (name == "leakyrelu") {
    return [a = alphas.next(0.01)](const Value& x) { return leaky_relu(x, x.scalar(a)); };
  }
  if (name == "thresholdedrelu") {
    return [a = alphas.next(1)](const Value& x) { return thresholded_relu(x, a); };
  }
  if (name == "affine") {
    return [a = alphas.next(1), b = betas.next(0)](const Value& x) { return x * a + b; };
  }
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](const Value& x) {
      return (x * b).apply(ops::Tanh{}) * a;
    };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2), b = betas.next(0.5)](const Value& x) {
      return hard_sigmoid(x, a, b);
    };
  }
  fail("the activation \"{}\" is not supported", spelling);
}

std::vector<Activation> activations_of(Node& node, const Recurrent& layer) {
  Coefficients alphas(node, "activation_alpha");
  Coefficients betas(node, "activation_beta");
  const auto names = node.attribute<std::vector<std::string>>("activations");
  if (!names || names->empty()) return {};
  const int64_t needed = layer.directions() * layer.activations_per_direction();
  // The default that ONNX gives an RNN has two, whatever the direction.
  if (names->size() != needed && !(layer.cell == Cell::Rnn && names->size() == 2)) {
    fail("it needs {} activations, but has {}", needed, names->size());
  }
  std::vector<Activation> activations;
  for (const std::string& name : *names)
    activations.push_back(activation_named(name, alphas, betas));
  return activations;
}

Recurrent layer_of(Node& node, Cell cell) {
  Recurrent layer{cell};
  const std::string direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  if (direction == "reverse") layer.direction = Recurrent::Direction::Reverse;
  if (direction == "bidirectional") layer.direction = Recurrent::Direction::Both;
  layer.batch_first = node.flag("layout");
  layer.activations = activations_of(node, layer);
  layer.clip = node.attribute<double>("clip");
  if (layer.clip && !(*layer.clip > 0)) fail("clip must be above 0, but is {}", *layer.clip);
  if (cell == Cell::Lstm) layer.input_forget = node.flag("input_forget");
  if (cell == Cell::Gru) layer.linear_before_reset = node.integer("linear_before_reset", 0) != 0;
  return layer;
}

/// Emits a layer with these weights. The node gives the other inputs.
Values emit_layer(Node& node, const Recurrent& layer, const Value& input_weights,
                  const Value& state_weights, const std::optional<Value>& projection = {}) {
  const auto optional = [&](size_t position) -> std::optional<Value> {
    const std::optional<Value> value = node.optional_input(position);
    return value ? value->widened() : value;
  };
  if (const auto hidden = node.attribute<int64_t>("hidden_size")) {
    const Dim size = projection.value_or(state_weights).dim(-1);
    node.builder().check(eq(size, *hidden), "hidden_size is {}, but the weights are for {}",
                         {*hidden, size});
  }
  frontends::RecurrentInputs inputs{
      node.input(0).widened(), input_weights, state_weights, optional(3), optional(4), optional(5)};
  if (layer.cell == Cell::Lstm) {
    inputs.initial_c = optional(6);
    inputs.peepholes = optional(7);
  }
  inputs.projection = projection;
  Values outputs = emit_recurrent(layer, inputs);
  for (Value& output : outputs) output = output.cast(node.input(0).dtype());
  return outputs;
}

template <Cell Kind, bool Projected = false>
Values recurrent(Node& node) {
  const Value input_weights = node.input(1).widened();
  const Value state_weights = node.input(2).widened();
  std::optional<Value> projection;
  if (Projected) projection = node.input(8).widened();
  return emit_layer(node, layer_of(node, Kind), input_weights, state_weights, projection);
}

/// The codes are (directions, size, 4 * hidden), the transpose of an LSTM's weights. The zero point
/// is the input after the scale. Both are for a whole direction, or for each of its columns.
Value dequantized_lstm_weights(Node& node, size_t codes_at, size_t scale_at) {
  const Value codes = node.input(codes_at);
  if (codes.rank() != 3) fail("the weights must have 3 axes, but are {}", codes.type());
  const auto parameter = [&](size_t position) {
    const Value given = node.input(position);
    const bool per_column = given.rank() > 1;
    given.expect_shape("a scale or zero point",
                       per_column ? Shape{codes.dim(0), codes.dim(2)} : Shape{codes.dim(0)});
    return given.reshape({codes.dim(0), 1, per_column ? codes.dim(2) : 1});
  };
  const Value scale = parameter(scale_at);
  return formulas::dequantized(codes, scale, parameter(scale_at + 1), -1).transpose({0, 2, 1});
}

Values dynamic_quantize_lstm(Node& node) {
  Recurrent layer = layer_of(node, Cell::Lstm);
  layer.quantize = formulas::dynamically_quantized;
  const Value input_weights = dequantized_lstm_weights(node, 1, 8);
  return emit_layer(node, layer, input_weights, dequantized_lstm_weights(node, 2, 10));
}

const Converter recurrent_table[] = {
    {"GRU", 7, recurrent<Cell::Gru>},
    {"LSTM", 7, recurrent<Cell::Lstm>},
    {"RNN", 7, recurrent<Cell::Rnn>},
    {"com.microsoft.DynamicQuantizeLSTM", 1, dynamic_quantize_lstm},
    {"supple.ProjectedLSTM", 1, recurrent<Cell::Lstm, true>,
     "Supple's own: an LSTM with a projection of the hidden state. The ninth input holds its "
     "weights, of shape (directions, size, hidden)."},
};

}  // namespace

std::span<const Converter> recurrent_converters() { return recurrent_table; }

}  // namespace supple::onnx

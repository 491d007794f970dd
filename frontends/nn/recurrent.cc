#include "frontends/nn/recurrent.h"

#include "frontends/nn/building.h"
#include "frontends/recurrent.h"

namespace supple::nn {
namespace {

std::string parameter_name(const std::string& kind, int64_t layer, int64_t direction) {
  return fmt::format("{}_l{}{}", kind, layer, direction == 1 ? "_reverse" : "");
}

}  // namespace

/// Restates one layer at a time in the terms of `emit_recurrent`.
class RecurrentLayers::Emitter {
 public:
  Emitter(const RecurrentLayers& module, BlockBuilder& builder)
      : module_(module), builder_(builder) {
    using Recurrent = frontends::Recurrent;
    form_.cell = module.cell_ == Cell::Lstm  ? Recurrent::Cell::Lstm
                 : module.cell_ == Cell::Gru ? Recurrent::Cell::Gru
                                             : Recurrent::Cell::Rnn;
    if (module.options_.bidirectional) form_.direction = Recurrent::Direction::Both;
    form_.linear_before_reset = true;
    if (module.options_.nonlinearity == Nonlinearity::Relu)
      form_.activations.assign(form_.directions(), frontends::relu);
  }

  /// Gives the output as (time, batch, features), and then the layer's last states.
  Values emit(int64_t layer, const Value& x, const Values& initial,
              const std::optional<Value>& lengths) const {
    frontends::RecurrentInputs inputs{x, gates_of("weight_ih", layer),
                                      gates_of("weight_hh", layer)};
    inputs.lengths = lengths;
    if (module_.options_.bias)
      inputs.bias = frontends::concat({gates_of("bias_ih", layer), gates_of("bias_hh", layer)}, 1);
    if (module_.options_.proj_size > 0) inputs.projection = stacked("weight_hr", layer);
    const int64_t directions = form_.directions();
    for (size_t i = 0; i < initial.size(); ++i) {
      (i == 0 ? inputs.initial_h : inputs.initial_c) =
          initial[i].slice(0, layer * directions, directions);
    }
    Values results = emit_recurrent(form_, inputs);
    results[0] = results[0]
                     .transpose({0, 2, 1, 3})
                     .reshape({x.dim(0), x.dim(1), directions * results[0].dim(3)});
    return results;
  }

 private:
  Value stacked(const std::string& kind, int64_t layer) const {
    Values parts;
    for (int64_t direction = 0; direction < form_.directions(); ++direction) {
      const Parameter parameter = module_.parameter(parameter_name(kind, layer, direction));
      parts.push_back(parameter.in(builder_).unsqueeze(0));
    }
    return concat(parts, 0);
  }

  /// PyTorch has the gates in the order input, forget, cell, output, or reset, update, new.
  Value gates_of(const std::string& kind, int64_t layer) const {
    const Value all = stacked(kind, layer);
    if (module_.cell_ == Cell::Rnn) return all;
    Values gates;
    for (const int gate :
         module_.cell_ == Cell::Lstm ? std::vector{0, 3, 1, 2} : std::vector{1, 0, 2})
      gates.push_back(all.slice(1, gate * module_.hidden_size_, module_.hidden_size_));
    return concat(gates, 1);
  }

  const RecurrentLayers& module_;
  BlockBuilder& builder_;
  frontends::Recurrent form_;
};

RecurrentLayers::RecurrentLayers(Cell cell, int64_t input_size, int64_t hidden_size,
                                 const RecurrentOptions& options)
    : cell_(cell), hidden_size_(hidden_size), options_(options) {
  if (hidden_size < 1 || options.num_layers < 1) {
    fail("hidden_size is {} and num_layers is {}, but both must be at least 1", hidden_size,
         options.num_layers);
  }
  if (options.proj_size != 0 && cell != Cell::Lstm) fail("only an LSTM takes proj_size");
  if (options.nonlinearity != Nonlinearity::Tanh && cell != Cell::Rnn)
    fail("only an RNN takes a nonlinearity");
  if (options.proj_size < 0) fail("proj_size is negative");
  const int64_t rows = (cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1) * hidden_size;
  const int64_t output_size = options.proj_size > 0 ? options.proj_size : hidden_size;
  const int64_t directions = options.bidirectional ? 2 : 1;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      const auto add_one = [&](const char* kind, std::vector<int64_t> shape) {
        add_parameter(parameter_name(kind, layer, direction),
                      initial(std::move(shape), hidden_size));
      };
      add_one("weight_ih", {rows, layer == 0 ? input_size : directions * output_size});
      add_one("weight_hh", {rows, output_size});
      if (options.bias) {
        add_one("bias_ih", {rows});
        add_one("bias_hh", {rows});
      }
      if (options.proj_size > 0) add_one("weight_hr", {options.proj_size, hidden_size});
    }
  }
}

Values RecurrentLayers::run(const Value& x, Values states,
                            const std::optional<Value>& lengths) const {
  if (lengths && !is_integer(lengths->dtype()))
    fail("the lengths must be integers, but are {}", lengths->type());
  states.insert(states.begin(), x);
  if (lengths) states.push_back(*lengths);
  return (*this)(states);
}

Values RecurrentLayers::forward(Values inputs) const {
  std::optional<Value> lengths;
  if (inputs.size() > 1 && is_integer(inputs.back().dtype())) {
    lengths = inputs.back();
    inputs.pop_back();
  }
  const size_t states = cell_ == Cell::Lstm ? 2 : 1;
  if (inputs.size() != 1 && inputs.size() != 1 + states) {
    fail("the layer takes 1 or {} inputs before the lengths, not {}", 1 + states, inputs.size());
  }
  Value x = inputs[0];
  if (x.rank() != 3) fail("the sequence must have 3 axes, but is {}", x.type());
  if (options_.batch_first) x = x.swap_axes(0, 1);

  const Values initial(inputs.begin() + 1, inputs.end());
  for (size_t i = 0; i < initial.size(); ++i) {
    const int64_t size = i == 0 && options_.proj_size > 0 ? options_.proj_size : hidden_size_;
    initial[i].expect_shape(
        i == 0 ? "the initial h" : "the initial c",
        {options_.num_layers * (options_.bidirectional ? 2 : 1), x.dim(1), size});
  }
  const Emitter emitter(*this, x.builder());
  std::vector<Values> last(states);
  for (int64_t layer = 0; layer < options_.num_layers; ++layer) {
    const Values results = emitter.emit(layer, x, initial, lengths);
    x = results[0];
    for (size_t i = 0; i < states; ++i) last[i].push_back(results[1 + i]);
  }
  Values outputs{options_.batch_first ? x.swap_axes(0, 1) : x};
  for (const Values& parts : last) outputs.push_back(concat(parts, 0));
  return outputs;
}

}  // namespace supple::nn

#include "frontends/recurrent.h"

#include "ir/ops.h"

namespace supple::frontends {
namespace {

using Cell = Recurrent::Cell;

/// Takes one step's input and the states, h first, and gives the next states.
using Step = std::function<Values(const Value& x, const Values& states)>;

int64_t gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

Value plus(const Value& sum, const std::optional<Value>& term) { return term ? sum + *term : sum; }

Dim hidden_size(const RecurrentInputs& inputs) {
  return inputs.projection ? inputs.projection->dim(-1) : inputs.state_weights.dim(2);
}

/// One direction's share of a layer, with its weights laid out for products with rows.
struct Weights {
  Weights(const Recurrent& layer, const RecurrentInputs& inputs, int64_t direction)
      : layer(layer),
        direction(direction),
        hidden(hidden_size(inputs)),
        input(inputs.input_weights.take(0, direction).transpose({1, 0})),
        state(inputs.state_weights.take(0, direction).transpose({1, 0})) {
    if (inputs.bias) {
      const Value both = inputs.bias->take(0, direction);
      const int64_t gates = gate_count(layer.cell);
      input_bias = gate(both, 0, gates);
      state_bias = gate(both, gates, gates);
    }
    if (inputs.peepholes) peepholes = inputs.peepholes->take(0, direction);
    if (inputs.projection) projection = inputs.projection->take(0, direction).transpose({1, 0});
  }

  /// The columns of `count` gates.
  Value gate(const Value& all, int64_t first, int64_t count = 1) const {
    return all.slice(-1, first * hidden, count * hidden);
  }
  std::optional<Value> summed_bias() const {
    if (!input_bias) return std::nullopt;
    return plus(*input_bias, state_bias);
  }
  std::optional<Value> peephole(int64_t which) const {
    if (!peepholes) return std::nullopt;
    return gate(*peepholes, which);
  }

  Value activate(int64_t which, const Value& x) const {
    if (!layer.activations.empty()) {
      return layer.activations.at(direction * layer.activations_per_direction() + which)(x);
    }
    return which == 0 && layer.cell != Cell::Rnn ? x.apply(ops::Sigmoid{}) : x.apply(ops::Tanh{});
  }
  Value clip_and_activate(int64_t which, const Value& x) const {
    return activate(which, layer.clip ? clamp(x, -*layer.clip, *layer.clip) : x);
  }

  const Recurrent& layer;
  int64_t direction;
  Dim hidden;
  Value input;
  Value state;
  std::optional<Value> input_bias;
  std::optional<Value> state_bias;
  std::optional<Value> peepholes;
  std::optional<Value> projection;
};

Value all_gates(const Weights& w, const Value& x, const Value& h,
                const std::optional<Value>& bias) {
  const Value from_input = matmul(x, w.input);
  return plus(from_input + matmul(w.layer.quantize ? w.layer.quantize(h) : h, w.state), bias);
}

Step rnn_step(const Weights& w) {
  return [&w, bias = w.summed_bias()](const Value& x, const Values& states) -> Values {
    return {w.clip_and_activate(0, all_gates(w, x, states[0], bias))};
  };
}

Step lstm_step(const Weights& w) {
  const std::vector peepholes{w.peephole(0), w.peephole(1), w.peephole(2)};
  return [&w, peepholes, bias = w.summed_bias()](const Value& x, const Values& states) -> Values {
    const Value gates = all_gates(w, x, states[0], bias);
    const auto open = [&](int64_t which, const Value& c) {
      const Value sum = w.gate(gates, which);
      const std::optional<Value>& peephole = peepholes[which];
      return w.clip_and_activate(0, peephole ? sum + c * *peephole : sum);
    };
    const Value input = open(0, states[1]);
    const Value forget = w.layer.input_forget ? 1 - input : open(2, states[1]);
    const Value kept = forget * states[1];
    const Value c = kept + input * w.clip_and_activate(1, w.gate(gates, 3));
    const Value output = open(1, c);
    const Value h = output * w.activate(2, c);
    return {w.projection ? matmul(h, *w.projection) : h, c};
  };
}

/// `reset_state` takes the state's share of the gates, h and the reset gate. It gives the state's
/// share of the new value.
using ResetState = std::function<Value(const Value&, const Value&, const Value&)>;

Step gru_step(const Weights& w, const std::optional<Value>& input_bias, const Value& state_weights,
              const std::optional<Value>& state_bias, const ResetState& reset_state) {
  return [=, &w](const Value& x, const Values& states) -> Values {
    const Value& h = states[0];
    const Value from_input = plus(matmul(x, w.input), input_bias);
    const Value from_state = plus(matmul(h, state_weights), state_bias);
    const auto open = [&](int64_t which) {
      const Value own = w.gate(from_input, which);
      return w.clip_and_activate(0, own + w.gate(from_state, which));
    };
    const Value update = open(0);
    const Value recalled = reset_state(from_state, h, open(1));
    const Value fresh = w.clip_and_activate(1, w.gate(from_input, 2) + recalled);
    const Value kept = update * h;
    return {(1 - update) * fresh + kept};
  };
}

Step gru_step(const Weights& w) {
  if (w.layer.linear_before_reset) {
    return gru_step(w, w.input_bias, w.state, w.state_bias,
                    [&w](const Value& from_state, const Value& /*h*/, const Value& reset) {
                      return reset * w.gate(from_state, 2);
                    });
  }
  const Value last_gate = w.gate(w.state, 2);
  const std::optional<Value> bias = w.summed_bias();
  return gru_step(w, bias, w.gate(w.state, 0, 2), std::nullopt,
                  [last_gate](const Value& /*from_state*/, const Value& h, const Value& reset) {
                    return matmul(reset * h, last_gate);
                  });
}

Step step_of(const Weights& w) {
  if (w.layer.cell == Cell::Lstm) return lstm_step(w);
  return w.layer.cell == Cell::Gru ? gru_step(w) : rnn_step(w);
}

/// Runs `step` along the first axis of `x`. Gives every h in order of time, then the last states.
/// `lengths` is (batch, 1).
Values run_steps(const Recurrent& layer, const Step& step, const Value& x, const Values& initial,
                 const std::optional<Value>& lengths, bool reverse) {
  BlockBuilder& builder = x.builder();
  const Dim steps = x.dim(0);
  if (steps == 0) {
    // A step can't be typed, since there is none to take from `x`.
    Values results = initial;
    results.insert(results.begin(), initial[0].expand({0, 1, 1}));
    return results;
  }
  Vars start{builder.emit(ops::EmptyArray{})};
  for (const Value& state : initial) start.push_back(state.var());

  const Vars last = builder.loop(steps, start, [&](const Dim& index, const Vars& carried) {
    const Dim time = reverse ? steps - 1 - index : index;
    Values states;
    for (size_t i = 1; i < carried.size(); ++i) states.emplace_back(builder, carried[i]);
    const auto now = [&] { return Value(builder, builder.integer(time)); };
    Values seen = states;
    // A row that has ended must not widen the range of the others.
    if (lengths && layer.quantize) seen[0] = where(*lengths < now(), seen[0].scalar(0), seen[0]);
    Values next = step(x.take(0, time), seen);
    Value output = next[0];
    if (lengths) {
      const Value active = now() < *lengths;
      output = where(active, output, output.scalar(0));
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(active, next[i], states[i]);
    }
    Vars results{builder.emit(ops::Append{}, carried[0], output.var())};
    for (const Value& state : next) results.push_back(state.var());
    return results;
  });

  const Value outputs(builder, builder.emit(ops::Stack{}, last[0]));
  Values results{reverse ? outputs.slice(0, steps - 1, steps, -1) : outputs};
  for (size_t i = 1; i < last.size(); ++i) results.emplace_back(builder, last[i]);
  return results;
}

/// `x` with zeros for the steps that no row reaches.
Value without_unused_steps(const Value& x, const std::optional<Value>& lengths) {
  if (!lengths) return x;
  const Value longest = lengths->cast(DType::I64).apply(ops::ReduceMax{{{.axes = {0}}}});
  const Value times(x.builder(), x.builder().emit(ops::Iota{x.dim(0)}));
  return where(times.reshape({x.dim(0), 1, 1}) < longest, x, x.scalar(0));
}

void check_lengths(const Value& lengths, const Dim& steps) {
  BlockBuilder& builder = lengths.builder();
  if (!is_integer(lengths.dtype())) fail("the sequence lengths are {}", lengths.type());
  const ops::Reduction rows{.axes = {0}};
  const Dim shortest = builder.read_integer(lengths.apply(ops::ReduceMin{{rows}}).var());
  builder.check(ge(shortest, 0), "sequence length {} is out of range: it is negative", {shortest});
  const Dim longest = builder.read_integer(lengths.apply(ops::ReduceMax{{rows}}).var());
  builder.check(le(longest, steps), "sequence length {} is out of range: the input has {} steps",
                {longest, steps});
}

void check_inputs(const Recurrent& layer, const RecurrentInputs& in) {
  if (in.x.rank() != 3 || in.state_weights.rank() != 3) {
    fail("the input and the weights must have 3 axes, but are {} and {}", in.x.type(),
         in.state_weights.type());
  }
  const Dim batch = in.x.dim(layer.batch_first ? 0 : 1);
  const Dim hidden = hidden_size(in);
  const Dim h_size = in.state_weights.dim(2);
  const Dim width = gate_count(layer.cell) * hidden;
  const Dim directions = layer.directions();

  if (in.projection) in.projection->expect_shape("the projection", {directions, h_size, hidden});
  in.state_weights.expect_shape("the state's weight tensor", {directions, width, h_size});
  in.input_weights.expect_shape("the input's weight tensor", {directions, width, in.x.dim(2)});
  if (in.bias) in.bias->expect_shape("the bias", {directions, 2 * width});
  if (in.peepholes) in.peepholes->expect_shape("the peephole tensor", {directions, 3 * hidden});
  auto expect_state = [&](const char* what, const std::optional<Value>& given, const Dim& size) {
    if (!given) return;
    // An export at batch 1 has one constant row, which serves every row of a batch that is freed.
    Shape expected{directions, batch, size};
    if (layer.batch_first) std::swap(expected[0], expected[1]);
    const int64_t batch_axis = layer.batch_first ? 0 : 1;
    if (given->rank() == 3 && given->dim(batch_axis) == 1 && !batch.constant())
      expected[batch_axis] = 1;
    given->expect_shape(what, expected);
  };
  expect_state("the initial h", in.initial_h, h_size);
  expect_state("the initial c", in.initial_c, hidden);
  if (in.lengths) {
    in.lengths->expect_shape("the vector of sequence lengths", {batch});
    check_lengths(*in.lengths, in.x.dim(layer.batch_first ? 1 : 0));
  }
}

}  // namespace

int64_t Recurrent::activations_per_direction() const {
  return cell == Cell::Lstm ? 3 : cell == Cell::Gru ? 2 : 1;
}

Values emit_recurrent(const Recurrent& layer, const RecurrentInputs& inputs) {
  check_inputs(layer, inputs);
  BlockBuilder& builder = inputs.x.builder();
  Value x = layer.batch_first ? inputs.x.transpose({1, 0, 2}) : inputs.x;
  if (layer.quantize) x = layer.quantize(without_unused_steps(x, inputs.lengths));
  const int64_t direction_axis = layer.batch_first ? 1 : 0;
  const Value zero = x.scalar(0);
  const Shape sizes{inputs.state_weights.dim(2), hidden_size(inputs)};
  std::vector given{inputs.initial_h};
  if (layer.cell == Cell::Lstm) given.push_back(inputs.initial_c);
  std::optional<Value> lengths;
  if (inputs.lengths) lengths = inputs.lengths->cast(DType::I64).unsqueeze(1);
  const Value has_steps = lengths.value_or(Value(builder, builder.integer(x.dim(0)))) > 0;

  std::vector<Values> parts(1 + given.size());
  for (int64_t direction = 0; direction < layer.directions(); ++direction) {
    const Weights weights(layer, inputs, direction);
    Values initial;
    for (size_t i = 0; i < given.size(); ++i) {
      const Value state = given[i] ? given[i]->take(direction_axis, direction) : zero;
      initial.push_back(state.expand({x.dim(1), sizes[i]}));
    }
    const bool reverse = direction == 1 || layer.direction == Recurrent::Direction::Reverse;
    const Values results = run_steps(layer, step_of(weights), x, initial, lengths, reverse);
    parts[0].push_back(results[0].unsqueeze(1));
    for (size_t i = 1; i < results.size(); ++i) {
      const Value state = given[i - 1] ? where(has_steps, results[i], zero) : results[i];
      parts[i].push_back(state.unsqueeze(direction_axis));
    }
  }

  const Value steps = concat(parts[0], 1);
  Values outputs{layer.batch_first ? steps.transpose({2, 0, 1, 3}) : steps};
  for (size_t i = 1; i < parts.size(); ++i) outputs.push_back(concat(parts[i], direction_axis));
  return outputs;
}

}  // namespace supple::frontends

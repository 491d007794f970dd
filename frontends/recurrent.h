#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "frontends/value.h"

namespace supple::frontends {

using Activation = std::function<Value(const Value&)>;

/// An RNN, GRU or LSTM layer, as ONNX defines them.
struct Recurrent {
  enum class Cell : uint8_t { Rnn, Gru, Lstm };
  enum class Direction : uint8_t { Forward, Reverse, Both };

  Cell cell = Cell::Lstm;
  Direction direction = Direction::Forward;
  /// Whether the batch is the first axis of the input, the states and the outputs.
  bool batch_first = false;
  /// For each direction: f of an RNN, f and g of a GRU, or f, g and h of an LSTM. Empty means the
  /// usual sigmoid and tanh.
  std::vector<Activation> activations;
  /// Bounds the magnitude of what goes into each gate.
  std::optional<double> clip;
  /// LSTM: the forget gate is 1 less the input gate.
  bool input_forget = false;
  /// GRU: the reset gate scales the state's product with its weights, rather than the state.
  bool linear_before_reset = false;
  /// RNN and LSTM: rounds what the weights multiply, which is all of the input at once, and h in
  /// each step. It sees zeros for the steps and the states that are past their end.
  Activation quantize;

  int64_t directions() const { return direction == Direction::Both ? 2 : 1; }
  int64_t activations_per_direction() const;
};

/// The gates lie in the order input, output, forget, cell for an LSTM, and update, reset, new for a
/// GRU. What is missing counts as zeros, or as full lengths.
struct RecurrentInputs {
  Value x;                         ///< (time, batch, input)
  Value input_weights;             ///< (directions, gates * hidden, input)
  Value state_weights;             ///< (directions, gates * hidden, hidden)
  std::optional<Value> bias;       ///< (directions, 2 * gates * hidden): the input's, the state's
  std::optional<Value> lengths;    ///< (batch)
  std::optional<Value> initial_h;  ///< (directions, batch, hidden)
  std::optional<Value> initial_c;  ///< (directions, batch, hidden)
  std::optional<Value> peepholes;  ///< (directions, 3 * hidden)
  /// (directions, size, hidden): an LSTM's h is multiplied by this, and has that size everywhere.
  std::optional<Value> projection;
};

/// Emits a loop for each direction. Gives every step's h as (time, directions, batch, hidden), the
/// last h, and for an LSTM the last c. Steps past a row's length give zeros. So do the last states
/// of a row of length 0, as in ONNX Runtime.
Values emit_recurrent(const Recurrent& layer, const RecurrentInputs& inputs);

}  // namespace supple::frontends

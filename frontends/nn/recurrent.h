#pragma once

#include <array>
#include <optional>
#include <vector>

#include "frontends/nn/module.h"

namespace supple::nn {

enum class Nonlinearity : uint8_t { Tanh, Relu };

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  bool bidirectional = false;
  /// For an LSTM: above 0, h is projected to this size.
  int64_t proj_size = 0;
  /// For an RNN.
  Nonlinearity nonlinearity = Nonlinearity::Tanh;
};

/// Takes a sequence of (time, batch, features), or with `batch_first` (batch, time, features). All
/// its initial states may follow, and then an integer vector with each row's length. It gives every
/// step's output, and then the last states. A state is (layers * directions, batch, size).
///
/// With lengths, each row is computed as in PyTorch's packed sequences: it ends at its length,
/// which is where the reverse direction starts, and its later outputs are zeros.
///
/// The parameters are "weight_ih_l0", "bias_hh_l1_reverse" and so on.
class RecurrentLayers : public Module {
 public:
  using Module::forward;
  Values forward(Values inputs) const override;

 protected:
  enum class Cell : uint8_t { Lstm, Gru, Rnn };
  RecurrentLayers(Cell cell, int64_t input_size, int64_t hidden_size,
                  const RecurrentOptions& options);

  Values run(const Value& x, Values states, const std::optional<Value>& lengths) const;

 private:
  class Emitter;

  Cell cell_;
  int64_t hidden_size_;
  RecurrentOptions options_;
};

/// A recurrent layer whose call gives the output and `States` states, as in
/// `auto [y, h, c] = lstm(x, {h0, c0}, lengths)`.
template <size_t States>
class RecurrentWithStates : public RecurrentLayers {
 public:
  std::array<Value, 1 + States> operator()(const Value& x, const Values& states = {},
                                           const std::optional<Value>& lengths = {}) const {
    const Values results = run(x, states, lengths);
    if constexpr (States == 1) {
      return {results.at(0), results.at(1)};
    } else {
      return {results.at(0), results.at(1), results.at(2)};
    }
  }
  Var operator()(Tracer& tracer, const Var& x) const { return Module::operator()(tracer, x); }

 protected:
  using RecurrentLayers::RecurrentLayers;
};

/// Its states are h and c.
struct LSTM : RecurrentWithStates<2> {
  LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {})
      : RecurrentWithStates(Cell::Lstm, input_size, hidden_size, options) {}
};

/// Its state is h.
struct GRU : RecurrentWithStates<1> {
  GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {})
      : RecurrentWithStates(Cell::Gru, input_size, hidden_size, options) {}
};

/// Its state is h.
struct RNN : RecurrentWithStates<1> {
  RNN(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {})
      : RecurrentWithStates(Cell::Rnn, input_size, hidden_size, options) {}
};

struct CellOptions {
  bool bias = true;
  /// For an RNNCell.
  Nonlinearity nonlinearity = Nonlinearity::Tanh;
};

/// One step of a recurrent layer. It takes (batch, input_size), and optionally its states as
/// (batch, hidden_size), which otherwise are zeros. It gives the next states. The parameters are
/// "weight_ih", "weight_hh", "bias_ih" and "bias_hh".
class RecurrentCell : public Module {
 protected:
  RecurrentCell(int64_t gates, int64_t input_size, int64_t hidden_size, bool bias);

  Value zero_state(const Value& x) const;
  void expect_state(const char* name, const Value& state, const Value& x) const;
  Value from_input(const Value& x) const;
  Value from_state(const Value& h) const;

 private:
  int64_t hidden_size_;
  Parameter input_weight_;
  Parameter state_weight_;
  std::optional<Parameter> input_bias_;
  std::optional<Parameter> state_bias_;
};

class LSTMCell : public RecurrentCell {
 public:
  LSTMCell(int64_t input_size, int64_t hidden_size, const CellOptions& options = {});
  using Module::forward;
  Values forward(Values inputs) const override;
  /// As in `auto [h, c] = cell(x, {h0, c0})`.
  std::array<Value, 2> operator()(const Value& x, Values states = {}) const;
};

class GRUCell : public RecurrentCell {
 public:
  GRUCell(int64_t input_size, int64_t hidden_size, const CellOptions& options = {});
  using Module::forward;
  Value forward(Value x) const override;
  Value forward(Value x, Value h) const override;
};

class RNNCell : public RecurrentCell {
 public:
  RNNCell(int64_t input_size, int64_t hidden_size, const CellOptions& options = {});
  using Module::forward;
  Value forward(Value x) const override;
  Value forward(Value x, Value h) const override;

 private:
  Nonlinearity nonlinearity_;
};

}  // namespace supple::nn

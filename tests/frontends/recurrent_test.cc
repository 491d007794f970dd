#include "frontends/recurrent.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "ir/interpreter.h"
#include "ir/ops/core.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using frontends::Recurrent;
using ::testing::HasSubstr;
using Cell = Recurrent::Cell;
using Direction = Recurrent::Direction;
using Vector = std::vector<double>;

constexpr int64_t features = 2;
constexpr int64_t hidden = 3;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// A layer with random weights, both as a function and as plain loops.
class Layer {
 public:
  /// `full` adds a bias, peepholes, initial states and lengths.
  Layer(const Recurrent& layer, bool full)
      : layer_(layer),
        full_(full),
        states_(layer.cell == Cell::Lstm ? 2 : 1),
        width_(hidden * (layer.cell == Cell::Lstm  ? 4
                         : layer.cell == Cell::Gru ? 3
                                                   : 1)),
        w_(random_tensor(DType::F32, {layer.directions(), width_, features}, 1)),
        r_(random_tensor(DType::F32, {layer.directions(), width_, hidden}, 2)),
        bias_(random_tensor(DType::F32, {layer.directions(), 2 * width_}, 3)),
        peepholes_(random_tensor(DType::F32, {layer.directions(), 3 * hidden}, 4)) {}

  /// Takes x, the lengths, h and c.
  Function function() const {
    BlockBuilder b;
    const Dim batch = symbol("batch");
    const Value x(b, b.parameter("x", f32({symbol("time"), batch, features})));
    const Value lengths(b, b.parameter("lengths", {DType::I32, {batch}}));
    const Value h(b, b.parameter("h", f32({layer_.directions(), batch, hidden})));
    const Value c(b, b.parameter("c", h.type()));
    frontends::RecurrentInputs inputs{x, {b, b.constant(w_)}, {b, b.constant(r_)}};
    if (full_) {
      inputs.bias = Value(b, b.constant(bias_));
      inputs.lengths = lengths;
      inputs.initial_h = h;
    }
    if (full_ && layer_.cell == Cell::Lstm) {
      inputs.initial_c = c;
      inputs.peepholes = Value(b, b.constant(peepholes_));
    }
    Vars results;
    for (const Value& output : emit_recurrent(layer_, inputs)) results.push_back(output.var());
    return b.finish(results);
  }

  Tensors inputs(int64_t time, const std::vector<int32_t>& lengths) const {
    const int64_t batch = std::ssize(lengths);
    return {random_tensor(DType::F32, {time, batch, features}, 5), Tensor::of({batch}, lengths),
            random_tensor(DType::F32, {layer_.directions(), batch, hidden}, 6),
            random_tensor(DType::F32, {layer_.directions(), batch, hidden}, 7)};
  }

  Tensors reference(const Tensors& in) const {
    const int64_t time = in[0].shape()[0];
    const int64_t batch = in[0].shape()[1];
    const int64_t runs = layer_.directions() * batch;
    Tensors out{Tensor::zeros(DType::F32, {time, layer_.directions(), batch, hidden})};
    while (out.size() <= states_) out.push_back(Tensor::zeros(DType::F32, in[2].shape()));
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t direction = run / batch;
      const int64_t length = full_ ? in[1].integer_at(run % batch) : time;
      const bool reverse = direction == 1 || layer_.direction == Direction::Reverse;
      Vector h = full_ ? row(in[2], run) : Vector(hidden);
      Vector c = full_ ? row(in[3], run) : Vector(hidden);
      for (int64_t i = 0; i < length; ++i) {
        const int64_t t = reverse ? length - 1 - i : i;
        step(direction, row(in[0], t * batch + run % batch), h, c);
        set_row(out[0], t * runs + run, h);
        set_row(out[1], run, h);
        if (states_ == 2) set_row(out[2], run, c);
      }
    }
    return out;
  }

 private:
  static Vector row(const Tensor& tensor, int64_t number) {
    const int64_t width = tensor.shape().back();
    const std::span values = tensor.values<float>().subspan(number * width, width);
    return {values.begin(), values.end()};
  }

  static void set_row(const Tensor& tensor, int64_t number, const Vector& values) {
    for (int64_t j = 0; j < hidden; ++j) tensor.set_float(number * hidden + j, values[j]);
  }

  /// `part` is 0 for the input's weights and bias, and 1 for the state's.
  Vector affine(int64_t direction, int64_t part, const Vector& x) const {
    Vector sums(width_);
    for (int64_t j = 0; j < width_; ++j) {
      const Vector weights = row(part == 0 ? w_ : r_, direction * width_ + j);
      if (full_) sums[j] = row(bias_, direction)[part * width_ + j];
      for (size_t k = 0; k < x.size(); ++k) sums[j] += weights[k] * x[k];
    }
    return sums;
  }

  void step(int64_t direction, const Vector& x, Vector& h, Vector& c) const {
    const Vector from_x = affine(direction, 0, x);
    const Vector from_h = affine(direction, 1, h);
    const Vector p = full_ ? row(peepholes_, direction) : Vector(3 * hidden);
    const double limit = layer_.clip.value_or(HUGE_VAL);
    const auto clip = [&](double value) { return std::clamp(value, -limit, limit); };
    const auto gate = [&](int64_t j, double more = 0) {
      return clip(from_x[j] + from_h[j] + more);
    };
    Vector reset_h = h;
    for (int64_t j = 0; j < hidden && layer_.cell == Cell::Gru; ++j) {
      reset_h[j] *= sigmoid(gate(hidden + j));
    }
    for (int64_t j = 0; j < hidden; ++j) {
      if (layer_.cell == Cell::Rnn) {
        h[j] = std::tanh(gate(j));
      } else if (layer_.cell == Cell::Gru) {
        const int64_t last = 2 * hidden + j;
        const double recalled = layer_.linear_before_reset
                                    ? sigmoid(gate(hidden + j)) * from_h[last]
                                    : affine(direction, 1, reset_h)[last];
        const double update = sigmoid(gate(j));
        h[j] = (1 - update) * std::tanh(clip(from_x[last] + recalled)) + update * h[j];
      } else {
        const double input = sigmoid(gate(j, p[j] * c[j]));
        const double forget = sigmoid(gate(2 * hidden + j, p[2 * hidden + j] * c[j]));
        c[j] = (layer_.input_forget ? 1 - input : forget) * c[j] +
               input * std::tanh(gate(3 * hidden + j));
        h[j] = sigmoid(gate(hidden + j, p[hidden + j] * c[j])) * std::tanh(c[j]);
      }
    }
  }

  Recurrent layer_;
  bool full_;
  size_t states_;
  int64_t width_;
  Tensor w_;
  Tensor r_;
  Tensor bias_;
  Tensor peepholes_;
};

void expect_matches_loops(Recurrent options) {
  const std::vector<std::pair<int64_t, std::vector<int32_t>>> sizes{
      {4, {4, 1, 0, 3}}, {1, {1}}, {0, {0, 0}}, {3, {}}};
  for (const Direction direction : {Direction::Forward, Direction::Reverse, Direction::Both}) {
    for (const bool full : {false, true}) {
      options.direction = direction;
      const Layer layer(options, full);
      const Function function = layer.function();
      verify(function);
      for (const auto& [time, lengths] : sizes) {
        const Tensors inputs = layer.inputs(time, lengths);
        EXPECT_TRUE(all_close(interpret(function, inputs), layer.reference(inputs)))
            << "direction " << static_cast<int>(direction) << ", full " << full << ", x "
            << inputs[0].to_string();
      }
    }
  }
}

TEST(Recurrent, Rnn) { expect_matches_loops({.cell = Cell::Rnn}); }
TEST(Recurrent, Gru) { expect_matches_loops({.cell = Cell::Gru, .clip = 0.7}); }
TEST(Recurrent, GruLinearBeforeReset) {
  expect_matches_loops({.cell = Cell::Gru, .linear_before_reset = true});
}
TEST(Recurrent, Lstm) { expect_matches_loops({.cell = Cell::Lstm}); }
TEST(Recurrent, LstmWithClipAndCoupledGates) {
  expect_matches_loops({.cell = Cell::Lstm, .clip = 0.5, .input_forget = true});
}

TEST(Recurrent, LengthsOutOfRangeAreErrors) {
  const Layer layer({}, true);
  const Function function = layer.function();
  EXPECT_THAT(error_of([&] { interpret(function, layer.inputs(3, {1, 4})); }),
              HasSubstr("sequence length 4 is out of range: the input has 3 steps"));
  EXPECT_THAT(error_of([&] { interpret(function, layer.inputs(3, {-1, 2})); }),
              HasSubstr("sequence length -1 is out of range"));
}

TEST(Recurrent, AStepIsTwoProductsAndAppendsTheStateThatItCarries) {
  const Function function = Layer({.direction = Direction::Both}, false).function();
  EXPECT_EQ(count_ops(function, "loop"), 2);
  EXPECT_EQ(count_ops(function, "matmul"), 4);
  EXPECT_EQ(count_ops(function, "check"), 0);
  for (const Binding& loop : function.body->bindings) {
    if (!loop.op.is<ops::Loop>()) continue;
    const Binding& append = loop.blocks[0]->bindings.back();
    ASSERT_TRUE(append.op.is<ops::Append>());
    EXPECT_TRUE(append.args[1] == loop.blocks[0]->results[1]);
  }
}

}  // namespace
}  // namespace supple::testing

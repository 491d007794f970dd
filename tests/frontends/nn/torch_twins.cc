// Builds the twin of a model in tests/python/pytorch/test_state_dict.py, loads its weights, and
// compiles it.
//
// usage: torch_twins NAME WEIGHTS.safetensors OUT.supple

#include <fmt/core.h>

#include "frontends/nn/nn.h"
#include "lowering/compile.h"

namespace supple {
namespace {

/// A user's own module, with masks and a parameter of its own.
class Block : public nn::Module {
 public:
  Block() : gain_(add_parameter("gain", nn::uniform({16}, 1))) {
    add_module("embed", embed_);
    add_module("norm", norm_);
    add_module("attention", attention_);
  }

  Value forward(Value ids, Value hidden) const override {
    const Value x = embed_(ids);
    const Value normal = norm_(x);
    return x + attention_(normal, normal, normal, {.key_padding_mask = hidden, .is_causal = true}) *
                   gain_;
  }

 private:
  nn::Parameter gain_;
  nn::Embedding embed_{30, 16};
  nn::LayerNorm norm_{16};
  nn::MultiheadAttention attention_{16, 4, {.batch_first = true}};
};

// These two override the form of `forward` that takes a Tracer.

class Cross : public nn::MultiheadAttention {
 public:
  Cross() : MultiheadAttention(12, 3, {.bias = false, .kdim = 5, .vdim = 7}) {}

  Vars forward(nn::Tracer& t, const Vars& in) const override {
    return {attend(t, in[0], in[1], in[2], {.attn_mask = in[3]})};
  }
};

class Activations : public nn::Module {
 public:
  Vars forward(nn::Tracer& t, const Vars& inputs) const override {
    Vars outputs;
    for (const nn::Activation& layer : std::initializer_list<nn::Activation>{
             nn::ReLU6(), nn::LeakyReLU(0.2), nn::ELU(0.7), nn::GELU(),
             nn::GELU({.approximate = true}), nn::SiLU(), nn::Mish(), nn::Softplus(),
             nn::Hardsigmoid(), nn::Hardswish(), nn::Dropout(0.3)}) {
      outputs.push_back(layer(t, inputs[0]));
    }
    return outputs;
  }
};

/// Runs a cell along the first axis in a loop, from the states of its step on the first row.
template <class Cell>
class Stepped : public Cell {
 public:
  using Cell::Cell;

  Vars forward(nn::Tracer& t, const Vars& inputs) const override {
    const Value x(t, inputs[0]);
    const auto step = [&](const Dim& i, Vars states) {
      states.insert(states.begin(), x[i + 1]);
      return Cell::forward(t, states);
    };
    return t.loop(x.dim(0) - 1, Cell::forward(t, {x[0]}), step);
  }
};

class Translator : public nn::Module {
 public:
  explicit Translator(const nn::TransformerOptions& options)
      : encoder_({12, 3, options}, 2, nn::LayerNorm(12)), decoder_({12, 3, options}, 2) {
    add_module("encoder", encoder_);
    add_module("decoder", decoder_);
  }

  Values forward(Values in) const override {
    const Value memory = encoder_(in[0], {.key_padding_mask = in[2]});
    return {memory, decoder_(in[1], memory, {.is_causal = true},
                             {.key_padding_mask = in[2], .attn_mask = in[3]})};
  }

 private:
  nn::TransformerEncoder encoder_;
  nn::TransformerDecoder decoder_;
};

struct DotProducts : nn::Module {
  Values forward(Values in) const override {
    return {
        nn::scaled_dot_product_attention(in[0], in[1], in[2], {.is_causal = true}),
        nn::scaled_dot_product_attention(in[0], in[1], in[2], {.attn_mask = in[3], .scale = 0.3})};
  }
};

Function loaded(const nn::Module& model, const std::vector<nn::Input>& inputs,
                const char* weights) {
  nn::load_safetensors(model, weights);
  return nn::trace(model, inputs);
}

Function twin(const std::string& name, const char* weights) {
  const Dim n = symbol("n");
  const Dim t = symbol("t");
  const Dim s = symbol("s");
  if (name == "images") {
    const nn::Sequential model{
        nn::Conv2d(3, 8, {3, 5}, {.stride = {1, 2}, .padding = {1, 2}, .bias = false}),
        nn::BatchNorm2d(8),
        nn::ReLU(),
        nn::MaxPool2d(3, {.stride = 2, .padding = 1, .ceil_mode = true}),
        nn::Conv2d(8, 6, 3, {.padding = 2, .dilation = 2, .groups = 2}),
        nn::AvgPool2d(2, {.padding = 1, .count_include_pad = false}),
        nn::AdaptiveAvgPool2d({3, 1}),
        nn::LayerNorm({6, 3, 1}),
        nn::Flatten(),
        nn::Linear(18, 4)};
    return loaded(model, {{"x", f32({n, 3, t, s})}}, weights);
  }
  if (name == "signals") {
    const nn::Sequential model{nn::Conv1d(3, 8, 5, {.stride = 2, .padding = 2}),
                               nn::BatchNorm1d(8, {.eps = 0.1, .affine = false}), nn::MaxPool1d(2),
                               nn::AvgPool1d(3, {.stride = 1, .padding = 1}),
                               nn::AdaptiveAvgPool1d(4)};
    return loaded(model, {{"x", f32({n, 3, t})}}, weights);
  }
  if (name == "lstm") {
    return loaded(nn::LSTM(5, 7, {.num_layers = 2, .batch_first = true, .bidirectional = true}),
                  {{"x", f32({n, t, 5})}}, weights);
  }
  if (name == "projected") {
    return loaded(nn::LSTM(5, 7, {.num_layers = 2, .bidirectional = true, .proj_size = 3}),
                  {{"x", f32({t, n, 5})}, {"h", f32({4, n, 3})}, {"c", f32({4, n, 7})}}, weights);
  }
  if (name == "gru") {
    return loaded(nn::GRU(5, 7, {.num_layers = 2}), {{"x", f32({t, n, 5})}, {"h", f32({2, n, 7})}},
                  weights);
  }
  if (name == "block")
    return loaded(Block(), {{"ids", i64({n, t})}, {"hidden", {DType::Bool, {n, t}}}}, weights);
  if (name == "cross") {
    return loaded(
        Cross(),
        {{"q", f32({t, n, 12})}, {"k", f32({s, n, 5})}, {"v", f32({s, n, 7})}, {"m", f32({t, s})}},
        weights);
  }
  if (name == "upsampled_images") {
    const nn::Sequential model{
        nn::ConvTranspose2d(
            4, 6, {3, 2},
            {.stride = {2, 3}, .padding = {1, 0}, .output_padding = {1, 2}, .groups = 2}),
        nn::GroupNorm(2, 6),
        nn::ConvTranspose2d(6, 3, 3, {.padding = 1, .bias = false, .dilation = 2})};
    return loaded(model, {{"x", f32({n, 4, t, s})}}, weights);
  }
  if (name == "upsampled_signals") {
    const nn::Sequential model{
        nn::ConvTranspose1d(3, 6, 4, {.stride = 2, .output_padding = 2, .dilation = 3}),
        nn::GroupNorm(3, 6, {.eps = 0.1, .affine = false})};
    return loaded(model, {{"x", f32({n, 3, t})}}, weights);
  }
  if (name == "rms") {
    const nn::Sequential model{nn::RMSNorm(4), nn::RMSNorm({3, 4}, {.eps = 0.1}),
                               nn::RMSNorm(4, {.elementwise_affine = false})};
    return loaded(model, {{"x", f32({n, t, 3, 4})}}, weights);
  }
  const nn::Input sequence{"x", f32({t, n, 5})};
  const nn::Input lengths{"lengths", i64({n})};
  if (name == "packed_lstm") {
    return loaded(nn::LSTM(5, 7, {.num_layers = 2, .bidirectional = true}),
                  {sequence, {"h", f32({4, n, 7})}, {"c", f32({4, n, 7})}, lengths}, weights);
  }
  if (name == "packed_gru") {
    return loaded(nn::GRU(5, 7, {.num_layers = 2, .batch_first = true, .bidirectional = true}),
                  {{"x", f32({n, t, 5})}, lengths}, weights);
  }
  if (name == "packed_rnn") {
    return loaded(nn::RNN(5, 7, {.bidirectional = true, .nonlinearity = nn::Nonlinearity::Relu}),
                  {sequence, lengths}, weights);
  }
  if (name == "rnn") return loaded(nn::RNN(5, 7, {.num_layers = 2}), {sequence}, weights);
  if (name == "lstm_cell") return loaded(Stepped<nn::LSTMCell>(5, 7), {sequence}, weights);
  if (name == "gru_cell") return loaded(Stepped<nn::GRUCell>(5, 7), {sequence}, weights);
  if (name == "rnn_cell")
    return loaded(Stepped<nn::RNNCell>(5, 7, {.bias = false}), {sequence}, weights);
  if (name == "post_norm" || name == "pre_norm") {
    const bool pre = name == "pre_norm";
    nn::TransformerOptions options{.dim_feedforward = 20};
    if (pre) options = {20, nn::GELU(), 0.1, true, true, false};
    const auto of_length = [&](const Dim& time) {
      return pre ? f32({n, time, 12}) : f32({time, n, 12});
    };
    return loaded(Translator(options),
                  {{"source", of_length(s)},
                   {"target", of_length(t)},
                   {"hidden", {DType::Bool, {n, s}}},
                   {"bias", f32({t, s})}},
                  weights);
  }
  if (name == "dot_products") {
    return loaded(DotProducts(),
                  {{"q", f32({n, 4, t, 6})},
                   {"k", f32({n, 2, s, 6})},
                   {"v", f32({n, 2, s, 3})},
                   {"mask", {DType::Bool, {n, 1, t, s}}}},
                  weights);
  }
  if (name == "activations") return loaded(Activations(), {{"x", f32({n, t})}}, weights);
  fail("there is no twin called {}", name);
}

}  // namespace
}  // namespace supple

int main(int argc, char** argv) try {
  if (argc != 4) supple::fail("usage: torch_twins NAME WEIGHTS.safetensors OUT.supple");
  supple::compile(supple::twin(argv[1], argv[2])).save(argv[3]);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}

// Builds the twin of a model in tests/python/pytorch/test_state_dict.py, loads its weights, and
// compiles it.
//
// usage: torch_twins NAME WEIGHTS.safetensors OUT.supple

#include <fmt/core.h>

#include "frontends/nn/nn.h"
#include "ir/ops.h"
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

  Vars forward(nn::Tracer& t, const Vars& inputs) const override {
    const Var x = embed_(t, inputs[0]);
    const Var normal = norm_(t, x);
    const Var mixed = attention_.attend(t, normal, normal, normal,
                                        {.key_padding_mask = inputs[1], .is_causal = true});
    return {t.emit(ops::Add{}, x, t.emit(ops::Multiply{}, mixed, t.weight(gain_)))};
  }

 private:
  nn::Parameter gain_;
  nn::Embedding embed_{30, 16};
  nn::LayerNorm norm_{16};
  nn::MultiheadAttention attention_{16, 4, {.batch_first = true}};
};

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

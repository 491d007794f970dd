// Builds SmolLM2 from layers, loads Hugging Face's weights, and continues a prompt of token ids.
// The KV cache is the model's state, so each step computes only its own token.
//
// usage: example_smollm model.safetensors OUT.supple [TOKEN...]

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "frontends/nn/nn.h"
#include "lowering/compile.h"
#include "transforms/state.h"
#include "vm/vm.h"

using namespace supple;

namespace {

constexpr int64_t head_dim = 64;

struct Sizes {
  int64_t vocabulary, width, hidden, kv_heads, layers;
};

/// The weights tell the sizes, so this serves each model of the family.
Sizes sizes_of(const nn::StateDict& weights) {
  const auto shape = [&](const std::string& name) {
    if (!weights.contains(name)) fail("the file has no tensor \"{}\"", name);
    return weights.at(name).shape();
  };
  const std::vector table = shape("model.embed_tokens.weight");
  return {
      table.at(0), table.at(1), shape("model.layers.0.mlp.up_proj.weight").at(0),
      shape("model.layers.0.self_attn.k_proj.weight").at(0) / head_dim,
      std::ranges::count_if(weights, [](auto& w) { return w.first.ends_with("up_proj.weight"); })};
}

struct FeedForward : nn::Module {
  nn::Linear gate, up, down;

  explicit FeedForward(const Sizes& s)
      : gate(s.width, s.hidden, {.bias = false}),
        up(s.width, s.hidden, {.bias = false}),
        down(s.hidden, s.width, {.bias = false}) {
    add_module("gate_proj", gate);
    add_module("up_proj", up);
    add_module("down_proj", down);
  }
  Value forward(Value x) const override { return down(silu(gate(x)) * up(x)); }
};

struct Layer : nn::Module {
  nn::RMSNorm norm1, norm2;
  nn::GroupedQueryAttention attention;
  FeedForward mlp;

  explicit Layer(const Sizes& s)
      : norm1(s.width, {.eps = 1e-5}),
        norm2(s.width, {.eps = 1e-5}),
        attention(
            s.width, s.width / head_dim,
            {.num_kv_heads = s.kv_heads, .rotary = nn::RotaryEmbedding(head_dim, {.base = 1e5})}),
        mlp(s) {
    add_module("input_layernorm", norm1);
    add_module("self_attn", attention);
    add_module("post_attention_layernorm", norm2);
    add_module("mlp", mlp);
  }
  Value operator()(Value x, nn::KvCache& cache) const {
    x = x + attention(norm1(x), cache);
    return x + mlp(norm2(x));
  }
};

/// Takes the ids, and each layer's past keys and values. Gives the logits, and the present ones.
struct SmolLM : nn::Module {
  nn::Embedding embed;
  std::vector<Layer> layers;
  nn::RMSNorm norm;

  explicit SmolLM(const Sizes& s) : embed(s.vocabulary, s.width), norm(s.width, {.eps = 1e-5}) {
    add_module("embed_tokens", embed);
    for (int i = 0; i < s.layers; ++i)
      add_module(fmt::format("layers.{}", i), layers.emplace_back(s));
    add_module("norm", norm);
  }
  Values forward(Values values) const override {
    Value x = embed(values[0]);
    for (size_t i = 0; i < layers.size(); ++i) {
      nn::KvCache cache{values[2 * i + 1], values[2 * i + 2]};
      x = layers[i](x, cache);
      values[2 * i + 1] = cache.keys;
      values[2 * i + 2] = cache.values;
    }
    const Value table = embed.parameter("weight");  // it is the output layer too
    values[0] = matmul(norm(x), table.swap_axes(0, 1));
    return values;
  }
};

Executable convert(const char* path) {
  const nn::StateDict weights = nn::read_safetensors(path);
  const SmolLM model(sizes_of(weights));
  nn::load_state_dict(model, weights, {.prefix = "model."});

  const Dim batch = symbol("batch");
  std::vector<nn::Input> inputs{{"input_ids", i64({batch, symbol("seq")})}};
  std::vector<std::string> outputs{"logits"};
  for (size_t i = 0; i < 2 * model.layers.size(); ++i) {
    const std::string name = fmt::format("{}.{}", i / 2, i % 2 == 0 ? "key" : "value");
    inputs.push_back({"past." + name, model.layers[0].attention.cache_type(batch, symbol("past"))});
    outputs.push_back("present." + name);
  }
  const Function function = nn::trace(model, inputs, outputs);
  return compile(with_state(Module().add("main", function), {{"past.*", "present.*"}}));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) fail("usage: example_smollm model.safetensors OUT.supple [TOKEN...]");
  const Executable executable = convert(argv[1]);
  executable.save(argv[2]);

  VM vm(executable);
  State state = vm.new_state();
  std::vector<int64_t> ids;
  for (int i = 3; i < argc; ++i) ids.push_back(std::stoll(argv[i]));
  for (int step = 0; step < 10 && !ids.empty(); ++step) {
    const Tensor logits = vm.run(Tensor::of({1, std::ssize(ids)}, ids), state)[0];
    const std::span last = logits.values<float>().last(logits.shape()[2]);
    ids = {std::ranges::max_element(last) - last.begin()};
    fmt::print("{}\n", ids[0]);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return EXIT_FAILURE;
}

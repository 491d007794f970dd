// The layers beside plain loops and beside each other. torch_twins.cc compares them with PyTorch.

#include <gmock/gmock.h>

#include <cmath>

#include "frontends/nn/nn.h"
#include "ir/interpreter.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using namespace frontends;

using ::testing::HasSubstr;

/// The results of a formula on inputs whose first axis has a symbolic size.
Tensors results_of(const Tensors& inputs, const std::function<Values(const Values&)>& formula) {
  BlockBuilder builder;
  Values values;
  for (const Tensor& input : inputs) {
    TensorType type = type_of(input);
    type.shape[0] = symbol(fmt::format("n{}", type.shape[0]));
    values.push_back(Value::parameter(builder, fmt::format("x{}", values.size()), type));
  }
  const Function function = builder.finish(vars_of(formula(values)));
  verify(function);
  return interpret(function, inputs);
}

Tensor result_of(const nn::Module& layer, const Tensors& inputs) {
  return results_of(inputs, [&](const Values& in) { return layer(in); })[0];
}

/// Whether the first half of the results is close to the second.
::testing::AssertionResult halves_agree(const Tensors& inputs,
                                        const std::function<Values(const Values&)>& formula) {
  const Tensors results = results_of(inputs, formula);
  const auto middle = results.begin() + std::ssize(results) / 2;
  return all_close({results.begin(), middle}, {middle, results.end()});
}

Tensor noise(std::vector<int64_t> shape, uint64_t seed = 0) {
  return random_tensor(DType::F32, std::move(shape), seed);
}

TEST(Layers, RMSNormAndGroupNorm) {
  const nn::RMSNorm rms(2, {.eps = 3.5});
  rms.parameter("weight").set(Tensor::of<float>({2}, {1, 2}));
  EXPECT_TRUE(all_close({result_of(rms, {Tensor::of<float>({2, 2}, {3, -4, 0, 1})})},
                        {Tensor::of<float>({2, 2}, {0.75, -2, 0, 1})}));

  const nn::GroupNorm groups(2, 4, {.eps = 0});
  groups.parameter("weight").set(Tensor::of<float>({4}, {1, 2, 3, 4}));
  groups.parameter("bias").set(Tensor::of<float>({4}, {0, 0, 10, 10}));
  EXPECT_TRUE(
      all_close({result_of(groups, {Tensor::of<float>({1, 4, 2}, {1, 1, 5, 5, 0, 8, 8, 0})})},
                {Tensor::of<float>({1, 4, 2}, {-1, -1, 2, 2, 7, 13, 14, 6})}));
}

TEST(Layers, ConvTransposeSpreadsEachElementOverAWindow) {
  const nn::ConvTranspose2d layer(4, 6, {3, 2},
                                  {.stride = {2, 1},
                                   .padding = {1, 0},
                                   .output_padding = {1, 0},
                                   .groups = 2,
                                   .dilation = {1, 2}});
  const Tensor weight = layer.parameter("weight").value();
  const Tensor x = noise({1, 4, 3, 2});
  const Tensor expected = Tensor::zeros(DType::F32, {1, 6, 6, 4});
  for (int64_t i = 0; i < expected.size(); ++i)
    expected.set_float(i, layer.parameter("bias").value().float_at(i / 24));
  for (int64_t i = 0; i < x.size(); ++i) {
    for (int64_t k = 0; k < 18; ++k) {
      const int64_t row = i / 2 % 3 * 2 - 1 + k / 2 % 3;
      const int64_t at = ((i / 12 * 3 + k / 6) * 6 + row) * 4 + i % 2 + k % 2 * 2;
      if (row >= 0) expected.values<float>()[at] += x.float_at(i) * weight.float_at(i / 6 * 18 + k);
    }
  }
  EXPECT_TRUE(all_close({result_of(layer, {x})}, {expected}));

  const nn::ConvTranspose1d doubling(1, 1, 2, {.stride = 2, .bias = false});
  doubling.parameter("weight").set(Tensor::of<float>({1, 1, 2}, {1, 10}));
  EXPECT_TRUE(all_close({result_of(doubling, {Tensor::of<float>({1, 1, 2}, {2, 3})})},
                        {Tensor::of<float>({1, 1, 4}, {2, 20, 3, 30})}));
}

/// A cell's parameters are those of a layer's first level.
void expect_cell_steps_as(const nn::Module& layer, const nn::Module& cell) {
  for (const auto& [name, parameter] : cell.parameters())
    parameter.tie_to(layer.parameter(name + "_l0"));
  EXPECT_TRUE(halves_agree({noise({2, 3, 4})}, [&](const Values& in) {
    Values second = cell({in[0][0]});
    second.insert(second.begin(), in[0][1]);
    Values results = cell(second);
    const Values whole = layer({in[0]});
    for (size_t i = 1; i < whole.size(); ++i) results.push_back(whole[i][0]);
    return results;
  }));
}

TEST(Layers, ACellIsOneStepOfItsLayer) {
  expect_cell_steps_as(nn::LSTM(4, 5), nn::LSTMCell(4, 5));
  expect_cell_steps_as(nn::GRU(4, 5), nn::GRUCell(4, 5));
  expect_cell_steps_as(nn::RNN(4, 5, {.bias = false}), nn::RNNCell(4, 5, {.bias = false}));
  constexpr auto relu = nn::Nonlinearity::Relu;
  expect_cell_steps_as(nn::RNN(4, 5, {.nonlinearity = relu}),
                       nn::RNNCell(4, 5, {.nonlinearity = relu}));
}

TEST(Layers, ARowWithALengthRunsAsItWouldAlone) {
  const nn::LSTM lstm(3, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  const nn::GRU gru(3, 4, {.batch_first = true, .bidirectional = true});
  const Tensors inputs{noise({2, 5, 3}), Tensor::of<int32_t>({2}, {5, 2})};
  EXPECT_TRUE(halves_agree(inputs, [&](const Values& in) -> Values {
    const Value row = in[0][{slice(1, 2), slice(0, 2)}];
    const auto [y, h, c] = lstm(in[0], {}, in[1]);
    const auto [row_y, row_h, row_c] = lstm(row);
    const Value padded = concat({row_y[0], zeros(y.builder(), {3, 8})});
    return {y[1],   h[{all, 1}],     c[{all, 1}],     gru(in[0], {}, in[1])[1][{all, 1}],
            padded, row_h[{all, 0}], row_c[{all, 0}], gru(row)[1][{all, 0}]};
  }));
  EXPECT_THAT(error_of([&] { result_of(gru, {inputs[0], Tensor::of<int64_t>({2}, {1, 6})}); }),
              HasSubstr("length 6 is out of range"));
}

TEST(Layers, RotaryEmbeddingTurnsPairs) {
  const Tensors inputs{Tensor::of<float>({1, 1, 1, 5}, {1, 2, 3, 4, 5}),
                       Tensor::of<int64_t>({1}, {3})};
  const auto turned = [](double a, double b, double angle) {
    return std::pair<float, float>(a * std::cos(angle) - b * std::sin(angle),
                                   b * std::cos(angle) + a * std::sin(angle));
  };
  const auto [a, c] = turned(1, 3, 3);
  const auto [b, d] = turned(2, 4, 0.3);
  EXPECT_TRUE(all_close({result_of(nn::RotaryEmbedding(4, {.base = 100}), inputs)},
                        {Tensor::of<float>({1, 1, 1, 5}, {a, b, c, d, 5})}));
  const auto [e, f] = turned(1, 2, 3);
  const auto [g, h] = turned(3, 4, 0.3);
  EXPECT_TRUE(
      all_close({result_of(nn::RotaryEmbedding(4, {.base = 100, .interleaved = true}), inputs)},
                {Tensor::of<float>({1, 1, 1, 5}, {e, f, g, h, 5})}));
}

TEST(Layers, GroupedQueryAttentionIsItsFormula) {
  const nn::RotaryEmbedding rotary(4);
  const nn::GroupedQueryAttention layer(6, 4, {.num_kv_heads = 2, .head_dim = 4, .rotary = rotary});
  EXPECT_TRUE(halves_agree({noise({2, 5, 6})}, [&](const Values& in) -> Values {
    BlockBuilder& builder = in[0].builder();
    const auto times = [&](const Value& x, const std::string& name) {
      return matmul(x, layer.parameter(name + "_proj.weight").in(builder).swap_axes(0, 1));
    };
    const auto by_head = [&](const std::string& name, int64_t heads) {
      return times(in[0], name).reshape({in[0].dim(0), 5, heads, 4}).swap_axes(1, 2);
    };
    const Value shared = arange(builder, 4) / 2;
    const Value keys = rotary(by_head("k", 2))[{all, shared}];
    const Value scores = matmul(rotary(by_head("q", 4)), keys.swap_axes(2, 3)) / 2;
    const Value mixed =
        matmul(softmax(scores + causal_mask(builder, 5, 5)), by_head("v", 2)[{all, shared}]);
    return {layer(in[0]), times(mixed.swap_axes(1, 2).flatten(2), "o")};
  }));
}

TEST(Layers, ACacheAndPaddingChangeNoResult) {
  const nn::GroupedQueryAttention layer(
      8, 2, {.num_kv_heads = 1, .bias = true, .rotary = nn::RotaryEmbedding(4)});
  EXPECT_TRUE(halves_agree({noise({2, 6, 8})}, [&](const Values& in) -> Values {
    const Value& x = in[0];
    nn::KvCache cache = layer.empty_cache(x.builder(), x.dim(0));
    Values steps;
    for (const Value& part : split(x, {3, 1, 2}, 1)) steps.push_back(layer(part, cache));

    const Value positions = (arange(x.builder(), 6) - 2).expand({x.dim(0), 6});
    cache = layer.empty_cache(x.builder(), x.dim(0));
    const Value padded =
        layer(x, cache, {.key_padding_mask = positions < 0, .positions = positions});
    return {concat(steps, 1), padded[{all, slice(2, {})}], layer(x), layer(x[{all, slice(2, {})}])};
  }));
}

/// A standard layer with the parameters that `whole` has under `prefix`.
template <class Layer>
Layer part_of(const nn::Module& whole, const std::string& prefix, Layer layer) {
  for (const auto& [name, parameter] : layer.parameters()) {
    parameter.set(noise(parameter.value().shape(), std::hash<std::string>{}(prefix + name)));
    whole.parameter(prefix + "." + name).tie_to(parameter);
  }
  return layer;
}

TEST(Layers, TransformerLayersAreTheirFormulas) {
  const nn::TransformerEncoderLayer encoder(4, 2, {.dim_feedforward = 6});
  const nn::TransformerDecoderLayer decoder(
      4, 2, {.dim_feedforward = 6, .activation = nn::GELU(), .norm_first = true});
  const auto norm = [](const nn::Module& of, const char* name) {
    return part_of(of, name, nn::LayerNorm(4));
  };
  const auto attention = [](const nn::Module& of, const char* name) {
    return part_of(of, name, nn::MultiheadAttention(4, 2));
  };
  const auto mlp = [](const nn::Module& of, const nn::Activation& activation) {
    return nn::Sequential{part_of(of, "linear1", nn::Linear(4, 6)), activation,
                          part_of(of, "linear2", nn::Linear(6, 4))};
  };
  EXPECT_TRUE(
      halves_agree({noise({3, 2, 4}), noise({5, 2, 4}, 1)}, [&](const Values& in) -> Values {
        Value memory = norm(encoder, "norm1")(in[0] + attention(encoder, "self_attn")(in[0]));
        memory = norm(encoder, "norm2")(memory + mlp(encoder, nn::ReLU())(memory));
        const Value h = norm(decoder, "norm1")(in[1]);
        Value y = in[1] + attention(decoder, "self_attn")(h, h, h, {.is_causal = true});
        y += attention(decoder, "multihead_attn")(norm(decoder, "norm2")(y), memory, memory);
        y += mlp(decoder, nn::GELU())(norm(decoder, "norm3")(y));

        const nn::TransformerEncoder encoders(encoder, 2, nn::Tanh());
        const nn::TransformerDecoder decoders(decoder, 1);
        EXPECT_EQ(encoders.parameters().size(), 2 * encoder.parameters().size());
        return {tanh(encoder(memory)), y, encoders(in[0]),
                decoders(in[1], encoder(in[0]), {.is_causal = true})};
      }));
}

TEST(Layers, WrongOptionsAreRefused) {
  const auto refuses = [](const std::function<void()>& build, const char* message) {
    EXPECT_THAT(error_of(build), HasSubstr(message));
  };
  refuses([] { nn::GroupNorm(4, 6); }, "don't divide into 4 groups");
  refuses([] { nn::ConvTranspose1d(2, 2, 3, {.stride = 0}); }, "stride must be at least 1");
  refuses([] { nn::ConvTranspose1d(2, 2, 3, {.output_padding = 1}); }, "less than the stride");
  refuses([] { nn::LSTMCell(2, 0); }, "hidden_size must be at least 1");
  refuses([] { nn::GRU(2, 2, {.nonlinearity = nn::Nonlinearity::Relu}); }, "only an RNN");
  refuses([] { nn::RotaryEmbedding(3); }, "in pairs");
  refuses([] { nn::GroupedQueryAttention(12, 4, {.num_kv_heads = 3}); }, "can't share 3 heads");
  refuses([] { nn::TransformerEncoderLayer(10, 3); }, "into 3 heads");
  refuses([] { result_of(nn::GRUCell(2, 3), {noise({2, 2}), noise({1, 3})}); }, "h has shape");
  refuses([] { result_of(nn::GroupNorm(1, 2, {.affine = false}), {noise({1, 3})}); },
          "3 channels, not 2");
}

}  // namespace
}  // namespace supple::testing

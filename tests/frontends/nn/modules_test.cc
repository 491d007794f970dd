// A user's own modules, and how layers and parameters enter a builder.

#include <gmock/gmock.h>

#include <set>

#include "frontends/nn/nn.h"
#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::StartsWith;

Tensors traced_on(const nn::Module& module, const Tensors& inputs) {
  std::vector<nn::Input> types;
  for (const Tensor& input : inputs)
    types.push_back({fmt::format("x{}", types.size()), type_of(input)});
  const Function function = nn::trace(module, types);
  verify(function);
  return interpret(function, inputs);
}

struct DecoderLayers : nn::Module {
  nn::RMSNorm norm1{8}, norm2{8};
  nn::MultiheadAttention attention{8, 2, {.batch_first = true}};
  nn::Linear gate{8, 12}, up{8, 12}, down{12, 8};

  DecoderLayers() {
    add_module("norm1", norm1);
    add_module("attention", attention);
    add_module("norm2", norm2);
    add_module("gate", gate);
    add_module("up", up);
    add_module("down", down);
  }
};

struct FormulaDecoder : DecoderLayers {
  // NOLINTNEXTLINE(modernize-use-override): the keyword is optional
  Value forward(Value x) const {
    x = x + attention(norm1(x));
    const Value h = norm2(x);
    return x + down(silu(gate(h)) * up(h));
  }
};

/// The same block, in the calls of the first release.
struct EmittedDecoder : DecoderLayers {
  explicit EmittedDecoder(const DecoderLayers& layers) : DecoderLayers(layers) {}

  Vars forward(nn::Tracer& t, const Vars& inputs) const override {
    const Var normal = norm1(t, inputs[0]);
    const Var x = t.emit(ops::Add{}, inputs[0], attention.attend(t, normal, normal, normal));
    const Var h = norm2.forward(t, {x})[0];
    const Var opened = nn::SiLU()(t, gate(t, h));
    return {t.emit(ops::Add{}, x, down(t, t.emit(ops::Multiply{}, opened, up(t, h))))};
  }
};

TEST(Modules, FormulasAndEmittedOperatorsAgreeAndMix) {
  const FormulaDecoder formulas;
  const EmittedDecoder emitted(formulas);
  const Tensor x = random_tensor(DType::F32, {2, 3, 8});
  const Tensors once = traced_on(formulas, {x});
  EXPECT_TRUE(all_close(once, traced_on(emitted, {x})));
  EXPECT_TRUE(
      all_close(traced_on(nn::Sequential{emitted, formulas}, {x}), traced_on(formulas, once)));
}

/// As the manual of the first release has it.
struct ReleasedTagger : nn::Module {
  nn::Embedding embed{1000, 32};
  nn::LSTM lstm{32, 64, {.num_layers = 2, .batch_first = true}};
  nn::Sequential head{nn::Linear(64, 17), nn::LogSoftmax()};

  ReleasedTagger() {
    add_module("embed", embed);
    add_module("lstm", lstm);
    add_module("head", head);
  }
  Vars forward(nn::Tracer& t, const Vars& inputs) const override {
    const Var steps = lstm.forward(t, {embed(t, inputs[0])})[0];
    return {head(t, steps)};
  }
};

/// Extends a standard layer, and calls its `forward`.
struct NegatedLinear : nn::Linear {
  using Linear::Linear;
  Vars forward(nn::Tracer& t, const Vars& inputs) const override {
    return {t.emit(ops::Negate{}, Linear::forward(t, inputs)[0])};
  }
};

TEST(Modules, ProgramsOfTheFirstReleaseStillWork) {
  const ReleasedTagger tagger;
  const Tensor ids = Tensor::of<int64_t>({1, 3}, {7, 8, 9});
  BlockBuilder builder;
  const Value input = Value::parameter(builder, "ids", type_of(ids));
  const Value scores = tagger.head(tagger.lstm(tagger.embed(input))[0]);
  EXPECT_TRUE(all_close(traced_on(tagger, {ids}), interpret(builder.finish({scores}), {ids})));
  EXPECT_THAT(error_of([&] { tagger(input); }), HasSubstr("can only be traced"));

  const NegatedLinear negated(1, 1, {.bias = false});
  negated.parameter("weight").set(Tensor::of<float>({1, 1}, {2}));
  EXPECT_EQ(traced_on(nn::Sequential{negated}, {Tensor::of<float>({1}, {3})})[0].float_at(0), -6);
}

struct Blend : nn::Module {
  nn::Parameter share = add_parameter("share", Tensor::of<float>({2}, {0.25, 1}));

  Value forward(Value a, Value b) const override { return a * share + (1 - share) * b; }
};

struct BlendAndMore : nn::Module {
  Blend blend;

  BlendAndMore() { add_module("blend", blend); }
  Values forward(Values in) const override {
    return {blend(in[0], in[1]), blend({in[1], in[0]})[0] + sqrt(blend.share[0])};
  }
};

TEST(Modules, SeveralInputsAndOutputsAndParametersInFormulas) {
  const BlendAndMore model;
  const Tensors inputs{Tensor::scalar(4.0F), Tensor::scalar(8.0F)};
  const Tensors expected{Tensor::of<float>({2}, {7, 4}), Tensor::of<float>({2}, {5.5, 8.5})};
  EXPECT_TRUE(all_close(traced_on(model, inputs), expected));

  const Function passed =
      nn::trace(model, {{"a", f32({})}, {"b", f32({})}}, {"first", "second"}, nn::Weights::Passed);
  EXPECT_THAT(passed.result_names, ElementsAre("first", "second"));
  EXPECT_TRUE(
      all_close(interpret(passed, {inputs[0], inputs[1], model.blend.share.value()}), expected));

  EXPECT_THAT(error_of([&] { traced_on(model.blend, {inputs[0]}); }),
              HasSubstr("does not take 1 input"));
  EXPECT_THAT(error_of([&] { exp(model.blend.share); }), HasSubstr("outside the call of a module"));
  BlockBuilder builder;
  const Value x = Value::parameter(builder, "x", f32({}));
  EXPECT_THAT(error_of([&] { model(x, x); }), HasSubstr("has 2 outputs"));
}

TEST(Modules, APlainBuilderGetsEachWeightOncePerScope) {
  const nn::Linear layer(9, 9, {.bias = false});
  BlockBuilder builder;
  const Value x = Value::parameter(builder, "x", f32({symbol("n"), 9}));
  const auto twice = [&](const Dim& /*index*/, const Vars& carried) {
    return Vars{layer(layer(Value(builder, carried[0])))};
  };
  const Value looped(builder, builder.loop(x.dim(0), {x}, twice)[0]);
  const Function function = builder.finish({layer(layer(looped))});
  verify(function);
  EXPECT_EQ(count_ops(function, "constant"), 2);
  const Tensor row = random_tensor(DType::F32, {1, 9});
  EXPECT_TRUE(all_close(interpret(function, {row}),
                        traced_on(nn::Sequential{layer, layer, layer, layer}, {row})));

  const Value before = layer(x);
  layer.parameter("weight").set(Tensor::zeros(DType::F32, {9, 9}));
  const Tensors both = interpret(builder.finish({before, layer(x)}), {row});
  EXPECT_NE(both[0].float_at(0), 0);
  EXPECT_EQ(both[1].float_at(0), 0);
}

TEST(Modules, TiedParametersAreOneWeight) {
  const nn::Embedding embed(3, 2);
  const nn::Linear head(2, 3, {.bias = false});
  const nn::Sequential model{embed, head};
  head.parameter("weight").tie_to(embed.parameter("weight"));
  EXPECT_EQ(model.parameters().size(), 1);
  nn::load_state_dict(model, {{"0.weight", Tensor::of<float>({3, 2}, {1, 2, 3, 4, 5, 6})}});
  EXPECT_TRUE(all_close(traced_on(model, {Tensor::scalar<int64_t>(0)}),
                        {Tensor::of<float>({3}, {5, 11, 17})}));
  EXPECT_THAT(
      error_of([&] { head.parameter("weight").tie_to(nn::Linear(2, 2).parameter("weight")); }),
      HasSubstr("f32[3, 2] can't be set to f32[2, 2]"));
}

TEST(Modules, OriginsAndErrorsNameTheInnermostLayer) {
  const nn::Sequential model{nn::ReLU(), FormulaDecoder()};
  std::set<std::string> origins;
  for_each_binding(*nn::trace(model, {{"x", f32({1, 2, 8})}}).body,
                   [&](const Binding& binding) { origins.insert(binding.origin); });
  EXPECT_THAT(origins, IsSupersetOf({"layer \"0\"", "layer \"1\"", "layer \"1.attention\"",
                                     "layer \"1.attention.out_proj\"", "layer \"1.up\""}));
  EXPECT_THAT(origins, ::testing::Not(Contains("")));
  EXPECT_THAT(error_of([&] { nn::trace(model, {{"x", f32({1, 2, 7})}}); }),
              StartsWith("layer \"1.norm1\": the input has shape [1, 2, 7], not [1, 2, 8]"));
}

TEST(Modules, AnUnusedParameterLeavesNoConstant) {
  struct Unused : nn::Module {
    Unused() { add_parameter("spare", Tensor::scalar(1.0F)); }
    Value forward(Value x) const override { return -x; }
  };
  EXPECT_EQ(count_ops(nn::trace(Unused(), {{"x", f32({2})}}), "constant"), 0);
}

}  // namespace
}  // namespace supple::testing

#include "frontends/nn/nn.h"

#include <gmock/gmock.h>

#include <cmath>

#include "ir/interpreter.h"
#include "ir/ops/pointwise.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensor run(const nn::Module& module, const Tensor& x) {
  TensorType type = type_of(x);
  type.shape[0] = symbol("n");
  const Function function = nn::trace(module, {{"x", type}});
  verify(function);
  return interpret(function, {x})[0];
}

std::vector<std::string> signature(const nn::Module& module) {
  std::vector<std::string> entries;
  for (const auto& [name, parameter] : module.parameters()) {
    entries.push_back(name + ": " + parameter.value().to_string());
  }
  return entries;
}

Tensor mapped(const Tensor& x, double (*function)(double)) {
  Tensor y = x.clone();
  for (int64_t i = 0; i < x.size(); ++i) y.set_float(i, function(x.float_at(i)));
  return y;
}

Tensor linear(const Tensor& x, const nn::Module& module, const std::string& prefix) {
  const Tensor weight = module.parameter(prefix + "weight").value();
  const Tensor bias = module.parameter(prefix + "bias").value();
  const int64_t out = weight.shape()[0];
  const int64_t in = weight.shape()[1];
  Tensor y = Tensor::zeros(DType::F32, {x.shape()[0], out});
  for (int64_t i = 0; i < y.size(); ++i) {
    double sum = bias.float_at(i % out);
    for (int64_t k = 0; k < in; ++k) {
      sum += x.float_at(i / out * in + k) * weight.float_at(i % out * in + k);
    }
    y.set_float(i, sum);
  }
  return y;
}

Tensor softmax_rows(const Tensor& x) {
  Tensor y = mapped(x, std::exp);
  const int64_t width = x.shape()[1];
  for (int64_t row = 0; row < x.shape()[0]; ++row) {
    const std::span values = y.values<float>().subspan(row * width, width);
    float total = 0;
    for (const float value : values) total += value;
    for (float& value : values) value /= total;
  }
  return y;
}

nn::Sequential classifier() {
  return {nn::Linear(5, 4), nn::ReLU(), nn::Linear(4, 3), nn::LogSoftmax()};
}

TEST(Nn, ClassifierMatchesLoopsWithBoundAndPassedWeights) {
  const nn::Sequential model = classifier();
  const Function passed = nn::trace(model, {{"x", f32({symbol("n"), 5})}}, nn::Weights::Passed);
  EXPECT_EQ(passed.body->params[3].name(), "2.weight");
  for (const int64_t rows : {0, 1, 7}) {
    Tensors args{random_tensor(DType::F32, {rows, 5})};
    const Tensor hidden =
        mapped(linear(args[0], model, "0."), [](double v) { return v > 0 ? v : 0; });
    const Tensor expected = mapped(softmax_rows(linear(hidden, model, "2.")), std::log);
    EXPECT_TRUE(all_close({run(model, args[0])}, {expected}));
    for (const auto& named : model.parameters()) args.push_back(named.parameter.value());
    EXPECT_TRUE(all_close(interpret(passed, args), {expected}));
  }
}

TEST(Nn, LayersWithoutParameters) {
  const Tensor x = random_tensor(DType::F32, {3, 4});
  EXPECT_TRUE(all_close({run(nn::Tanh(), x)}, {mapped(x, std::tanh)}));
  EXPECT_TRUE(all_close({run(nn::Sigmoid(), x)},
                        {mapped(x, [](double v) { return 1 / (1 + std::exp(-v)); })}));
  EXPECT_TRUE(all_close({run(nn::Softmax(), x)}, {softmax_rows(x)}));
  EXPECT_TRUE(run(nn::Flatten(), x.reshaped({3, 2, 2})).identical(x));
  EXPECT_TRUE(run(nn::Flatten(0, 1), x.reshaped({1, 3, 4})).identical(x));
}

TEST(Nn, Conv2dMatchesLoops) {
  const nn::Conv2d conv(4, 6, {3, 2},
                        {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2});
  ASSERT_THAT(signature(conv), ElementsAre("weight: f32[6, 2, 3, 2]", "bias: f32[6]"));
  const Tensor weight = conv.parameter("weight").value();
  const Tensor x = random_tensor(DType::F32, {1, 4, 5, 6});
  const Tensor expected = Tensor::zeros(DType::F32, {1, 6, 3, 4});
  for (int64_t i = 0; i < expected.size(); ++i) {
    const int64_t out = i / 12;
    double sum = conv.parameter("bias").value().float_at(out);
    for (int64_t k = 0; k < 12; ++k) {
      const int64_t channel = out / 3 * 2 + k / 6;
      const int64_t row = i / 4 % 3 * 2 - 1 + k / 2 % 3;
      const int64_t column = i % 4 + k % 2 * 2;
      if (row < 0 || row >= 5) continue;
      sum += x.float_at((channel * 5 + row) * 6 + column) * weight.float_at(out * 12 + k);
    }
    expected.set_float(i, sum);
  }
  EXPECT_TRUE(all_close({run(conv, x)}, {expected}));
}

TEST(Nn, ParametersHavePyTorchNamesAndLayouts) {
  const nn::Linear shared(3, 3, {.bias = false});
  const nn::Sequential model{classifier(), shared, shared};
  EXPECT_THAT(signature(model),
              ElementsAre("0.0.weight: f32[4, 5]", "0.0.bias: f32[4]", "0.2.weight: f32[3, 4]",
                          "0.2.bias: f32[3]", "1.weight: f32[3, 3]"));
  EXPECT_TRUE(model.parameter("2.weight") == shared.parameter("weight"));
  EXPECT_THAT(error_of([&] { model.parameter("3.weight"); }), HasSubstr("\"3.weight\""));
}

TEST(Nn, InitialValuesFollowTheSeed) {
  const auto draw = [] { return nn::Linear(16, 8).parameter("weight").value(); };
  nn::manual_seed(7);
  const Tensor first = draw();
  EXPECT_FALSE(first.identical(draw()));
  nn::manual_seed(7);
  EXPECT_TRUE(first.identical(draw()));
  const auto [low, high] = std::ranges::minmax(first.values<float>());
  EXPECT_NEAR(low, -0.24, 0.01);
  EXPECT_NEAR(high, 0.24, 0.01);
}

TEST(Nn, SettingAParameterIsCheckedAndAffectsOnlyLaterTraces) {
  const nn::Linear layer(2, 1, {.bias = false});
  const nn::Parameter weight = layer.parameter("weight");
  const Tensor x = Tensor::of<float>({1, 2}, {1, 10});
  weight.set(Tensor::of<float>({1, 2}, {2, 3}));
  const Function before = nn::trace(layer, {{"x", type_of(x)}});
  weight.set(Tensor::of<float>({1, 2}, {4, 5}));
  EXPECT_EQ(interpret(before, {x})[0].float_at(0), 32);
  EXPECT_EQ(run(layer, x).float_at(0), 54);
  EXPECT_THAT(error_of([&] { weight.set(Tensor::zeros(DType::F32, {2, 1})); }),
              HasSubstr("f32[1, 2] can't be set to f32[2, 1]"));
  EXPECT_THAT(error_of([&] { weight.set(Tensor::zeros(DType::F64, {1, 2})); }), HasSubstr("f64"));
}

class Residual : public nn::Module {
 public:
  explicit Residual(bool registered) : scale_(add_parameter("scale", Tensor::scalar(0.5F))) {
    if (registered) add_module("inner", inner_);
  }

  Vars forward(nn::Tracer& tracer, const Vars& inputs) const override {
    const Var change =
        tracer.emit(ops::Multiply{}, inner_(tracer, inputs[0]), tracer.weight(scale_));
    return {tracer.emit(ops::Add{}, inputs[0], change)};
  }

 private:
  nn::Parameter scale_;
  nn::Linear inner_{3, 3};
};

TEST(Nn, AUsersOwnModule) {
  const nn::Sequential model{Residual(true)};
  EXPECT_THAT(signature(model),
              ElementsAre("0.scale: f32[]", "0.inner.weight: f32[3, 3]", "0.inner.bias: f32[3]"));
  const Tensor x = random_tensor(DType::F32, {2, 3});
  const Tensor expected = linear(x, model, "0.inner.");
  for (int64_t i = 0; i < x.size(); ++i) {
    expected.set_float(i, x.float_at(i) + expected.float_at(i) / 2);
  }
  EXPECT_TRUE(all_close({run(model, x)}, {expected}));
  EXPECT_THAT(error_of([&] { run(Residual(false), x); }), HasSubstr("add_module"));
}

TEST(Nn, ErrorsNameTheLayer) {
  const nn::Sequential model{nn::ReLU(), nn::Sequential{nn::Linear(3, 4), nn::Linear(5, 2)}};
  EXPECT_THAT(error_of([&] { run(model, Tensor::zeros(DType::F32, {1, 3})); }),
              HasSubstr("layer \"1.1\": inner dimensions differ"));
  EXPECT_THAT(error_of([] { nn::Conv2d(3, 4, 1, {.groups = 2}).parameters(); }),
              HasSubstr("groups"));
}

}  // namespace
}  // namespace supple::testing

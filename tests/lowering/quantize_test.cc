// `CompileOptions::quantize` on models of `nn`, and the rounding of weights.

#include <gmock/gmock.h>

#include <cmath>

#include "frontends/nn/nn.h"
#include "ir/ops/layers.h"
#include "tests/lowering/compiled.h"
#include "transforms/simplify/weight_codes.h"

namespace supple::testing {
namespace {

double relative_rms_error(const Tensor& got, const Tensor& expected) {
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(got.float_at(i) - expected.float_at(i), 2);
    squares += std::pow(expected.float_at(i), 2);
  }
  return std::sqrt(errors / squares);
}

/// On each target, the first result is nearer to the float one than `most_error`, but not by far.
void expect_quantized(const Function& function, const SymbolValues& sizes,
                      const std::string& format, double most_error) {
  const Tensors inputs = random_inputs(function, sizes);
  const Tensor expected = interpret(function, inputs)[0];
  for (const std::string& target : runnable_targets()) {
    CompileOptions options = options_for(target);
    options.quantize = format;
    const double error =
        relative_rms_error(VM(compile(function, options)).run(inputs)[0], expected);
    EXPECT_LT(error, most_error) << target;
    EXPECT_GT(error, most_error / 10) << target;
    EXPECT_EQ(take_device_fault(), "");
  }
}

Function after_quantizing(const Function& function, const std::string& format) {
  return optimize(function,
                  {.quantize = format, .pipeline = Pipeline::standard().until("quantize-weights")});
}

TEST(QuantizeWeights, BothProductsOfAnLstm) {
  const Function lstm =
      nn::trace(nn::LSTM(32, 32), {{"x", {DType::F32, {symbol("t"), symbol("n"), 32}}}});
  EXPECT_EQ(count_ops(after_quantizing(lstm, "int8"), "quantize_rows"), 2);
  expect_quantized(lstm, {{"t", 5}, {"n", 3}}, "int8", 0.01);
  expect_quantized(lstm, {{"t", 5}, {"n", 3}}, "int4", 0.1);
}

TEST(QuantizeWeights, ConvolutionsButTheFirst) {
  const nn::Sequential layers{nn::Conv2d(3, 16, 3), nn::ReLU(),
                              nn::Conv2d(16, 32, 3, {.padding = 1})};
  const Function net = nn::trace(layers, {{"x", {DType::F32, {symbol("n"), 3, 7, symbol("w")}}}});
  EXPECT_EQ(count_ops(after_quantizing(net, "int8"), "dequantize"), 2);
  expect_quantized(net, {{"n", 2}, {"w", 9}}, "int8", 0.02);
}

TEST(QuantizeWeights, WeightsThatALambdaCaptures) {
  BlockBuilder b;
  const Var x = b.parameter("x", {DType::F32, {symbol("n"), 64}});
  const Var weights = b.constant(random_tensor(DType::F32, {64, 64}));
  const Var layer = b.lambda({x.type()}, {x.type()}, [&](const Var& /*self*/, const Vars& params) {
    return Vars{b.emit(ops::MatMul{}, params[0], weights)};
  });
  expect_quantized(b.finish(b.invoke(layer, b.invoke(layer, {x}))), {{"n", 3}}, "int8", 0.02);
}

TEST(QuantizeWeights, AnUnknownFormatIsRefused) {
  const Function layer = nn::trace(nn::Linear(64, 64), {{"x", {DType::F32, {1, 64}}}});
  EXPECT_EQ(error_of([&] { compile(layer, {.quantize = "int3"}); }),
            "can't quantize to \"int3\"; use int8 or int4");
}

TEST(WeightCodes, Int4BeatsTheScaleThatFitsThePeak) {
  const Tensor weights = random_tensor(DType::F32, {200, 32});
  const auto [codes, scales, zero_point] = round_to_int4({weights}, 32);
  const Tensor chosen = weights.clone();
  const Tensor plain = weights.clone();
  for (int64_t row = 0; row < 200; ++row) {
    const float scale = scales.values<float>()[row];
    EXPECT_EQ(bf16_to_float(float_to_bf16(scale)), scale);
    const double step = std::ranges::max(weights.values<float>().subspan(row * 32, 32), {},
                                         [](float each) { return std::abs(each); }) /
                        -8;
    for (int64_t i = row * 32; i < (row + 1) * 32; ++i) {
      ASSERT_LE(codes.integer_at(i), 15);
      chosen.set_float(i, (codes.float_at(i) - zero_point.float_at(0)) * scale);
      plain.set_float(i, std::min(std::round(weights.float_at(i) / step), 7.0) * step);
    }
  }
  EXPECT_LT(relative_rms_error(chosen, weights), 0.95 * relative_rms_error(plain, weights));
}

TEST(WeightCodes, RowsOfZerosAndOfExtremes) {
  const Tensor weights =
      Tensor::of<float>({3, 4}, {0, 0, 0, 0, 1e-44F, 0, -1e-44F, 0, 1e38F, -1e38F, 0, 0});
  EXPECT_THAT(round_to_int8({weights}).codes.values<int8_t>(),
              ::testing::ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 127, -127, 0, 0));
  EXPECT_THAT(round_to_int4({weights}, 4).codes.values<uint8_t>(),
              ::testing::ElementsAre(8, 8, 8, 8, 8, 8, 8, 8, 15, 1, 8, 8));
}

}  // namespace
}  // namespace supple::testing

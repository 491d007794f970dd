// Convolutions by minimal filtering, and the other ways in which padded windows are sped up.

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "ir/ops/core.h"
#include "ir/ops/layers.h"
#include "tests/lowering/compiled.h"
#include "transforms/analysis/costs.h"

namespace supple::testing {
namespace {

constexpr auto padded = "pad_before=[1, 1], pad_after=[1, 1]";

Function convolution(const std::string& image, const std::string& weights,
                     const std::string& attributes) {
  return model(fmt::format(R"(fn main(x: f32[{}], const_w: f32[{}]) {{
    c = conv(x, const_w, {})  y = relu(c)  return y }})",
                           image, weights, attributes));
}

/// The shape of the transformed weights, which is (factors..., depth, column), or nothing.
std::vector<int64_t> transformed_shape(const Function& function) {
  std::string before;
  std::vector<int64_t> shape;
  CompileOptions options;
  options.after_pass = [&](const std::string& pass, const Function& after, double) {
    const std::string text = to_text(after, {.most_elements = 0});
    if (pass == "winograd" && text != before) {
      for_each_binding(*after.body, [&](const Binding& binding) {
        if (binding.op.is<ops::Constant>() && binding.results[0].tensor().rank() >= 3)
          shape = static_shape(binding.results[0].tensor().shape).value();
      });
    }
    before = text;
  };
  compile(function, options);
  return shape;
}

::testing::AssertionResult runs_right_on_cpus(const Function& function, const Settings& settings) {
  for (const std::string& cpu : runnable_cpus()) {
    if (auto result = runs_right_on(cpu, function, settings); !result) return result;
  }
  return ::testing::AssertionSuccess();
}

/// Every remainder of a tile, and images that are smaller than one.
const Settings images{{{"n", 0}, {"h", 5}, {"w", 5}}, {{"n", 1}, {"h", 1}, {"w", 1}},
                      {{"n", 2}, {"h", 2}, {"w", 7}}, {{"n", 1}, {"h", 3}, {"w", 4}},
                      {{"n", 3}, {"h", 8}, {"w", 6}}, {{"n", 1}, {"h", 13}, {"w", 9}}};

TEST(Winograd, EverySizeOfImageAndAnyPadding) {
  for (const char* attributes : {padded, "pad_before=[3, 0], pad_after=[0, 3]"}) {
    const Function function = convolution("n, 36, h, w", "40, 36, 3, 3", attributes);
    EXPECT_THAT(transformed_shape(function), ::testing::ElementsAre(6, 6, 36, 40));
    EXPECT_TRUE(runs_right_on_cpus(function, images)) << attributes;
  }
}

TEST(Winograd, FiveTapsAndOneAxis) {
  const Function wide =
      convolution("n, 48, h, w", "48, 48, 5, 5", "pad_before=[2, 2], pad_after=[2, 2]");
  EXPECT_THAT(transformed_shape(wide), ::testing::ElementsAre(6, 6, 48, 48));
  EXPECT_TRUE(runs_right_on("", wide, images));

  const Function line = convolution("n, 128, w", "128, 128, 3", "pad_before=[1], pad_after=[1]");
  EXPECT_THAT(transformed_shape(line), ::testing::ElementsAre(6, 128, 128));
  EXPECT_TRUE(runs_right_on("", line, size_grid(line, {1, 2, 4, 7, 17})));
}

TEST(Winograd, SmallImagesTakeTheSmallerTransform) {
  const Function function = convolution("n, 256, 6, 6", "256, 256, 3, 3", padded);
  EXPECT_THAT(transformed_shape(function), ::testing::ElementsAre(4, 4, 256, 256));
  EXPECT_TRUE(runs_right_on("", function, {{{"n", 2}}}));
}

int64_t compiled_weight_bytes(const Function& function, const CompileOptions& options = {}) {
  const Executable executable = compile(function, options);
  int64_t bytes = 0;
  for (const Tensor& constant : executable.program().weights) bytes += constant.bytes();
  return bytes;
}

/// The operations of the kernels that run at these sizes.
int64_t operations_at(const Function& function, const SymbolValues& sizes) {
  std::optional<loops::Cost> cost;
  CompileOptions options;
  options.after_pass = [&](const std::string&, const Function& after, double) {
    cost = cost_of(after);
  };
  compile(function, options);
  return cost.value().operations.evaluate(sizes);
}

TEST(Winograd, FewRowsAndSpoiltTilesShareTheOriginalWeights) {
  constexpr int64_t channels = 128;
  const Function function = convolution("n, 128, h, w", "128, 128, 3, 3", padded);
  const auto products_at = [&](int64_t side) {
    return operations_at(function, {{"n", 1}, {"h", side}, {"w", side}}) /
           (2 * channels * channels);
  };
  EXPECT_EQ(products_at(1), 9);
  EXPECT_THAT(products_at(8),
              ::testing::AllOf(::testing::Ge(4 * 36), ::testing::Lt(8 * 8 * 9 / 2)));
  EXPECT_EQ(compiled_weight_bytes(function), ((36 + 9) * channels + 1) * channels * 4);
  EXPECT_TRUE(runs_right_on_cpus(function, images));
}

TEST(Winograd, FewRowsWithEachKindOfFilter) {
  const Function smaller = convolution("n, 256, 2, w", "256, 256, 3, 3", padded);
  const Function line = convolution("n, 320, w", "320, 320, 3", "pad_before=[1], pad_after=[1]");
  const Function wide =
      convolution("n, 128, w, w", "128, 128, 5, 5", "pad_before=[2, 2], pad_after=[2, 2]");
  EXPECT_THAT(transformed_shape(smaller), ::testing::ElementsAre(4, 4, 256, 256));
  for (const Function& function : {smaller, line, wide}) {
    EXPECT_GT(count_opcodes(compile(function), vm::Opcode::JumpIfZero), 0);
    EXPECT_TRUE(runs_right_on("", function,
                              {{{"n", 1}, {"w", 1}}, {{"n", 1}, {"w", 3}}, {{"n", 2}, {"w", 9}}}));
  }
}

TEST(Winograd, FewWeightsKeepTheDirectFormForSmallBatches) {
  const Function function =
      convolution("n, 128, 4", "128, 128, 3", "pad_before=[1], pad_after=[1]");
  EXPECT_THAT(schedules_at(function, {{"n", 1}}), ::testing::Not(::testing::HasSubstr("unrolled")));
  EXPECT_THAT(schedules_at(function, {{"n", 32}}), ::testing::HasSubstr("unrolled contraction"));
  EXPECT_TRUE(runs_right_on_cpus(function, size_grid(function, {0, 1, 32})));
}

TEST(Winograd, TilesThatWouldBeMostlyEmptyAreNotUsed) {
  const Function function = convolution("n, 128, h, w", "128, 128, 3, 3", padded);
  const auto products =
      operations_at(function, {{"n", 100}, {"h", 1}, {"w", 1}}) / (int64_t{2} * 128 * 128);
  EXPECT_THAT(products, ::testing::AllOf(::testing::Ge(100 * 9), ::testing::Lt(100 * 10)));
}

TEST(Winograd, APartOfAConcatenationIsWrittenInPlace) {
  const Function function = model(fmt::format(
      R"(fn main(x: f32[n, h, w, 128], const_a: f32[128, 128, 3, 3], const_b: f32[64, 128, 1, 1]) {{
    image = transpose(x, order=[0, 3, 1, 2])  a = conv(image, const_a, {})  b = conv(image, const_b)
    c = concat(a, b, axis=1)  y = transpose(c, order=[0, 2, 3, 1])  return y }})",
      padded));
  EXPECT_THAT(schedules_at(function, {{"n", 1}, {"h", 9}, {"w", 9}}),
              ::testing::AllOf(::testing::HasSubstr("unrolled"),
                               ::testing::Not(::testing::HasSubstr("pointwise"))));
}

TEST(Winograd, IsNotUsedWhereItDoesNotPay) {
  for (const Function& function : {convolution("n, 3, h, w", "16, 3, 3, 3", padded),
                                   convolution("n, 64, h, w", "64, 64, 3, 3", "strides=[2, 2]"),
                                   convolution("n, 64, h, w", "64, 64, 3, 3", "dilations=[2, 2]"),
                                   convolution("n, 64, 1, 1", "64, 64, 3, 3", padded)}) {
    EXPECT_THAT(transformed_shape(function), ::testing::IsEmpty());
  }
}

TEST(Winograd, TheEpilogueJoinsTheLastTransform) {
  const std::string text =
      fmt::format(R"(fn main(x: f32[n, 40, h, w], const_w: f32[40, 40, 3, 3]) {{
    c = conv(x, const_w, {})  sum = add(c, x)  y = relu(sum)  return y, c }})",
                  padded);
  EXPECT_THAT(transformed_shape(model(text)), ::testing::SizeIs(4));
  expect_right_at_every_level(text, {2, 5});
}

TEST(Winograd, BucketsShareTheTransformedWeights) {
  const Function function = convolution("n, 512, 7, 7", "512, 512, 3, 3", padded);
  CompileOptions bucketed;
  bucketed.buckets.sizes["n"] = {1, 8};
  EXPECT_GT(compiled_weight_bytes(function),
            compiled_weight_bytes(function, {.disabled_passes = {"winograd"}}));
  EXPECT_EQ(compiled_weight_bytes(function, bucketed), compiled_weight_bytes(function));
}

TEST(Winograd, SharedWeightsMaySlideAlongDifferentAxes) {
  const Function function =
      model(fmt::format(R"(fn main(x: f32[n, 64, h, w], const_w: f32[64, 64, 3, 3]) {{
    a = conv(x, const_w, {0})  b = conv(x, const_w, strides=[1, 2], {0})  return a, b }})",
                        padded));
  EXPECT_THAT(transformed_shape(function), ::testing::Not(::testing::IsEmpty()));
  EXPECT_TRUE(runs_right_on("", function, {{{"n", 1}, {"h", 7}, {"w", 6}}}));
}

TEST(Winograd, ACausalWindowTakesNothingFromLaterSteps) {
  const auto along_time = [](const char* padding) {
    return transformed_shape(convolution("n, 256, t", "256, 256, 3", padding));
  };
  EXPECT_THAT(along_time("pad_before=[1], pad_after=[1]"), ::testing::SizeIs(3));
  EXPECT_THAT(along_time("pad_before=[2], pad_after=[0]"), ::testing::IsEmpty());
}

TEST(Winograd, PaddingToABucketStaysOutOfTheResults) {
  const Function function = model(R"(fn main(x: f32[1, 256, t], const_w: f32[256, 256, 3]) {
    size = abs(x)  level = log(size)  y = conv(level, const_w)  return y })");
  CompileOptions options;
  options.buckets = {.sizes = {{"t", {64}}}, .pad = true};
  const Tensor x = Tensor::of<float>({1, 256, 9}, std::vector<float>(size_t{256} * 9, 2));
  const Tensor result = VM(compile(function, options)).run(x)[0];
  EXPECT_THAT(result.values<float>(), ::testing::Each(::testing::Not(::testing::IsNan())));
}

TEST(Winograd, ATransformIsNotCutIntoBands) {
  const Function function = model(fmt::format(
      R"(fn main(x: f32[n, h, w, 32], const_a: f32[32, 32, 3, 3], const_b: f32[8, 32, 1, 1]) {{
    image = transpose(x, order=[0, 3, 1, 2])  a = conv(image, const_a, {})  r = relu(a)
    b = conv(r, const_b)  y = transpose(b, order=[0, 2, 3, 1])  return y }})",
      padded));
  EXPECT_EQ(schedules(function), "reduction stencil unrolled contraction unrolled contraction");
}

/// Each result must be that of its own window. `magnitudes` has the same sums of absolute values,
/// which is the scale that they are rounded at.
::testing::AssertionResult is_right_at_own_scale(const Tensor& got, const Tensor& expected,
                                                 const Tensor& magnitudes) {
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = got.float_at(i);
    const double b = expected.float_at(i);
    const bool is_right = std::isfinite(b) ? std::abs(a - b) <= 1e-5 * magnitudes.float_at(i)
                                           : a == b || (std::isnan(a) && std::isnan(b));
    if (!is_right) return ::testing::AssertionFailure() << a << " for " << b << " at " << i;
  }
  return ::testing::AssertionSuccess();
}

/// Puts outliers, and stretches of another scale, into the input of a convolution by tiles.
void expect_windows_stay_apart(const std::string& image, const std::string& weights,
                               const std::string& attributes, const SymbolValues& sizes) {
  const std::string head = fmt::format("fn main(x: f32[{}], const_w: f32[{}])", image, weights);
  const Function function =
      model(fmt::format("{} {{ y = conv(x, const_w, {})  return y }}", head, attributes));
  const Function magnitudes = model(fmt::format(
      "{} {{ a = abs(x)  w = abs(const_w)  y = conv(a, w, {})  return y }}", head, attributes));
  ASSERT_THAT(schedules_at(function, sizes), ::testing::HasSubstr("contraction unrolled"));
  std::vector<VM> vms;
  for (const std::string& cpu : runnable_cpus()) vms.emplace_back(compile(function, {.cpu = cpu}));

  std::mt19937 generator;
  for (const double factor :
       {double{NAN}, -HUGE_VAL, 1e36, 1e20, 9999.0, 300.0, 30.0, 1e-30, 0.0}) {
    Tensor x = random_inputs(function, sizes)[0];
    const int64_t plane = x.size() / x.shape()[0] / x.shape()[1];
    const int64_t start = generator() % (plane / 2);
    for (int64_t i = 0; i < x.size(); ++i) {
      const bool is_in_stretch = i < x.size() / 2 && i % plane >= start + plane / 4;
      if (is_in_stretch || i == x.size() - 1 - start) x.set_float(i, x.float_at(i) * factor);
    }
    const Tensor expected = interpret(function, {x})[0];
    const Tensor scale = interpret(magnitudes, {x})[0];
    for (VM& vm : vms) EXPECT_TRUE(is_right_at_own_scale(vm.run(x)[0], expected, scale)) << factor;
  }
}

TEST(Winograd, AResultDependsOnlyOnItsWindowInAnImage) {
  expect_windows_stay_apart("n, 36, h, w", "41, 36, 3, 3", padded,
                            {{"n", 2}, {"h", 14}, {"w", 11}});
  expect_windows_stay_apart("n, 48, h, w", "48, 48, 5, 5", "", {{"n", 2}, {"h", 11}, {"w", 9}});
  expect_windows_stay_apart("n, 128, 6, 6", "128, 128, 3, 3", padded, {{"n", 2}});
}

TEST(Winograd, AResultDependsOnlyOnItsWindowAlongOneAxis) {
  expect_windows_stay_apart("n, 128, t", "128, 128, 3", "", {{"n", 2}, {"t", 45}});
  expect_windows_stay_apart("n, 128, t", "128, 128, 5", "", {{"n", 2}, {"t", 45}});
  expect_windows_stay_apart("n, 64, h, w", "128, 64, 2, 3", padded,
                            {{"n", 2}, {"h", 4}, {"w", 13}});
}

TEST(Winograd, SpoiltTilesHaveTheWholeEpilogue) {
  const Function function = model(fmt::format(
      R"(fn main(x: f32[n, 40, h, w], const_w: f32[40, 40, 3, 3], const_b: f32[40, 1, 1]) {{
    skip = tanh(x)  c = conv(x, const_w, {})  a = add(c, const_b)  s = add(a, skip)  y = relu(s)
    return y, c }})",
      padded));
  const Tensor x = random_tensor(DType::F32, {2, 40, 9, 10});
  for (int64_t i = 0; i < x.size(); i += 1001) x.set_float(i, NAN);
  CompileOptions options{.prove = true};
  options.on_proof = [](const ProofReport& report) {
    EXPECT_THAT(report.unknown, ::testing::IsEmpty());
  };
  EXPECT_TRUE(
      all_close(VM(compile(function, options)).run(fenced(x, true)), interpret(function, {x})));
}

Function convolution_with(const Tensor& weights) {
  BlockBuilder b;
  const Var x = b.parameter("x", f32({1, weights.shape()[1], symbol("h"), symbol("w")}));
  return b.finish({b.emit(ops::Conv{}, x, b.constant(weights))});
}

TEST(Winograd, AChannelInLargeUnitsHidesNoOutlier) {
  constexpr int64_t channels = 40;
  constexpr int64_t side = 12;
  constexpr double unit = 1e5;
  const Tensor weights = random_tensor(DType::F32, {channels, channels, 3, 3});
  for (int64_t i = 0; i < weights.size(); ++i) {
    if (i / 9 % channels == 0) weights.set_float(i, weights.float_at(i) / unit);
  }
  const Tensor x = random_tensor(DType::F32, {1, channels, side, side});
  for (int64_t i = 0; i < side * side; ++i) x.set_float(i, unit);
  x.set_float(side * side, -999999);  // in the first window alone
  const Function function = convolution_with(weights);
  ASSERT_THAT(transformed_shape(function), ::testing::SizeIs(4));
  const Tensor got = VM(compile(function)).run(x)[0];
  const Tensor expected = interpret(function, {x})[0];
  for (int64_t i = 0; i < got.size(); ++i)
    ASSERT_NEAR(got.float_at(i), expected.float_at(i), 1e-3 + 1e-5 * std::abs(expected.float_at(i)))
        << i;
}

TEST(Winograd, IsNotUsedWithAnInfiniteWeight) {
  const Tensor weights = random_tensor(DType::F32, {40, 40, 3, 3});
  weights.set_float(7, HUGE_VAL);
  EXPECT_THAT(transformed_shape(convolution_with(weights)), ::testing::IsEmpty());
}

TEST(PaddedRows, FewChannelsAreCopiedOnceAndManyAreReadInPlace) {
  const auto strided = fmt::format("strides=[2, 2], {}", padded);
  const Function stem = convolution("n, 3, h, w", "16, 3, 3, 3", strided);
  EXPECT_THAT(schedules(stem, {.disabled_passes = {"fuse-stages"}}),
              ::testing::StartsWith("pointwise contraction"));
  EXPECT_TRUE(runs_right_on_cpus(stem, images));

  const Function inner =
      model(fmt::format(R"(fn main(x: f32[n, h, w, 32], const_w: f32[16, 32, 3, 3]) {{
    image = transpose(x, order=[0, 3, 1, 2])  c = conv(image, const_w, {})
    y = transpose(c, order=[0, 2, 3, 1])  return y }})",
                        strided));
  EXPECT_EQ(schedules(inner), "contraction");
  EXPECT_TRUE(runs_right_on_cpus(inner, images));
}

}  // namespace
}  // namespace supple::testing

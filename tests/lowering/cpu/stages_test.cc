// Chains of kernels that run a tile at a time: attention, and thin layers of convolutions.

#include <gmock/gmock.h>

#include <cmath>

#include "frontends/nn/attention.h"
#include "lowering/pipeline.h"
#include "tests/lowering/compiled.h"
#include "transforms/proofs/prove.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// As exporters write it: both factors scaled, an additive mask, and zeros for rows of NaN.
constexpr auto attention = R"(
  fn main(q: f32[b, 2, s, 24], k: f32[b, 2, t, 24], v: f32[b, 2, t, 24], mask: f32[b, 1, s, t]) {
    scale = constant(value=f32[]{0.45})  zero = constant(value=f32[]{0})
    keys = transpose(k, order=[0, 1, 3, 2])
    left = multiply(q, scale)  right = multiply(keys, scale)
    scores = matmul(left, right)  masked = add(scores, mask)  weights = softmax(masked)
    is_number = equal(weights, weights)  safe = where(is_number, weights, zero)
    y = matmul(safe, v)
    return y })";

constexpr auto grouped_attention = R"(
  fn main(q: f32[b, 6, s, 16], k: f32[b, 2, 1, t, 16], v: f32[b, 2, 1, t, 16]) {
    k3 = expand(k, shape=[b, 2, 3, t, 16])  k6 = reshape(k3, shape=[b, 6, t, 16])
    v3 = expand(v, shape=[b, 2, 3, t, 16])  v6 = reshape(v3, shape=[b, 6, t, 16])
    keys = transpose(k6, order=[0, 1, 3, 2])
    scores = matmul(q, keys)  weights = softmax(scores)  y = matmul(weights, v6)
    return y })";

constexpr auto inverted_residual = R"(
  fn main(x: f32[n, h, w, 16], const_a: f32[96, 16, 1, 1], const_d: f32[96, 1, 3, 3],
          const_b: f32[24, 96, 1, 1]) {{
    image = transpose(x, order=[0, 3, 1, 2])
    a = conv(image, const_a)  wide = relu(a)
    d = conv(wide, const_d, groups=96, strides=[{0}, {0}], pad_before=[1, 1], pad_after=[1, 1])
    filtered = relu(d)  b = conv(filtered, const_b)
    y = transpose(b, order=[0, 2, 3, 1])
    return y }})";

const Settings lengths{{{"b", 0}, {"s", 3}, {"t", 3}},  {{"b", 1}, {"s", 0}, {"t", 2}},
                       {{"b", 2}, {"s", 3}, {"t", 0}},  {{"b", 1}, {"s", 1}, {"t", 1}},
                       {{"b", 2}, {"s", 1}, {"t", 77}}, {{"b", 1}, {"s", 4}, {"t", 65}},
                       {{"b", 3}, {"s", 5}, {"t", 17}}, {{"b", 1}, {"s", 67}, {"t", 130}}};

/// The bytes that a call takes besides its inputs.
int64_t temporary_bytes(const Function& function, const SymbolValues& sizes,
                        const std::string& cpu = "") {
  VM vm(compile(function, {.cpu = cpu}), {.threads = 1});
  vm.run(random_inputs(function, sizes));
  return vm.memory_usage().needed_bytes;
}

TEST(Attention, IsRightForOneRowForAFewAndForMany) {
  for (const char* text : {attention, grouped_attention}) {
    const Function function = model(text);
    EXPECT_THAT(schedules(function), ::testing::EndsWith("staged:"));
    EXPECT_TRUE(runs_right(function, lengths));
  }
}

TEST(Attention, NeverStoresTheScores) {
  constexpr int64_t length = 1024;
  constexpr int64_t one_head_of_scores = length * length * sizeof(float);
  for (const char* text : {attention, grouped_attention}) {
    auto bytes_at = [&](int64_t size, const std::string& cpu) {
      return temporary_bytes(model(text), {{"b", 1}, {"s", size}, {"t", size}}, cpu);
    };
    // Tiles grow with the registers and the cache, so only a named processor has a fixed bound.
    EXPECT_LT(bytes_at(length, runnable_cpus().back()), one_head_of_scores / 4);
    EXPECT_LE(bytes_at(4 * length, ""), 4 * bytes_at(length, ""));
  }
}

TEST(Attention, StoresNoScoresWithConstantKeysOrAnotherBatchInItsMask) {
  const Function constant = model(R"(
    fn main(q: f32[b, s, 16], const_k: f32[16, 512], const_v: f32[512, 16]) {
      scores = matmul(q, const_k)  weights = softmax(scores)  y = matmul(weights, const_v)
      return y })");
  EXPECT_TRUE(runs_right(constant, {{{"b", 2}, {"s", 3}}, {{"b", 2}, {"s", 555}}}));
  EXPECT_LT(temporary_bytes(constant, {{"b", 2}, {"s", 2048}}), 2048 * 512);

  const Function masked = model(R"(
    fn main(q: f32[b, s, 16], k: f32[b, 16, s], v: f32[b, s, 16], mask: f32[c, 1, s]) {
      scores = matmul(q, k)  sum = add(scores, mask)  weights = softmax(sum)  y = matmul(weights, v)
      return y })");
  EXPECT_TRUE(runs_right(masked, {{{"b", 3}, {"c", 3}, {"s", 30}},
                                  {{"b", 3}, {"c", 1}, {"s", 30}},
                                  {{"b", 1}, {"c", 3}, {"s", 30}}}));
  EXPECT_LT(temporary_bytes(masked, {{"b", 2}, {"c", 1}, {"s", 1024}}), 2 * 1024 * 1024);
}

TEST(Attention, ACausalLayerStoresNoMask) {
  struct Causal : nn::MultiheadAttention {
    using MultiheadAttention::MultiheadAttention;
    Vars forward(nn::Tracer& tracer, const Vars& x) const override {
      return {attend(tracer, x[0], x[0], x[0], {.is_causal = true})};
    }
  };
  constexpr int64_t length = 2048;
  const Function function = nn::trace(Causal(16, 2), {{"x", f32({symbol("s"), symbol("b"), 16})}});
  EXPECT_LT(temporary_bytes(function, {{"b", 1}, {"s", length}}), length * length / 2);
}

TEST(Attention, ALayerWithACacheStoresNeitherScoresNorRepeatedHeads) {
  const nn::GroupedQueryAttention layer(96, 6,
                                        {.num_kv_heads = 1, .rotary = nn::RotaryEmbedding(16)});
  const TensorType past = layer.cache_type(1, symbol("t"));
  const Function function =
      nn::trace(layer, {{"x", f32({1, symbol("s"), 96})}, {"keys", past}, {"values", past}});
  EXPECT_TRUE(
      runs_right(function, {{{"s", 1}, {"t", 0}}, {{"s", 1}, {"t", 9}}, {{"s", 30}, {"t", 5}}}));
  EXPECT_LT(temporary_bytes(function, {{"s", 1}, {"t", 4096}}), 6 * 4096 * 16 * sizeof(float));
  EXPECT_LT(temporary_bytes(function, {{"s", 2048}, {"t", 0}}), 2048 * 2048 * sizeof(float));
}

TEST(Attention, GroupedHeadsAreNotCopied) {
  constexpr int64_t past = 4096;
  constexpr int64_t keys_for_all_heads = 6 * past * 16 * sizeof(float);
  for (const int64_t queries : {1, 8}) {
    EXPECT_LT(temporary_bytes(model(grouped_attention), {{"b", 1}, {"s", queries}, {"t", past}}),
              keys_for_all_heads);
  }
}

TEST(Attention, RespectsMasksOfMinusInfinity) {
  const Function function = model(attention);
  VM vm(compile(function), {.threads = 2});
  for (const int64_t queries : {2, 40}) {
    constexpr int64_t keys = 37;
    Tensors inputs = random_inputs(function, {{"b", 1}, {"s", queries}, {"t", keys}});
    auto* mask = reinterpret_cast<float*>(inputs[3].data());
    // The first row sees nothing at all.
    for (int64_t i = 0; i < queries * keys; ++i) mask[i] = i % keys < i / keys ? 0 : -INFINITY;
    const Tensors results = vm.run(inputs);
    EXPECT_TRUE(all_close(results, interpret(function, inputs)));
    EXPECT_EQ(results[0].float_at(0), 0);
  }
}

TEST(Attention, WeightsThatAreAlsoAnOutputAreStored) {
  const std::string text = R"(fn main(q: f32[b, s, 8], k: f32[b, 8, t], v: f32[b, t, 8]) {
    scores = matmul(q, k)  weights = softmax(scores)  y = matmul(weights, v)  return y, weights })";
  EXPECT_THAT(schedules(model(text)), Not(HasSubstr("staged")));
  EXPECT_TRUE(runs_right(model(text), lengths));
}

TEST(Attention, ASoftmaxOverTheQueriesIsNotCutIntoBands) {
  const std::string text = R"(fn main(q: f32[b, s, 8], k: f32[b, 8, t], v: f32[b, t, 8]) {
    scores = matmul(q, k)  weights = softmax(scores, axis=1)  y = matmul(weights, v)  return y })";
  EXPECT_THAT(schedules(model(text)), Not(HasSubstr("staged")));
  EXPECT_TRUE(runs_right(model(text), lengths));
}

TEST(Stages, LayersThatFitTheCacheRunApart) {
  for (const int stride : {1, 2}) {
    const Function function = model(fmt::format(inverted_residual, stride));
    EXPECT_EQ(schedules_at(function, {{"n", 1}, {"h", 31}, {"w", 9}}),
              "contraction unrolled contraction");
    EXPECT_TRUE(runs_right(function, {{{"n", 0}, {"h", 4}, {"w", 4}},
                                      {{"n", 1}, {"h", 1}, {"w", 1}},
                                      {{"n", 2}, {"h", 8}, {"w", 3}},
                                      {{"n", 1}, {"h", 31}, {"w", 9}}}));
  }
}

TEST(Stages, ADepthwiseConvolutionJoinsItsNeighbours) {
  // More than any core's cache holds, and so more than the interpreter does in good time.
  constexpr int64_t pixels = 12000;
  for (const int stride : {1, 2}) {
    const Function function = model(fmt::format(inverted_residual, stride));
    EXPECT_THAT(schedules_at(function, {{"n", 1}, {"h", 120}, {"w", 100}}),
                ::testing::EndsWith("staged:"));
    VM apart(compile(function, {.disabled_passes = {"fuse-stages"}}));
    for (const std::string& cpu : runnable_cpus()) {
      VM vm(compile(function, {.cpu = cpu}), {.threads = 3});
      for (const auto& [h, w] : {std::pair{1, 1}, {8, 3}, {31, 9}, {120, 100}}) {
        const Tensor x = random_tensor(DType::F32, {pixels / (int64_t{h} * w), h, w, 16});
        for (const bool at_end : {false, true})
          EXPECT_TRUE(all_close(vm.run(fenced(x, at_end)), apart.run(x), 2e-5)) << cpu << h;
      }
    }
  }
}

TEST(Stages, ABranchOnTheCacheMayFixTheBatchAtOne) {
  const Function function = model(fmt::format(inverted_residual, 1));
  // Two of the least images overflow this processor's cache, and one does not.
  CompileOptions options{.cpu = "x86-64-v3"};
  options.ranges = {{"n", {1, 4}}, {"h", {30, 300}}, {"w", {30, 300}}};
  const Function optimized = optimize(function, options);
  verify(optimized);
  const Runner run = [&](const Tensors& inputs) { return interpret(optimized, inputs); };
  EXPECT_TRUE(agrees_with_interpreter(function, run, {{{"n", 1}, {"h", 30}, {"w", 31}}}));
}

TEST(Stages, EveryLevelPrintsParsesAndInterprets) {
  expect_right_at_every_level(attention, {2, 5});
  expect_right_at_every_level(fmt::format(inverted_residual, 2), {2, 5});
}

TEST(Stages, BandsAreInterpretedAlike) {
  const Function function = model(fmt::format(inverted_residual, 2));
  // This processor's cache is taken to be small enough for the interpreter to overflow it.
  CompileOptions options{.cpu = "x86-64-v3"};
  std::optional<Function> banded;
  options.after_pass = [&](const std::string& pass, const Function& after, double) {
    if (pass == "fuse-stages") banded = after;
  };
  optimize(function, options);
  ASSERT_THAT(to_text(banded.value()), HasSubstr("staged("));
  const Runner run = [&](const Tensors& inputs) { return interpret(banded.value(), inputs); };
  EXPECT_TRUE(agrees_with_interpreter(function, run, {{{"n", 1}, {"h", 41}, {"w", 35}}}));
}

TEST(Stages, AreProvedSafe) {
  for (const std::string& text : {std::string(attention), fmt::format(inverted_residual, 2)}) {
    EXPECT_THAT(prove(optimize(model(text))).unknown, ::testing::IsEmpty()) << text;
  }
}

}  // namespace
}  // namespace supple::testing

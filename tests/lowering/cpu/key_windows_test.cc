// Attention that skips the keys which its mask excludes.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

constexpr auto attention_with_a_shared_mask = R"(
  fn main(q: f32[b, 8, s, 32], k: f32[b, 8, t, 32], v: f32[b, 8, t, 32], mask: f32[b, 1, s, t]) {
    keys = transpose(k, order=[0, 1, 3, 2])
    scores = matmul(q, keys)  masked = add(scores, mask)  weights = softmax(masked)
    y = matmul(weights, v)
    return y })";

using Visible = std::function<bool(int64_t query, int64_t key)>;

Tensors inputs_with_mask(const Function& function, int64_t queries, int64_t keys, float low,
                         const Visible& is_visible) {
  Tensors inputs = random_inputs(function, {{"b", 1}, {"s", queries}, {"t", keys}});
  for (int64_t i = 0; i < queries * keys; ++i)
    inputs[3].set_float(i, is_visible(i / keys, i % keys) ? 0 : low);
  return inputs;
}

TEST(KeyWindows, AreRightForAnyMask) {
  const Function function = model(attention_with_a_shared_mask);
  VM windowed(compile(function), {.threads = 2});
  VM plain(compile(function, {.disabled_passes = {"fuse-stages"}}));
  const std::vector<Visible> masks{
      [](int64_t query, int64_t key) { return key <= query; },
      [](int64_t query, int64_t key) { return std::abs(key - query) < 9; },
      [](int64_t query, int64_t key) { return key >= 2 * query; },
      [](int64_t query, int64_t key) { return key % 70 == query % 3; },
      [](int64_t query, int64_t key) { return query != 5 && key > 100; },
      [](int64_t /*query*/, int64_t /*key*/) { return false; }};
  for (const auto& [queries, keys] : {std::pair(1, 150), {3, 1}, {290, 301}}) {
    for (const float low : {-INFINITY, std::numeric_limits<float>::lowest(), -1e9F, -10.0F}) {
      for (const Visible& mask : masks) {
        const Tensors inputs = inputs_with_mask(function, queries, keys, low, mask);
        EXPECT_TRUE(all_close(windowed.run(inputs), plain.run(inputs))) << queries << " " << low;
      }
    }
  }
}

TEST(KeyWindows, DistantValuesAreNotRead) {
  const Function function = model(attention_with_a_shared_mask);
  constexpr int64_t length = 1024;
  Tensors inputs = inputs_with_mask(function, length, length, -INFINITY,
                                    [](int64_t query, int64_t key) { return key <= query; });
  inputs[2].set_float((length - 1) * 32, NAN);
  const Tensor y = VM(compile(function)).run(inputs)[0];
  EXPECT_EQ(y.float_at(0), inputs[2].float_at(0));
  EXPECT_TRUE(std::isnan(y.float_at((length - 1) * 32)));
}

TEST(KeyWindows, EveryLevelKeepsThem) {
  expect_right_at_every_level(attention_with_a_shared_mask, {2});
}

}  // namespace
}  // namespace supple::testing

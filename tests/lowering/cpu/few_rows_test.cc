// Attention of a few queries over many keys, as in a step of decoding.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

struct Heads {
  int cached;
  int queries_each;
  int width;
  const char* dtype = "f32";
};

/// The cache has its length first, as a state does.
Function attention_over_a_cache(const Heads& heads) {
  return model(fmt::format(R"(
    fn main(q: {3}[b, {0}, {1}, s, {2}], k: {3}[t, b, {0}, 1, {2}], v: {3}[t, b, {0}, 1, {2}],
            mask: {3}[b, 1, 1, s, t]) {{
      keys = transpose(k, order=[1, 2, 3, 4, 0])  values = transpose(v, order=[1, 2, 3, 0, 4])
      scores = matmul(q, keys)  masked = add(scores, mask)  weights = softmax(masked)
      y = matmul(weights, values)
      return y }})",
                           heads.cached, heads.queries_each, heads.width, heads.dtype));
}

class FewRows : public ::testing::TestWithParam<Heads> {};

TEST_P(FewRows, AreRightAtAnyLength) {
  const Function function = attention_over_a_cache(GetParam());
  const Settings settings{{{"b", 1}, {"s", 1}, {"t", 1}},   {{"b", 1}, {"s", 1}, {"t", 389}},
                          {{"b", 2}, {"s", 2}, {"t", 128}}, {{"b", 1}, {"s", 4}, {"t", 129}},
                          {{"b", 1}, {"s", 5}, {"t", 30}},  {{"b", 1}, {"s", 1}, {"t", 0}}};
  const double tolerance = GetParam().dtype == std::string("f32") ? 2e-5 : 1e-3;
  for (const std::string& cpu : runnable_cpus())
    EXPECT_TRUE(runs_right_on(cpu, function, settings, tolerance));
}

INSTANTIATE_TEST_SUITE_P(Shapes, FewRows,
                         ::testing::Values(Heads{3, 3, 64}, Heads{4, 1, 32}, Heads{1, 7, 40},
                                           Heads{2, 2, 13}, Heads{2, 4, 32, "f16"}),
                         [](const auto& info) { return std::to_string(info.index); });

TEST(FewQueries, StreamTheCacheAndManyDoNot) {
  const Function function = attention_over_a_cache({3, 3, 64});
  const auto at = [&](int64_t queries) {
    return schedules_at(function, {{"b", 1}, {"s", queries}, {"t", 500}});
  };
  EXPECT_THAT(at(1), ::testing::ContainsRegex("stream.*stream"));
  EXPECT_THAT(at(64), ::testing::Not(::testing::HasSubstr("stream")));
}

}  // namespace
}  // namespace supple::testing

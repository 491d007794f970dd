// Moving a slice back through the operators that treat its positions independently.

#include <gmock/gmock.h>

#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/text.h"
#include "tests/harness/harness.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple::testing {
namespace {

using Types = std::vector<std::string>;

/// The type of each GEMM's result, once the pass has been checked.
Types products_after_hoisting(const std::string& body) {
  const Function function = parse_function(
      "fn main(x: f32[b, s, 4], w: f32[4, 4], gain: f32[4], rows: i64[b]) {" + body + "}");
  EXPECT_TRUE(preserves_results(function, hoist_slices));
  Types types;
  for_each_binding(*hoist_slices(function).body, [&](const Binding& binding) {
    if (binding.op.is<ops::MatMul>())
      types.push_back(fmt::format("{}", binding.results[0].tensor()));
  });
  return types;
}

TEST(HoistSlices, PassesProductsAndWorkWithinARow) {
  EXPECT_EQ(products_after_hoisting(R"(a = matmul(x, w)  c = add(a, gain)  d = softmax(c)
                                       e = matmul(d, w)  y = take(e, axis=1, index=0)  return y)"),
            (Types{"f32[b, 1, 4]", "f32[b, 1, 4]"}));
}

TEST(HoistSlices, PassesTheQueriesOfAttentionButNotItsKeys) {
  EXPECT_THAT(products_after_hoisting(R"(
    q = matmul(x, w)  r = relu(x)  k = matmul(r, w)  keys = transpose(k, order=[0, 2, 1])
    scores = matmul(q, keys)  p = softmax(scores)  mixed = matmul(p, x)
    y = take(mixed, axis=1, index=s - 1)  return y)"),
              ::testing::UnorderedElementsAre("f32[b, 1, 4]", "f32[b, s, 4]", "f32[b, 1, s]",
                                              "f32[b, 1, 4]"));
}

TEST(HoistSlices, FollowsPositionsThroughAMergedAxis) {
  EXPECT_EQ(products_after_hoisting(R"(
    flat = reshape(x, shape=[b * s, 4])  a = matmul(flat, w)  c = reshape(a, shape=[b, s, 4])
    y = slice(c, axis=1, start=0, count=s / 2, step=2)  return y)")
                .size(),
            1);
  EXPECT_EQ(products_after_hoisting(R"(
    flat = reshape(x, shape=[b * s, 4])  a = matmul(flat, w)  c = reshape(a, shape=[b, s, 4])
    y = take(c, axis=1, index=0)  return y)"),
            Types{"f32[b, 4]"});
}

TEST(HoistSlices, MovesAGatherOfFewerRows) {
  EXPECT_EQ(products_after_hoisting(R"(a = matmul(x, w)  first = take(rows, index=0)
                                       y = gather(a, first, axis=1)  return y)"),
            Types{"f32[b, 1, 4]"});
}

TEST(HoistSlices, StopsWherePositionsMixOrOthersAreRead) {
  for (const char* rest :
       {"c = softmax(a, axis=1)  y = take(c, axis=1, index=0)  return y",
        "c = scan(a, axis=1)  y = take(c, axis=1, index=s - 1)  return y",
        "y = take(a, axis=1, index=0)  return y, a",
        "y = take(a, axis=1, index=0)  z = take(a, axis=1, index=1) return y, z"})
    EXPECT_EQ(products_after_hoisting(std::string("a = matmul(x, w) ") + rest),
              Types{"f32[b, s, 4]"})
        << rest;
}

TEST(ReadPart, ClampsItsValueAndSurvivesTheTextForm) {
  const Function function = parse_function(R"(fn main(x: f32[n], count: i64[]) {
    $k = read_integer(count, part_of=n)  y = slice(x, axis=0, start=0, count=$k)  return y })");
  EXPECT_EQ(count_ops(function, "check"), 0);
  EXPECT_EQ(to_text(parse_function(to_text(function))), to_text(function));
  for (const auto& [count, size] : {std::pair<int64_t, int64_t>(-3, 0), {2, 2}, {9, 5}})
    EXPECT_EQ(
        interpret(function, {random_tensor(DType::F32, {5}), Tensor::scalar(count)})[0].size(),
        size);
}

}  // namespace
}  // namespace supple::testing

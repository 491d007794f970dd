#include "transforms/size_hints.h"

#include <gmock/gmock.h>

#include "ir/text.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;

Function scaled_sequences() {
  return parse_function("fn main(x: f32[b, s, 8]) { y = exp(x) return y }");
}

TEST(SizeHints, DefaultsTellABatchFromALength) {
  const SizeHints hints(scaled_sequences());
  EXPECT_EQ(hints.typical(symbol("b")), 1);
  EXPECT_EQ(hints.typical(symbol("s")), 224);
  EXPECT_EQ(hints.nominal(Shape{symbol("b"), symbol("s"), 8}), 128 * 128 * 8);
  EXPECT_TRUE(hints.has_batch(symbol("b") * 2));
  EXPECT_FALSE(hints.has_batch(symbol("s")));
  EXPECT_THAT(hints.spread("s"), ElementsAre(1, 4, 16, 64, 224, 640));
}

TEST(SizeHints, AConvolutionShowsWhichAxisIsTheBatch) {
  const SizeHints hints(parse_function(R"(fn main(x: f32[t, b, 8], w: f32[8, 8, 1]) {
    image = transpose(x, order=[1, 2, 0])  y = conv(image, w)  return y })"));
  EXPECT_EQ(hints.typical(symbol("b")), 1);
  EXPECT_EQ(hints.typical(symbol("t")), 224);
}

TEST(SizeHints, TheMedianCountsAndAnOutlierDoesNot) {
  const ExpectedSizes logged{{"s", {500, 9000, 3, 400, 600}}};
  const SizeHints hints(scaled_sequences(), logged);
  EXPECT_EQ(hints.typical(symbol("s")), 500);
  EXPECT_EQ(hints.large(symbol("s")), 500);
  EXPECT_EQ(hints.nominal(symbol("s")), 500);
  EXPECT_THAT(hints.spread("s"), ElementsAre(1, 4, 16, 64, 500, 9000));
}

TEST(SizeHints, ASmallExampleOrAWideRangeLeavesLargeSizesAlone) {
  const ExpectedSizes example{{"b", {1}}, {"s", {3}}};
  const Ranges wide{{"s", Interval{1, 1'000'000}}};
  const SizeHints hints(scaled_sequences(), example, wide);
  EXPECT_EQ(hints.typical(symbol("s")), 3);
  EXPECT_EQ(hints.large(symbol("s")), 224);
  EXPECT_EQ(hints.nominal(symbol("s") * symbol("b")), 128 * 128);
}

TEST(SizeHints, RangesBoundEveryGuess) {
  const ExpectedSizes expected{{"s", {500}}};
  const Ranges ranges{{"b", Interval{200, std::nullopt}}, {"s", Interval{2, 20}}};
  const SizeHints hints(scaled_sequences(), expected, ranges);
  EXPECT_EQ(hints.typical(symbol("b")), 200);
  EXPECT_EQ(hints.nominal(symbol("b")), 200);
  EXPECT_EQ(hints.large(symbol("s")), 20);
  EXPECT_EQ(hints.largest(symbol("s")), 20);
  EXPECT_THAT(hints.spread("s"), ElementsAre(2, 8, 20, 20, 20, 20));
}

TEST(SizeHints, BucketsYieldToExpectedSizes) {
  Buckets buckets;
  buckets.sizes["b"] = {4, 8, 16};
  buckets.sizes["s"] = {32};
  const ExpectedSizes expected{{"s", {300}}};
  const SizeHints hints(scaled_sequences(), expected, Ranges(), buckets);
  EXPECT_EQ(hints.typical(symbol("b")), 8);
  EXPECT_EQ(hints.large(symbol("b")), 1);
  EXPECT_EQ(hints.typical(symbol("s")), 300);
}

TEST(SizeHints, FollowRenamedSymbols) {
  const ExpectedSizes expected{{"s", {300}}};
  const SizeHints hints = SizeHints(scaled_sequences(), expected)
                              .renamed({symbol("b"), symbol("s")}, {symbol("s"), symbol("p")});
  EXPECT_EQ(hints.typical(symbol("s")), 1);
  EXPECT_EQ(hints.typical(symbol("p")), 300);
}

}  // namespace
}  // namespace supple::testing

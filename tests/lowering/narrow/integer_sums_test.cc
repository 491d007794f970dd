// Integer sums are exact, also for the operands that saturate `vpmaddubsw`.

#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// Small weights as [K, N], with a pair of 127 or -128 at each of some rows and columns.
Tensor with_unsafe_pairs(int64_t k, int64_t n,
                         const std::vector<std::pair<int64_t, int64_t>>& places) {
  Tensor weights = random_codes(DType::I8, {k, n}, -20, 20);
  int64_t extreme = INT8_MAX;
  for (const auto& [row, column] : places) {
    weights.set_integer(row * n + column, extreme);
    weights.set_integer((row + 1) * n + column, extreme);
    extreme = ~extreme;
  }
  return weights;
}

/// Rows of small bytes, except that one is all 255.
Tensor one_risky_row(int64_t m, int64_t k, int64_t risky) {
  Tensor rows = random_codes(DType::U8, {m, k}, 0, 40, risky);
  std::ranges::fill(rows.values<uint8_t>().subspan(risky * k, k), UINT8_MAX);
  return rows;
}

TEST(IntegerSums, RowsThatSaturateAreRepairedAtEveryHeight) {
  // The last pairs lie in a part of a vector along K, and in a part of a panel.
  const Function function = integer_model(
      "u8[m, 142]", {{"w", with_unsafe_pairs(142, 53, {{0, 0}, {66, 30}, {140, 52}, {138, 9}})}});
  EXPECT_TRUE(tests_its_rows(function));
  Tensors inputs;
  for (const int64_t m : {0, 1, 2, 3, 4, 5, 7, 101}) {
    inputs.push_back(all_codes(DType::U8, {m, 142}, 255));
    inputs.push_back(random_bytes(DType::U8, {m, 142}, m));
  }
  for (const int64_t risky : {0, 1, 2, 3, 47, 100})
    inputs.push_back(one_risky_row(101, 142, risky));
  EXPECT_TRUE(is_right_for(function, inputs));
}

TEST(IntegerSums, EveryPairOfBytesIsExactNearTheBound) {
  const Tensor weights = random_codes(DType::I8, {32, 16}, -1, 1);
  const std::vector<std::array<int, 2>> pairs{{127, 127}, {-128, -128}, {127, 2},    {-1, -128},
                                              {64, 65},   {-65, -65},   {127, -128}, {64, 64}};
  for (size_t i = 0; i < pairs.size(); ++i) {
    for (const int side : {0, 1}) weights.set_integer((2 * i + side) * 16 + i, pairs[i][side]);
  }
  // Each row has one pair of bytes, which it repeats.
  const Tensor rows = Tensor::uninitialized(DType::U8, {1 << 14, 32});
  for (int64_t i = 0; i < rows.size(); ++i)
    rows.set_integer(i, 128 + (i % 2 == 0 ? i / 32 % 128 : i / 32 / 128));
  const Function function = integer_model("u8[16384, 32]", {{"w", weights}});
  EXPECT_TRUE(tests_its_rows(function));
  EXPECT_TRUE(is_right_for(function, {rows}));
}

TEST(IntegerSums, OtherWidthsOfVectorAreRepairedToo) {
  const Function function =
      integer_model("i8[7, 140]", {{"w", with_unsafe_pairs(140, 70, {{0, 0}, {138, 69}, {64, 33}})},
                                   {"xz", all_codes(DType::I8, {}, -120)},
                                   {"wz", random_codes(DType::I8, {70}, -2, 2)}});
  const Tensors inputs{all_codes(DType::I8, {7, 140}, 127), random_bytes(DType::I8, {7, 140})};
  for (const char* cpu : {"x86-64", "x86-64-v2", "x86-64-v4"})
    EXPECT_TRUE(is_right_for(function, inputs, {.cpu = cpu}));
}

TEST(IntegerSums, PaddedConvolutionsAreRepaired) {
  // With a zero point of 0 the kernel guards its loads, and with another it reads a padded copy.
  for (const int64_t zero : {0, 9}) {
    const Function function = integer_model(
        "u8[2, 36, 5, 6]",
        {{"w", random_outliers({20, 36, 3, 3}, 12)}, {"xz", all_codes(DType::U8, {}, zero)}},
        "conv(a, b, strides=[1, 2], pad_before=[1, 2], pad_after=[1, 0])");
    EXPECT_TRUE(tests_its_rows(function));
    Tensors images{all_codes(DType::U8, {2, 36, 5, 6}, 255),
                   random_bytes(DType::U8, {2, 36, 5, 6})};
    // In each of these, the screen passes every pixel but one.
    for (int64_t pixel = 0; pixel < 30; ++pixel) {
      const Tensor& image = images.emplace_back(random_codes(DType::U8, {2, 36, 5, 6}, 0, 40));
      for (const int64_t channel : {34, 35})
        image.set_integer((36 + channel) * 30 + pixel, UINT8_MAX);
    }
    EXPECT_TRUE(is_right_for(function, images));
  }
}

TEST(IntegerSums, EachPassAlongALongDepthIsRepaired) {
  const Function function = integer_model(
      "u8[7, 6000]",
      {{"w", with_unsafe_pairs(6000, 24, {{2, 0}, {2998, 5}, {3000, 6}, {5998, 23}})}});
  EXPECT_TRUE(tests_its_rows(function));
  EXPECT_THAT(to_text(optimize(function, avx2), {.most_elements = 4}), HasSubstr("pass"));
  EXPECT_TRUE(
      is_right_for(function, {all_codes(DType::U8, {7, 6000}, 255), one_risky_row(7, 6000, 5)}));
}

TEST(IntegerSums, EachGateOfACellIsRepaired) {
  // Only the second and the third gate have pairs that could saturate.
  const Function function = model_with(
      {{"w", with_unsafe_pairs(64, 90, {{0, 30}, {62, 89}, {10, 59}})}}, "x: u8[5, 64]", R"(
        a = cast(x, to=i32)  b = cast(w, to=i32)  gates = matmul(a, b)
        i = slice(gates, axis=1, count=30)  f = slice(gates, axis=1, start=30, count=30)
        o = slice(gates, axis=1, start=60, count=30)
        both = xor(i, f)  y = subtract(both, o)  return y)");
  EXPECT_TRUE(tests_its_rows(function));
  // The first kernel screens the rows.
  EXPECT_EQ(schedules(optimize(function, avx2)), "reduction contraction");
  EXPECT_TRUE(
      is_right_for(function, {all_codes(DType::U8, {5, 64}, 255), one_risky_row(5, 64, 4)}));
}

TEST(IntegerSums, GatesOfAnyWidthStayTiled) {
  for (const int64_t n : {8, 16, 64, 100}) {
    const Function function = model_with(
        {{"w", with_unsafe_pairs(256, 2 * n, {{0, 1}, {254, 2 * n - 1}})}}, "x: u8[5, 256]",
        fmt::format(R"(
          a = cast(x, to=i32)  b = cast(w, to=i32)  gates = matmul(a, b)
          i = slice(gates, axis=1, count={0})  f = slice(gates, axis=1, start={0}, count={0})
          y = xor(i, f)  return y)",
                    n));
    EXPECT_TRUE(tests_its_rows(function));
    EXPECT_EQ(schedules(optimize(function, avx2)), "contraction") << n;
    EXPECT_TRUE(is_right_for(function, {all_codes(DType::U8, {5, 256}, 255)}));
  }
}

TEST(IntegerSums, EachMatrixOfABatchHasItsOwnBounds) {
  const Tensor weights = with_unsafe_pairs(3 * 64, 24, {{64, 0}, {190, 23}}).reshaped({3, 64, 24});
  const Function function = integer_model("u8[3, 5, 64]", {{"w", weights}});
  EXPECT_TRUE(tests_its_rows(function));
  EXPECT_TRUE(is_right_for(function, {all_codes(DType::U8, {3, 5, 64}, 255)}));
}

TEST(IntegerSums, SafeWeightsNeedNoTest) {
  // These take all 8 bits, but neighbours differ in sign, or add up to at most 128.
  const Tensor weights = Tensor::uninitialized(DType::I8, {64, 16});
  const std::array<std::array<int, 2>, 4> pairs{{{127, -128}, {127, 1}, {-128, 0}, {-64, -64}}};
  for (int64_t i = 0; i < weights.size(); ++i) weights.set_integer(i, pairs[i % 4][i / 16 % 2]);
  const Function function = integer_model("u8[3, 64]", {{"w", weights}});
  EXPECT_THAT(narrowed_text(function), HasSubstr("pairs_u8_i8"));
  EXPECT_FALSE(tests_its_rows(function));
  EXPECT_TRUE(is_right_for(function, {all_codes(DType::U8, {3, 64}, 255)}));
}

TEST(IntegerSums, WeightsThatAreUnknownOrMostlyUnsafeAreWidened) {
  const Function unsafe = integer_model("u8[3, 64]", {{"w", random_bytes(DType::I8, {64, 16})}});
  const Function unknown = parse_function(R"(fn main(x: u8[3, k], w: i8[k, 20]) {
    a = cast(x, to=i32)  b = cast(w, to=i32)  y = matmul(a, b)  return y })");
  EXPECT_THAT(narrowed_text(unsafe), Not(HasSubstr("pairs_u8_i8")));
  EXPECT_TRUE(is_right_for(unsafe, {all_codes(DType::U8, {3, 64}, 255)}));
  EXPECT_THAT(narrowed_text(unknown), Not(HasSubstr("pairs_u8_i8")));
  const Runner run = runner_for(unknown, avx2);
  for (const int64_t k : {0, 1, 2, 3, 37}) {
    const Tensors inputs{all_codes(DType::U8, {3, k}, 255),
                         random_codes(DType::I8, {k, 20}, -128, -120)};
    EXPECT_TRUE(all_close(run(inputs), interpret(unknown, inputs))) << k;
  }
}

TEST(IntegerSums, RunsIn16BitsEndBeforeTheyOverflow) {
  struct Case {
    DType rows;
    int64_t byte;
    int64_t least_weight;
    int64_t weight;
  };
  // 8 steps of -128 * 15 * 2 fit, as do 4 of 255 * 16 * 2. One more would divide K too.
  for (const auto& [rows, byte, least, weight] :
       {Case{DType::I8, -128, 0, 15}, Case{DType::U8, 255, 0, 16}, Case{DType::U8, 255, 1, -16}}) {
    const Tensor weights = all_codes(DType::I8, {1440, 16}, weight);
    weights.set_integer(0, least);
    const Tensor x = all_codes(rows, {2, 1440}, byte);
    const Function function = integer_model(x.to_string(), {{"w", weights}});
    EXPECT_THAT(narrowed_text(function), HasSubstr("add_pairs")) << weight;
    EXPECT_TRUE(is_right_for(function, {x}));
  }
}

TEST(IntegerSums, DepthsThatAreNoWholeWordAreFilled) {
  for (const int64_t k : {1, 2, 3, 5, 33}) {
    const Tensor x = random_bytes(DType::U8, {2, k});
    const Function function = integer_model(x.to_string(), {{"w", random_outliers({k, 9}, 30)},
                                                            {"xz", random_bytes(DType::U8, {2, 1})},
                                                            {"wz", random_bytes(DType::I8, {9})}});
    EXPECT_TRUE(is_right_for(function, {x}));
  }
}

TEST(IntegerSums, RowsNeedNotBeAligned) {
  const Function function = integer_model("u8[3, 64]", {{"w", random_outliers({64, 16}, 20)}});
  const Tensor bytes = random_bytes(DType::U8, {3 * 64 + 1});
  const Tensor x(DType::U8, {3, 64}, bytes.data() + 1);
  EXPECT_TRUE(all_close(VM(compile(function)).run({x}), interpret(function, {x})));
}

TEST(IntegerSums, WrapAsI32Does) {
  constexpr int64_t k = 40'000;
  const Tensor weights = random_codes(DType::U8, {k, 8}, 250, 255);
  const Tensor x = all_codes(DType::U8, {2, k}, 255);
  const Function function = integer_model(x.to_string(), {{"w", weights}});
  EXPECT_LT(interpret(function, {x})[0].integer_at(0), 0);
  EXPECT_TRUE(is_right_for(function, {x}));

  // A sum of floats must not.
  const Function reals = model_with({{"w", weights}}, "x: " + x.to_string(),
                                    "a = cast(x)  b = cast(w)  y = matmul(a, b)  return y");
  EXPECT_TRUE(is_right_for(reals, {x}, avx2, 1e-3));
}

}  // namespace
}  // namespace supple::testing

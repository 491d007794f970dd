// Weights that use all 8 bits meet rows of bytes, and the marked words of those rows are exact too.

#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// `x` holds the codes as floats, so that they are computed. The zero point is `zero`.
Function product_of_computed_codes(const std::string& x, const Tensor& weights, int64_t zero,
                                   const std::string& rest = "y = matmul(a, b)") {
  return model_with({{"w", weights}, {"zero", Tensor::scalar(static_cast<int32_t>(zero))}},
                    "x: " + x, R"(
    codes = cast(x, to=u8)  wide = cast(codes, to=i32)  a = subtract(wide, zero)
    b = cast(w, to=i32) )" + rest + " return y");
}

bool marks_its_rows(const Function& function, const CompileOptions& options = avx2) {
  return to_text(optimize(function, options), {.most_elements = 4}).find("count_ones") !=
         std::string::npos;
}

Tensor as_floats(const Tensor& codes) {
  const Tensor floats = Tensor::uninitialized(DType::F32, codes.shape());
  for (int64_t i = 0; i < codes.size(); ++i) floats.set_float(i, codes.integer_at(i));
  return floats;
}

TEST(MarkedRows, AreExactWithNoMarksWithSomeAndWithAll) {
  // The last word of marks, and the last panel, are not full.
  const Function function =
      product_of_computed_codes("f32[m, 300]", random_bytes(DType::I8, {300, 261}), 100);
  EXPECT_TRUE(marks_its_rows(function));
  Tensors inputs;
  for (const int64_t m : {0, 1, 2, 5, 7, 83})
    inputs.push_back(as_floats(random_bytes(DType::U8, {m, 300}, m)));
  for (const auto& [low, high] :
       {std::pair(70, 130), std::pair(28, 172), std::pair(0, 0), std::pair(255, 255)})
    inputs.push_back(as_floats(random_codes(DType::U8, {6, 300}, low, high)));
  EXPECT_TRUE(is_right_for(function, inputs));
}

TEST(MarkedRows, EveryPairOfCodesIsExactWithTheLargestWeights) {
  const Tensor weights = random_bytes(DType::U8, {512, 256});
  for (int64_t k = 0; k < 512; ++k) {
    weights.set_integer(k * 256, UINT8_MAX);
    weights.set_integer(k * 256 + 1, k % 2 * UINT8_MAX);
  }
  // One word in 16 has a pair of codes, so that they are too few for exact terms throughout.
  constexpr int64_t rows = 8192;
  for (const int64_t zero : {40, 215}) {
    const Tensor x = as_floats(all_codes(DType::U8, {rows, 512}, zero));
    for (int64_t pair = 0; pair < 1 << 16; ++pair) {
      const int64_t first = 64 * pair + 4 * (pair % 13) + (zero == 40 ? 0 : 2);
      x.set_float(first, pair % 256);
      x.set_float(first + 1, static_cast<double>(pair >> 8));
    }
    const Function function = product_of_computed_codes("f32[m, 512]", weights, zero);
    EXPECT_TRUE(marks_its_rows(function));
    const Tensor y = runner_for(function, avx2)({x})[0];
    for (int64_t row = 0; row < rows; ++row) {
      std::array<int64_t, 2> sums{};
      for (int64_t k = 0; k < 512; ++k) {
        const int64_t code = static_cast<int64_t>(x.float_at(row * 512 + k)) - zero;
        sums[0] += code * UINT8_MAX;
        sums[1] += code * (k % 2) * UINT8_MAX;
      }
      ASSERT_EQ(y.integer_at(row * 256), sums[0]) << row;
      ASSERT_EQ(y.integer_at(row * 256 + 1), sums[1]) << row;
    }
  }
}

TEST(MarkedRows, EachGateAndEachPassIsRepaired) {
  const Function function =
      product_of_computed_codes("f32[3, 4400]", random_bytes(DType::I8, {4400, 260}), 128, R"(
        gates = matmul(a, b)  i = slice(gates, axis=1, count=130)
        f = slice(gates, axis=1, start=130, count=130)  y = xor(i, f))");
  EXPECT_TRUE(marks_its_rows(function));
  EXPECT_TRUE(is_right_for(function, {as_floats(random_codes(DType::U8, {3, 4400}, 56, 200)),
                                      as_floats(random_bytes(DType::U8, {3, 4400}))}));
}

TEST(MarkedRows, OtherWidthsOfVectorAreExactToo) {
  const Function function =
      product_of_computed_codes("f32[2, 3, 132]", random_bytes(DType::I8, {132, 256}), 128);
  for (const char* cpu : {"x86-64-v2", "x86-64-v4"}) {
    EXPECT_TRUE(marks_its_rows(function, {.cpu = cpu}));
    EXPECT_TRUE(is_right_for(function,
                             {as_floats(random_codes(DType::U8, {2, 3, 132}, 56, 200)),
                              as_floats(random_bytes(DType::U8, {2, 3, 132}))},
                             {.cpu = cpu}));
  }
}

TEST(MarkedRows, ProductsThatTurnOutTooNarrowAreWidened) {
  const Function function =
      product_of_computed_codes("f32[5, 160]", random_bytes(DType::I8, {160, 256}), 128,
                                "all = matmul(a, b)  y = slice(all, axis=1, start=16, count=32)");
  EXPECT_FALSE(marks_its_rows(function));
  EXPECT_THAT(narrowed_text(function), HasSubstr("widen_pair"));
  EXPECT_TRUE(is_right_for(function, {as_floats(random_bytes(DType::U8, {5, 160}))}));
}

TEST(MarkedRows, CodesThatMayBeMostlyLargeAreNotMarked) {
  const Tensor weights = random_bytes(DType::I8, {160, 256});
  const Function from_outside =
      integer_model("u8[5, 160]", {{"w", weights}, {"xz", all_codes(DType::U8, {}, 128)}});
  const Function one_sided = product_of_computed_codes("f32[5, 160]", weights, 0);
  for (const Function& function : {from_outside, one_sided})
    EXPECT_THAT(narrowed_text(function), Not(HasSubstr("pairs_u8_i8")));
}

}  // namespace
}  // namespace supple::testing

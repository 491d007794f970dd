// Constants are stored in fewer bits where that is exact, and no result changes.

#include <bit>
#include <cmath>

#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

int64_t stored_bytes(const Function& function, const CompileOptions& options = avx2) {
  const Executable executable = compile(function, options);
  int64_t bytes = 0;
  for (const Tensor& weights : executable.program().weights) bytes += weights.bytes();
  return bytes;
}

/// The same, without making code.
int64_t constant_bytes(const Function& function, const CompileOptions& options = avx2) {
  int64_t bytes = 0;
  const Function lowered = narrowed(function, options);
  for_each_binding(*lowered.body, [&](const Binding& binding) {
    if (const auto* constant = binding.op.as<ops::Constant>()) bytes += constant->value.bytes();
  });
  return bytes;
}

/// Whether the results have the same bits with the pass as without it.
::testing::AssertionResult is_lossless(const Function& function, const Tensors& values,
                                       CompileOptions options = avx2) {
  const Runner narrow = runner_for(function, options);
  options.disabled_passes = {"narrow-weights"};
  const Runner wide = runner_for(function, options);
  for (const Tensor& value : values) {
    if (!std::ranges::equal(narrow({value}), wide({value}), &Tensor::identical))
      return ::testing::AssertionFailure() << "the results differ for " << value.to_string();
  }
  return ::testing::AssertionSuccess();
}

Function times_weights(const Tensor& weights, const std::string& rows = "n") {
  return model_with({{"w", weights}}, fmt::format("x: f32[{}, {}]", rows, weights.shape()[0]),
                    "y = matmul(x, w)  return y");
}

Function lookup_in(const Tensor& table) {
  return model_with({{"table", table}}, "ids: i64[n]", "y = gather(table, ids)  return y");
}

Tensor all_ids(int64_t count) {
  Tensor ids = Tensor::uninitialized(DType::I64, {count});
  for (int64_t i = 0; i < count; ++i) ids.set_integer(i, count - 1 - i);
  return ids;
}

TEST(NarrowWeights, CodesStayBytesHoweverTheyAreDecodedAndRead) {
  for (const char* body : {
           "h = cast(q, to=f16)  r = cast(h, to=f32)  w = multiply(r, s)  y = matmul(x, w)",
           "r = cast(q, to=f32)  w = divide(r, s)  y = matmul(x, w)",
           "r = cast(q, to=f32)  p = multiply(r, s)  w = add(p, s)  y = matmul(x, w)",
           "w = dequantize(q, s, z)  t = slice(w, axis=0, start=0, count=n)  y = add(x, t)",
       }) {
    const Function function = model_with({{"q", random_bytes(DType::I8, {96, 96})},
                                          {"s", random_scales({96}, 0.5)},
                                          {"z", Tensor::scalar<int8_t>(3)}},
                                         "x: f32[n, 96]", fmt::format("{}  return y", body));
    EXPECT_LT(constant_bytes(function), 96 * 96 * 1.15) << body;
  }
}

TEST(NarrowWeights, TheCodesOfADepthwiseConvolutionStayBytes) {
  const Function function = model_with({{"q", random_bytes(DType::I8, {500, 1, 3, 3})},
                                        {"s", random_scales({500, 1, 1, 1}, 0.01)},
                                        {"z", Tensor::scalar<int8_t>(3)}},
                                       "x: f32[1, 500, h, 6]", R"(
    w = dequantize(q, s, z)  y = conv(x, w, groups=500, pad_before=[1, 1], pad_after=[1, 1])
    return y)");
  EXPECT_EQ(constant_bytes(function), 500 * (9 + sizeof(float)));
  EXPECT_TRUE(is_right_for(function, {random_tensor(DType::F32, {1, 500, 5, 6})}));
}

TEST(NarrowWeights, AProductWithHalvedWeightsHasTheSameBits) {
  const Function function = times_weights(random_halves(DType::F16, {129, 48}, 1));
  EXPECT_EQ(constant_bytes(function), 129 * 48 * 2);
  Tensors inputs;
  for (const int64_t n : {0, 1, 2, 3, 7, 101})
    inputs.push_back(random_tensor(DType::F32, {n, 129}));
  EXPECT_TRUE(is_lossless(function, inputs));
}

TEST(NarrowWeights, F16StaysWideWhereWideningIsSlow) {
  for (const auto& [half, bytes] : {std::pair{DType::BF16, 2}, {DType::F16, 4}}) {
    const Function function = times_weights(random_halves(half, {128, 48}, 1));
    EXPECT_EQ(constant_bytes(function, {.cpu = "x86-64"}), 128 * 48 * bytes);
  }
}

TEST(NarrowWeights, OneElementDecides) {
  struct Case {
    DType half;
    uint32_t bits;
    bool is_exact;
  };
  for (const auto& [half, bits, is_exact] : {
           Case{DType::BF16, 0x80000000, true},  // -0
           Case{DType::BF16, 0x00010000, true},  // subnormal
           Case{DType::BF16, 0xffc10000, true},  // NaN with a payload
           Case{DType::BF16, 0x7f810000, true},  // signaling NaN
           Case{DType::BF16, 0x7fc00001, false}, Case{DType::BF16, 0x3f800001, false},
           Case{DType::F16, 0x33800000, true},   // the least subnormal
           Case{DType::F16, 0xb87fc000, true},   // the largest
           Case{DType::F16, 0x477fe000, true},   // 65504
           Case{DType::F16, 0xff800000, true},   // -infinity
           Case{DType::F16, 0x33000000, false},  // half the least subnormal
           Case{DType::F16, 0x387fe000, false},  // between two subnormals
           Case{DType::F16, 0x47800000, false},  // 65536
           Case{DType::F16, 0x7f802000, false},  // signaling NaN, which the conversion would quiet
       }) {
    SCOPED_TRACE(fmt::format("{:#x} in {}", bits, name_of(half)));
    const Tensor table = random_halves(half, {64, 64}, 0x1p-3);
    if (half == DType::BF16) table.set_float(0, 0x1p20);
    table.values<float>().back() = std::bit_cast<float>(bits);
    const Function function = lookup_in(table);
    EXPECT_EQ(constant_bytes(function), table.size() * (is_exact ? 2 : 4));
    if (!is_exact) continue;
    const Tensor last = runner_for(function, avx2)({Tensor::of<int64_t>({1}, {63})})[0];
    EXPECT_EQ(std::bit_cast<uint32_t>(last.values<float>().back()), bits);
  }
}

TEST(NarrowWeights, CodesShareTheirBytes) {
  struct Case {
    DType dtype;
    int64_t low;
    int64_t high;
    int64_t lines;
  };
  for (const auto& [dtype, low, high, lines] :
       {Case{DType::U8, 0, 15, 66}, Case{DType::I8, -8, 7, 66}, Case{DType::U8, 240, 255, 66},
        Case{DType::I8, -128, -125, 33}, Case{DType::U8, 0, 3, 33}, Case{DType::I8, -8, 8, 131}}) {
    SCOPED_TRACE(fmt::format("{} to {}", low, high));
    const Function function = lookup_in(random_codes(dtype, {131, 37}, low, high));
    EXPECT_EQ(constant_bytes(function), lines * 37);
    EXPECT_TRUE(is_right_for(function, {all_ids(131)}));
  }
}

TEST(NarrowWeights, BlocksOfFewBitsStaySmallInAProduct) {
  for (const int64_t bits : {2, 4}) {
    for (const bool quantizes_rows : {false, true}) {
      SCOPED_TRACE(fmt::format("{} bits, quantized rows: {}", bits, quantizes_rows));
      // The last block is short.
      const int64_t top = (1 << bits) - 1;
      const Function function = model_with({{"w", random_codes(DType::U8, {250, 48}, 0, top)},
                                            {"scale", random_scales({8, 48}, 0.1)},
                                            {"zero", random_codes(DType::U8, {8, 48}, 0, top, 1)},
                                            {"none", Tensor::scalar<int8_t>(0)}},
                                           "x: f32[7, 250]",
                                           fmt::format(R"(
            codes, scales = quantize_rows(x, block=32)
            a = dequantize(codes, scales, none, block=32)
            b = dequantize(w, scale, zero, axis=0, block=32)  y = matmul({}, b)  return y)",
                                                       quantizes_rows ? "a" : "x"));
      EXPECT_LE(constant_bytes(function), 256 * 48 * bits / 8 + 8 * 48 * 5 + 1);
      EXPECT_TRUE(is_right_for(function, {random_tensor(DType::F32, {7, 250})}));
    }
  }
}

TEST(NarrowWeights, ConstantsThatLeaveTheirComputesKeepTheirType) {
  const Constants constants{{"w", random_halves(DType::BF16, {64, 64}, 0.1)},
                            {"q", random_codes(DType::U8, {64, 64}, 0, 3)}};
  for (const char* body : {
           "y = add(x, w)  wide = cast(q)  z = add(x, wide)  return y, w, z, q",
           "y = loop i in n (h = w) { next = add(h, w)  yield next }  return y",
           "y = if n >= 2 { yield w } else { z = add(w, w)  yield z }  sum = add(y, x)  return sum",
           "y = loop i in n () { row = take(q, index=i)  yield row }  return y",
       }) {
    const Function function = model_with(constants, "x: f32[n, 1, 64]", body);
    EXPECT_TRUE(is_right_for(
        function, {random_tensor(DType::F32, {1, 1, 64}), random_tensor(DType::F32, {3, 1, 64})}))
        << body;
  }
}

TEST(NarrowWeights, BucketsShareThem) {
  CompileOptions options = avx2;
  options.buckets.sizes = {{"n", {1, 8}}};
  options.ranges = {{"n", {0, 8}}};
  EXPECT_EQ(stored_bytes(times_weights(random_halves(DType::BF16, {96, 48}, 1)), options),
            96 * 48 * 2);
  const Function nibbles =
      integer_model("i8[n, 256]", {{"w", random_codes(DType::U8, {256, 96}, 0, 15)}});
  EXPECT_EQ(stored_bytes(nibbles, options), 256 * 96 / 2);
}

}  // namespace
}  // namespace supple::testing

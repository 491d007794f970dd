// However a model arranges its codes, scales and zero points, the answer is the interpreter's.

#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

struct Spelling {
  const char* name;
  const char* input;
  /// It leaves the result in `y`.
  const char* body;

  friend std::ostream& operator<<(std::ostream& out, const Spelling& each) {
    return out << each.name;
  }
};

Constants spelling_constants() {
  return {{"bytes", random_outliers({64, 80}, 40)},
          {"nibbles", random_codes(DType::U8, {256, 80}, 0, 15)},
          {"filter", random_outliers({32, 32, 3, 3}, 40)},
          {"scale", Tensor::scalar(0.02F)},
          {"scales", random_scales({80}, 0.01)},
          {"block_scales", random_scales({8, 80}, 0.1)},
          {"block_zeros", random_codes(DType::U8, {8, 80}, 0, 15, 1)},
          {"none", Tensor::scalar<int8_t>(0)},
          {"three", Tensor::scalar<uint8_t>(3)},
          {"far", Tensor::scalar<int32_t>(-70'000)},
          {"zero", Tensor::scalar(0.F)}};
}

/// What a body may use, if it needs it.
constexpr const char* spelling_prelude = R"(
  w = dequantize(bytes, scales, none)
  blocks = dequantize(nibbles, block_scales, block_zeros, axis=0, block=32)
  kernels = dequantize(filter, scale, none) )";

constexpr Spelling spellings[] = {
    {"ThroughHalves", "f32[5, 64]",
     "h = cast(bytes, to=f16)  r = cast(h, to=f32)  v = multiply(r, scales)  y = matmul(x, v)"},
    {"WithAnOffset", "f32[7, 64]",
     "r = cast(bytes, to=f32)  s = multiply(r, scales)  v = add(s, scales)  y = matmul(x, v)"},
    {"CodesWithAnOffset", "u8[7, 64]",
     "a = dequantize(x, scale, three)  moved = add(a, scale)  y = matmul(moved, w)"},
    {"Divided", "u8[7, 64]",
     "a = dequantize(x, scale, three)  r = cast(bytes, to=f32)  v = divide(r, scales) "
     "y = matmul(a, v)"},
    {"CentredInIntegers", "u8[5, 64]",
     "wide = cast(x, to=i32)  z = cast(three, to=i32)  centred = subtract(wide, z) "
     "steps = cast(centred, to=f32)  a = multiply(steps, scale)  y = matmul(a, w)"},
    {"WeightsOnTheLeft", "u8[80, 5]", "a = dequantize(x, scale, three)  y = matmul(w, a)"},
    {"CodedBlocksOnTheLeft", "u8[256, 5]",
     "a = dequantize(x, scale, three)  t = transpose(blocks, order=[1, 0])  y = matmul(t, a)"},
    {"ScalesAlongTheDepth", "u8[5, 80]",
     "a = dequantize(x, scale, three)  t = transpose(w, order=[1, 0])  y = matmul(a, t)"},
    {"BlocksAcrossTheColumns", "u8[5, 80]",
     "a = dequantize(x, scale, three)  t = transpose(blocks, order=[1, 0])  y = matmul(a, t)"},
    {"AZeroPointThatIsNoCode", "u8[1, 32, 4, 5]",
     "a = dequantize(x, scale, far)  y = conv(a, kernels, pad_before=[1, 1], pad_after=[1, 1])"},
    {"AZeroPointOfWeightsThatIsNoCode", "u8[5, 64]",
     "a = dequantize(x, scale, three)  b = dequantize(bytes, scale, far)  y = matmul(a, b)"},
    {"ZeroPointsThatAreFractions", "u8[5, 64]", R"(
       a = dequantize(x, scale, three)  c = cast(bytes)  b = subtract(c, scales)
       y = matmul(a, b))"},
    {"PaddedRows", "u8[5, 64]", R"(
       a = dequantize(x, scale, three)  p = pad(a, zero, before=[1, 0], after=[2, 0])
       y = matmul(p, w))"},
    {"PaddedRowsWithTheirOwnScales", "f32[5, 64]", R"(
       c, s = quantize_rows(x)  a = dequantize(c, s, none)
       p = pad(a, zero, before=[1, 0], after=[2, 0])  y = matmul(p, w))"},
    {"APaddedDepth", "u8[5, 59]", R"(
       a = dequantize(x, scale, three)  p = pad(a, zero, before=[0, 2], after=[0, 3])
       y = matmul(p, w))"},
    {"APaddedDepthInBlocks", "u8[5, 251]", R"(
       a = dequantize(x, scale, three)  p = pad(a, zero, before=[0, 2], after=[0, 3])
       y = matmul(p, blocks))"},
    {"PaddedWeights", "u8[5, 66]", R"(
       a = dequantize(x, scale, three)  p = pad(w, zero, before=[2, 1], after=[0, 0])
       y = matmul(a, p))"},
    {"EveryOtherWeightOfABlock", "u8[5, 128]", R"(
       a = dequantize(x, scale, three)  b = slice(blocks, start=1, count=128, step=2)
       y = matmul(a, b))"},
    {"BlocksBackwards", "u8[5, 256]", R"(
       a = dequantize(x, scale, three)  b = slice(blocks, start=255, count=256, step=-1)
       y = matmul(a, b))"},
    {"ThePartOfABlock", "u8[5, 70]",
     "a = dequantize(x, scale, three)  b = slice(blocks, start=32, count=70)  y = matmul(a, b)"},
    {"AnIntegerDepthThatVaries", "u8[5, n]",
     "a = cast(x, to=i32)  c = cast(bytes, to=i32)  b = slice(c, count=n)  y = matmul(a, b)"},
    {"NoDepth", "u8[5, 0]",
     "a = dequantize(x, scale, three)  b = slice(w, count=0)  y = matmul(a, b)"},
    {"BatchesOfBlocks", "u8[2, 5, 128]",
     "a = dequantize(x, scale, three)  b = reshape(blocks, shape=[2, 128, 80])  y = matmul(a, b)"},
    {"OneMatrixAtATime", "u8[5, 64]", R"(
       a = dequantize(x, scale, three)  all = reshape(blocks, shape=[4, 64, 80])
       y = loop i in 4 () { b = take(all, index=i)  p = matmul(a, b) yield p })"},
    {"ZeroPointsForEachBlockOfARow", "u8[8, 256]", R"(
       s = slice(block_scales, axis=1, count=4)  z = slice(x, axis=1, count=4)
       a = dequantize(x, s, z, block=64)  y = matmul(a, blocks))"},
    {"ScalesThatAreData", "f32[8, 256]", R"(
       s = slice(x, axis=1, count=80)  c, d = quantize_rows(x)  a = dequantize(c, d, none)
       b = dequantize(nibbles, s, block_zeros, axis=0, block=32)  y = matmul(a, b))"},
    {"Doubles", "u8[5, 256]", R"(
       s = cast(scale, to=f64)  t = cast(block_scales, to=f64)  a = dequantize(x, s, three)
       b = dequantize(nibbles, t, block_zeros, axis=0, block=32)  y = matmul(a, b))"},
    {"HalfScales", "f16[9, 256]", R"(
       t = cast(block_scales, to=f16)
       b = dequantize(nibbles, t, block_zeros, axis=0, block=32)  p = matmul(x, b)  y = cast(p))"},
    {"IntegerScalesOfBlocks", "u8[5, 256]", R"(
       a = cast(x, to=i32)  c = cast(nibbles, to=i32)  r = reshape(c, shape=[8, 32, 80])
       z = cast(block_zeros, to=i32)  s = reshape(z, shape=[8, 1, 80])  m = multiply(r, s)
       b = reshape(m, shape=[256, 80])  y = matmul(a, b))"},
    {"ATableThatIsAlsoAMatrix", "i64[5]",
     "rows = gather(blocks, x)  t = transpose(blocks, order=[1, 0])  y = matmul(rows, t)"},
    {"ColumnsOfATable", "i64[5]", "y = gather(nibbles, x, axis=1)"},
    {"RowsAtAnOddOffset", "u8[5, 68]",
     "a = dequantize(x, scale, three)  t = slice(a, axis=1, start=1, count=64)  y = matmul(t, w)"},
    {"AMask", "f32[5, 64]",
     "z = less(x, zero)  m = cast(z, to=u8)  f = cast(m)  a = multiply(x, f)  y = matmul(a, w)"},
    {"DecodedConvolution", "f32[1, 32, 16, 16]",
     "y = conv(x, kernels, pad_before=[1, 1], pad_after=[1, 1])"},
    {"HalvedConvolution", "f32[1, 32, 16, 16]",
     "c = cast(filter)  k = add(c, c)  y = conv(x, k, pad_before=[1, 1], pad_after=[1, 1])"},
    {"Groups", "u8[1, 64, 4, 5]", R"(
       a = dequantize(x, scale, three)
       y = conv(a, kernels, groups=2, pad_before=[1, 1], pad_after=[1, 1]))"},
    {"ChainOfThinLayers", "u8[1, 32, 64, 64]", R"(
       a = cast(x, to=i32)  f = cast(filter, to=i32)  s = slice(f, axis=2, count=1)
       k = slice(s, axis=3, count=1)  p = conv(a, k)  q = cast(p, to=u8)  b = cast(q, to=i32)
       r = conv(b, f, pad_before=[1, 1], pad_after=[1, 1])  t = cast(r, to=u8)
       c = cast(t, to=i32)  y = conv(c, k))"},
};

class EachSpelling : public ::testing::TestWithParam<Spelling> {};

TEST_P(EachSpelling, IsRight) {
  const auto& [name, input, body] = GetParam();
  const Function function = model_with(spelling_constants(), fmt::format("x: {}", input),
                                       fmt::format("{} {} return y", spelling_prelude, body));
  Tensors inputs;
  for (const SymbolValues& sizes : size_grid(function, {0, 1, 9})) {
    const Tensor x = random_inputs(function, sizes)[0];
    inputs.push_back(size_of(x.dtype()) == 1 ? random_bytes(x.dtype(), x.shape()) : x);
  }
  EXPECT_TRUE(is_right_for(function, inputs));
}

INSTANTIATE_TEST_SUITE_P(Codes, EachSpelling, ::testing::ValuesIn(spellings),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace supple::testing

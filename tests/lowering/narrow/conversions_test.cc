// Casts to narrow types and the operators that quantize, at the values where they are hard.

#include <bit>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

/// With and without instructions that round and that convert f16.
constexpr std::array converting_cpus{"x86-64", "x86-64-v3", "neoverse-n1"};

Tensor vector_of(const std::vector<float>& values) {
  return Tensor::of<float>({std::ssize(values)}, values);
}

/// Each value with its two neighbours, and their negatives.
void add_around(std::vector<float>& values, float value) {
  for (const float each : {std::nextafter(value, 0.F), value, std::nextafter(value, INFINITY)})
    values.insert(values.end(), {each, -each});
}

::testing::AssertionResult has_same_bits(const Tensor& got, const Tensor& expected) {
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = got.float_at(i);
    const double b = expected.float_at(i);
    if (std::isnan(b) ? !std::isnan(a) : std::bit_cast<uint64_t>(a) != std::bit_cast<uint64_t>(b))
      return ::testing::AssertionFailure() << a << " at position " << i << ", not " << b;
  }
  return ::testing::AssertionSuccess();
}

TEST(Conversions, CastsToSmallIntegersSaturate) {
  std::vector<float> values{NAN, -NAN};
  for (const float edge : {0.F, FLT_MIN, 32767.F, 32768.F, 65535.F, 0x1p22F, 0x1p23F, 0x1p31F,
                           0x1p32F, FLT_MAX, 32766.5F, 32767.5F, 32768.5F, 65534.5F, 65535.5F})
    add_around(values, edge);
  for (int halves = 1; halves < 800; ++halves) add_around(values, static_cast<float>(halves) / 2);

  // An odd zero point changes which way a tie would go, if it were added before the rounding.
  std::string body = "r = round(x)  wide = cast(x, to=f64)";
  std::vector<std::string> reals{"x", "r", "wide"};
  for (const char* zero : {"1", "128", "-127", "0.5", "40001"}) {
    reals.push_back(fmt::format("r{}", reals.size()));
    body +=
        fmt::format(" z{0} = constant(value=f32[]{{{1}}})  {0} = add(r, z{0})", reals.back(), zero);
  }
  std::string results;
  for (const std::string& real : reals) {
    for (const char* type : {"u8", "i8", "u16", "i16"}) {
      body += fmt::format(" {0}_{1} = cast({0}, to={1})", real, type);
      results += fmt::format("{}{}_{}", results.empty() ? "" : ", ", real, type);
    }
  }
  const Tensor x = vector_of(values);
  const Function function = model_with({}, "x: " + x.to_string(), body + " return " + results);
  for (const char* cpu : converting_cpus) EXPECT_TRUE(is_right_for(function, {x}, {.cpu = cpu}));
}

TEST(Conversions, EveryF16WidensAndRoundsAsInTheInterpreter) {
  const Tensor halves = Tensor::uninitialized(DType::F16, {1 << 16});
  std::iota(reinterpret_cast<uint16_t*>(halves.data()),
            reinterpret_cast<uint16_t*>(halves.data() + halves.bytes()), 0);
  // Every f16, and every tie between two of them.
  std::vector<float> values{NAN, INFINITY, -INFINITY, FLT_MAX, FLT_TRUE_MIN};
  for (int64_t i = 0; std::isfinite(halves.float_at(i)); ++i) {
    const double next = std::min(halves.float_at(i + 1), 65536.0);
    add_around(values, static_cast<float>(halves.float_at(i)));
    add_around(values, static_cast<float>((halves.float_at(i) + next) / 2));
  }
  const Function function = parse_function(R"(fn main(h: f16[n], x: f32[m]) {
    wide = cast(h)  rounded = cast(x, to=f16)
    square = multiply(x, x)  narrow = cast(square, to=f16)  again = cast(narrow)
    return wide, rounded, again })");
  const Tensors inputs{halves, vector_of(values)};
  const Tensors expected = interpret(function, inputs);
  for (const char* cpu : converting_cpus) {
    const Tensors got = runner_for(function, {.cpu = cpu})(inputs);
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(has_same_bits(got[i], expected[i])) << cpu << ", result " << i;
  }
}

/// Rows of 40, in the last of which one element is `odd`.
Tensor rows_with(float odd) {
  Tensor rows = random_tensor(DType::F32, {3, 40});
  std::ranges::fill(rows.values<float>().first(40), 0);
  rows.set_float(3 * 40 - 2, odd);
  return rows;
}

TEST(Conversions, QuantizingTakesAnyFloat) {
  const Function function = parse_function(R"(fn main(x: f32[n, 40]) {
    a, b = quantize_rows(x)  c, d = quantize_rows(x, block=32)  e, f, g = quantize_tensor(x)
    return a, b, c, d, e, f, g })");
  Tensors inputs{Tensor::zeros(DType::F32, {0, 40}), Tensor::zeros(DType::F32, {2, 40})};
  for (const float odd : {NAN, INFINITY, -INFINITY, FLT_MAX, -127.F})
    inputs.push_back(rows_with(odd));
  for (const char* cpu : {"x86-64", "x86-64-v3"})
    EXPECT_TRUE(is_right_for(function, inputs, {.cpu = cpu}, 0));
}

TEST(Conversions, TheFirstOfAShortRowMayBeItsLargest) {
  // The loop over so few is unrolled, which leaves `max(0, abs(x))` for LLVM to simplify.
  const Function function = parse_function(R"(fn main(x: f32[n, 3]) {
    codes, scales = quantize_rows(x)
    zero = constant(value=f32[]{0})  size = abs(x)  same = maximum(zero, size)
    return codes, scales, same })");
  const Tensor x = Tensor::of<float>({2, 3}, {-4, 1, 3, NAN, -1, 0});
  for (const std::string& target : runnable_targets())
    EXPECT_TRUE(is_right_for(function, {x}, options_for(target), 0)) << target;
}

TEST(Conversions, ANanOrAnInfinitySpoilsOnlyItsOwnRowOfAProduct) {
  const Function function = model_with({{"w", random_codes(DType::I8, {40, 16}, -63, 63)},
                                        {"zero", Tensor::scalar<int8_t>(0)},
                                        {"scale", random_scales({16}, 0.01)}},
                                       "x: f32[3, 40]", R"(
        codes, scales = quantize_rows(x)  a = dequantize(codes, scales, zero)
        b = dequantize(w, scale, zero)  y = matmul(a, b)  return y)");
  EXPECT_TRUE(is_right_for(function, {rows_with(NAN), rows_with(INFINITY), rows_with(-INFINITY)}));
}

TEST(Conversions, RequantizingInAnEpilogueKeepsTiesAndNans) {
  // All scales are powers of two, so each sum is exact and many are ties.
  const Tensor bias = Tensor::zeros(DType::F32, {16});
  for (const int64_t i : {0, 1, 2}) bias.set_float(i, std::array{NAN, INFINITY, -INFINITY}[i]);
  for (const auto& [type, zero] : {std::pair{"u8", 3}, {"i8", -5}}) {
    const Function function = model_with({{"w", random_codes(DType::I8, {32, 16}, -4, 4)},
                                          {"bias", bias},
                                          {"step", Tensor::scalar(4.F)},
                                          {"zero", Tensor::scalar<float>(zero)}},
                                         "x: i8[9, 32]",
                                         fmt::format(R"(
          a = cast(x)  b = cast(w)  p = matmul(a, b)  real = add(p, bias)
          steps = divide(real, step)  whole = round(steps)  shifted = add(whole, zero)
          codes = cast(shifted, to={})  back = cast(codes)  y = subtract(back, zero)  return y)",
                                                     type));
    EXPECT_THAT(narrowed_text(function),
                ::testing::Not(::testing::HasSubstr(fmt::format("cast({}, round", type))));
    EXPECT_TRUE(is_right_for(function, {random_codes(DType::I8, {9, 32}, -40, 40)}, avx2, 0));
  }
}

}  // namespace
}  // namespace supple::testing

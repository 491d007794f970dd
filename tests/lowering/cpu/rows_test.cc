// Ranges and codes are made in the kernel that makes their rows.

#include "lowering/passes.h"
#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;

/// The reduction keeps `fuse` from inlining these rows. They are exact, so no rounding can tip.
constexpr auto centred_rows =
    "top = reduce_max(x, axes=[-1], keep_axes=true)  h = subtract(x, top)";

Function after_rows(const std::string& x, const std::string& rest) {
  return parse_function(fmt::format("fn main(x: {}) {{ {} {} }}", x, centred_rows, rest));
}

TEST(FuseRows, RowsTheirScalesAndTheirCodesAreOneKernel) {
  for (const char* block : {"0", "32", "40"}) {
    for (const char* results : {"codes, scales", "scales, h, codes"}) {
      const Function function = after_rows(
          "f32[b, s, 96]",
          fmt::format("codes, scales = quantize_rows(h, block={}) return {}", block, results));
      EXPECT_EQ(schedules(function), "staged:");
      EXPECT_TRUE(runs_right(function, size_grid(function, {0, 1, 3})));
    }
  }
}

TEST(FuseRows, TheRangeOfATensorBeginsWithItsRows) {
  const Function function = after_rows(
      "f32[b, s, n]", "codes, scale, zero = quantize_tensor(h) return codes, scale, zero");
  EXPECT_THAT(schedules(function), ::testing::StartsWith("staged:"));
  EXPECT_TRUE(runs_right(function, size_grid(function, {0, 1, 37})));
}

TEST(FuseRows, RowsThatAreNeededSoonerOrAcrossRowsStayApart) {
  for (const char* rest : {"total = reduce_sum(h, axes=[0], keep_axes=true)  g = maximum(h, total)",
                           "turned = transpose(h, order=[1, 0])  g = maximum(h, turned)"}) {
    const Function function =
        after_rows("f32[96, 96]",
                   fmt::format("{} codes, scales = quantize_rows(g) return codes, scales", rest));
    EXPECT_THAT(schedules(function), ::testing::StartsWith("reduction"));
    EXPECT_TRUE(runs_right(function, {{}}));
  }
}

TEST(FuseRows, ADiagonalOfAStoredTensorIsRight) {
  const Function function = parse_function(R"(fn main(x: f32[b, 70, 70]) {
    h = softmax(x)
    codes = compute(h, shape=[b, 70, 80], values=[cast(u8, select(less(f32(0), in0[_i0, _i1, _i1]), f32(3), f32(0)))])
    return codes, h })");
  EXPECT_TRUE(runs_right(function, size_grid(function, {0, 2})));
}

TEST(FuseRows, TransposedRowsKeepTheirVectors) {
  const Function function = parse_function(R"(fn main(x: f32[128, n]) {
    h = transpose(x, order=[1, 0])  codes, scales = quantize_rows(h)  return codes, scales })");
  EXPECT_THAT(schedules(function), "streamed transposed");
}

Function quantized_product(const std::string& x) {
  return model_with({{"w", random_codes(DType::I8, {16, 512}, -8, 8)}}, "x: " + x, R"(
    a = cast(x)  b = cast(w)  p = matmul(a, b)
    codes, scales = quantize_rows(p, block=32)  return codes, scales)");
}

TEST(FuseRows, AProductOfManyRowsIsNeverStored) {
  const Function function = quantized_product("i8[b, s, 16]");
  const Settings sizes{{{"b", 0}, {"s", 50}},
                       {{"b", 2}, {"s", 5}},
                       {{"b", 40}, {"s", 47}},
                       {{"b", 21}, {"s", 49}},
                       {{"b", 1}, {"s", 1027}}};
  EXPECT_TRUE(runs_right(function, sizes));
  EXPECT_THAT(schedules_at(function, sizes[1]), ::testing::EndsWith("contraction staged:"));
  EXPECT_THAT(schedules_at(function, sizes[4]), ::testing::Not(HasSubstr("contraction")));
  VM vm(compile(function), {.threads = 1});
  vm.run(random_inputs(function, {{"b", 4}, {"s", 1024}}));
  EXPECT_LT(vm.memory_usage().needed_bytes, 4 * 1024 * 512 * sizeof(float) / 2);
}

TEST(FuseRows, BandsThatDivideTheRowsAreRightToo) {
  const Function function = quantized_product("i8[11, 96, 16]");
  EXPECT_THAT(schedules(function), ::testing::Not(HasSubstr("contraction")));
  EXPECT_TRUE(runs_right(function, {{}}));
}

TEST(FuseRows, IsProvedAndRightAtEveryLevel) {
  CompileOptions options{.verify_each = true};
  options.after_pass = [](const std::string& pass, const Function& after, double) {
    EXPECT_EQ(to_text(parse_function(to_text(after))), to_text(after)) << pass;
    if (pass == "plan-memory") {
      EXPECT_THAT(prove(after).unknown, ::testing::IsEmpty());
    }
  };
  compile(quantized_product("i8[b, s, 16]"), options);
  compile(after_rows("f32[b, 70]", "codes, scales = quantize_rows(h) return codes, scales, h"),
          options);
}

TEST(FuseRows, AStoredStageThatTilesWouldShareIsRefused) {
  const auto stages = [](const char* second, const char* stored) {
    return parse_function(fmt::format(R"(fn main(x: f32[4, 4]) {{
      y, h = staged(x, ranks=[2, 2], sizes=[4, 4, 4, 4], tile=[1, 0], stored=[{}],
                    values=[negate(in0[_i0, _i1]), {}])
      return y, h }})",
                                      stored, second));
  };
  const auto schedule = [](const Function& function) {
    return schedule_kernels(function, target_for({}), {});
  };
  const Function mirrored = stages("in1[_i0, 3 - _i1]", "0");
  const Tensors x{random_tensor(DType::F32, {4, 4})};
  EXPECT_TRUE(all_close(interpret(schedule(mirrored), x), interpret(mirrored, x)));
  EXPECT_THAT([&] { schedule(stages("in1[_i1, _i0]", "0")); },
              ::testing::ThrowsMessage<Error>(HasSubstr("just its own part")));
  EXPECT_THAT([&] { stages("in1[_i0, _i1]", "1"); },
              ::testing::ThrowsMessage<Error>(HasSubstr("before the last")));
}

}  // namespace
}  // namespace supple::testing

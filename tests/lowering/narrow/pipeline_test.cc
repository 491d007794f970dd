// Narrow kernels under the compiler's own checks, without each pass, and with each tuned setting.

#include "lowering/kernels/kernel_key.h"
#include "lowering/passes.h"
#include "lowering/tuning/variants.h"
#include "tests/lowering/narrow/models.h"

namespace supple::testing {
namespace {

struct NarrowCase {
  const char* name;
  /// Of a model with so many rows, which may be a symbol.
  Function (*make)(const std::string& rows);
  DType input;

  friend std::ostream& operator<<(std::ostream& out, const NarrowCase& each) {
    return out << each.name;
  }
};

constexpr int64_t case_depth = 160;

Function repaired_rows(const std::string& rows) {
  return integer_model(fmt::format("u8[{}, 160]", rows),
                       {{"w", random_outliers({case_depth, 28}, 12)},
                        {"xz", all_codes(DType::U8, {}, 3)},
                        {"wz", random_codes(DType::I8, {28}, -2, 2)}});
}

Function blocks_of_nibbles(const std::string& rows, const std::string& factor) {
  return model_with({{"w", random_codes(DType::U8, {112, case_depth}, 0, 15)},
                     {"scale", random_scales({112, 5}, 0.1)},
                     {"zero", random_codes(DType::U8, {112, 5}, 0, 15, 1)},
                     {"none", Tensor::scalar<int8_t>(0)}},
                    fmt::format("x: f32[{}, 160]", rows),
                    fmt::format(R"(
    codes, scales = quantize_rows(x, block=32)  a = dequantize(codes, scales, none, block=32)
    stored = dequantize(w, scale, zero, block=32)  b = transpose(stored, order=[1, 0])
    y = matmul({}, b)  return y)",
                                factor));
}

Function requantized(const std::string& rows) {
  const Tensor scales = Tensor::uninitialized(DType::F32, {28});
  for (int64_t i = 0; i < scales.size(); ++i) scales.set_float(i, i % 2 == 0 ? 0x1p-7 : 0x1p-8);
  return model_with({{"w", random_codes(DType::I8, {case_depth, 28}, -63, 63)},
                     {"scale", scales},
                     {"step", Tensor::scalar(4.F)},
                     {"none", Tensor::scalar<int8_t>(0)}},
                    fmt::format("x: i8[{}, 160]", rows), R"(
    a = cast(x)  b = dequantize(w, scale, none)  p = matmul(a, b)
    steps = divide(p, step)  whole = round(steps)  y = cast(whole, to=i8)  return y)");
}

Function marked_rows(const std::string& rows) {
  return model_with({{"w", random_bytes(DType::I8, {case_depth, 260})}},
                    fmt::format("x: f32[{}, 160]", rows), R"(
    codes, scales = quantize_rows(x)  a = cast(codes, to=i32)  b = cast(w, to=i32)
    y = matmul(a, b)  return y)");
}

const NarrowCase narrow_cases[] = {
    {"RepairedRows", repaired_rows, DType::U8},
    {"MarkedRows", marked_rows, DType::F32},
    {"IntegerBlocks", [](const std::string& rows) { return blocks_of_nibbles(rows, "a"); },
     DType::F32},
    {"DecodedBlocks", [](const std::string& rows) { return blocks_of_nibbles(rows, "x"); },
     DType::F32},
    {"Requantized", requantized, DType::I8},
};

class NarrowPipeline : public ::testing::TestWithParam<NarrowCase> {
 protected:
  static Function with_rows(const std::string& rows) { return GetParam().make(rows); }
  static Tensor input(int64_t rows) {
    const DType dtype = GetParam().input;
    return is_float(dtype) ? random_tensor(dtype, {rows, case_depth})
                           : random_bytes(dtype, {rows, case_depth});
  }
};

TEST_P(NarrowPipeline, IsProvedAndRightForAnyNumberOfRows) {
  CompileOptions options = avx2;
  options.after_pass = [](const std::string& pass, const Function& after, double) {
    if (pass != "plan-memory") return;
    const ProofReport report = prove(after);
    EXPECT_GT(report.proved, 0);
    EXPECT_THAT(report.unknown, ::testing::IsEmpty());
  };
  Tensors inputs;
  for (const int64_t rows : {0, 1, 2, 3, 4, 5, 7, 101}) inputs.push_back(input(rows));
  EXPECT_TRUE(is_right_for(with_rows("n"), inputs, options));
}

TEST_P(NarrowPipeline, EachPassVerifiesPrintsAndParses) {
  CompileOptions options = avx2;
  options.verify_each = true;
  int64_t printed = 0;
  options.after_pass = [&](const std::string& pass, const Function& after, double) {
    if (!pass.starts_with("narrow-") && pass != "fold-scales" && pass != "form-words" &&
        pass != "schedule") {
      return;
    }
    const std::string text = to_text(after);
    EXPECT_TRUE(to_text(parse_function(text)) == text) << pass;
    ++printed;
  };
  optimize(with_rows("2"), options);
  EXPECT_EQ(printed, 5);
}

TEST_P(NarrowPipeline, NoPassIsNeededForARightAnswer) {
  for (const char* pass : {"narrow-products", "fold-scales", "form-words", "narrow-weights",
                           "pack-weights", "fold-constants", "fuse"}) {
    CompileOptions options = avx2;
    options.disabled_passes = {pass};
    EXPECT_TRUE(is_right_for(with_rows("2"), {input(2)}, options)) << pass;
  }
}

TEST_P(NarrowPipeline, OtherProcessorsGetTheSameAnswer) {
  for (const char* cpu : {"x86-64", "x86-64-v2", "cascadelake", "neoverse-n1"})
    EXPECT_TRUE(is_right_for(with_rows("3"), {input(3)}, {.cpu = cpu}));
}

TEST_P(NarrowPipeline, TunedSettingsGetTheSameAnswer) {
  for (const Choices::Settings& settings : {
           Choices::Settings{{"block", 1}, {"columns_first", 1}, {"prefetch", 1}},
           Choices::Settings{{"block", 2}, {"direct", 0}, {"passes_per_cache", 32}},
       }) {
    CompileOptions options = avx2;
    options.pipeline = Pipeline::standard().replace(
        "schedule", {"schedule", [&](const Function& function, const PassContext& context) {
                       // With so small a cache, these short sums go in several passes.
                       Target target = context.target;
                       target.l2_cache_bytes = 16 << 10;
                       return schedule_kernels(function, target, context.hints,
                                               [&](const KernelKey& key, const std::string&) {
                                                 Choices choices(settings);
                                                 return tuning::schedule_variant(key, target,
                                                                                 choices);
                                               });
                     }});
    EXPECT_TRUE(is_right_for(with_rows("24"), {input(24)}, options));
  }
}

INSTANTIATE_TEST_SUITE_P(Models, NarrowPipeline, ::testing::ValuesIn(narrow_cases),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace supple::testing

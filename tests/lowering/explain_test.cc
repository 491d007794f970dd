// The remarks and warnings of a whole compile, and the decisions that size hints change.

#include <gmock/gmock.h>

#include "ir/ops/core.h"
#include "ir/rewriter.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string remarks_from(const std::string& pass, const Function& function,
                         CompileOptions options = {}) {
  std::string text;
  options.warn = [](const std::string&) {};
  options.on_remark = [&](const Remark& remark) {
    if (remark.pass == pass) text += remark.to_string();
  };
  optimize(function, options);
  return text;
}

std::vector<std::string> warnings_from(const Function& function, CompileOptions options = {}) {
  std::vector<std::string> warnings;
  options.warn = [&](const std::string& message) { warnings.push_back(message); };
  optimize(function, options);
  return warnings;
}

Function two_gemms(const std::string& dtype, const std::string& rows, int64_t width) {
  return model(fmt::format(R"(
    fn main(x: {0}[{1}, {2}], const_v: {0}[{2}, {2}], const_w: {0}[{2}, {2}]) {{
      h = matmul(x, const_v) @ "first"  y = matmul(h, const_w) @ "second"  return h, y }})",
                           dtype, rows, width));
}

Function filter_layer(const std::string& image, const std::string& weights,
                      const std::string& attributes = "pad_before=[1, 1], pad_after=[1, 1]") {
  return model(fmt::format(R"(fn main(x: f32[{}], const_w: f32[{}]) {{
    y = conv(x, const_w, {}) @ "filter"  return y }})",
                           image, weights, attributes));
}

/// Of Winograd's transforms, for 256 channels. It is 0 for the direct form.
int64_t points_chosen(const Function& function, CompileOptions options) {
  options.pipeline = Pipeline::standard().until("winograd");
  const Function result = optimize(function, options);
  int64_t points = 0;
  for_each_binding(*result.body, [&](const Binding& binding) {
    if (!binding.op.is<ops::Constant>()) return;
    const Shape& shape = binding.results[0].tensor().shape;
    if (shape.size() == 4 && shape[3] == 256) points = shape[0].constant().value();
  });
  return points;
}

TEST(Explain, AnUntiledGemmIsOneWarningOnEachTarget) {
  for (const char* target : {"", "cuda"}) {
    EXPECT_THAT(warnings_from(two_gemms("i64", "n", 64), options_for(target)),
                ElementsAre("first runs as a plain loop nest, often ten times slower than a tiled "
                            "GEMM: it sums in i64, and only f32, f64 and i32 have micro-kernels "
                            "(likewise 1 more node)"));
    EXPECT_EQ(remarks_from("schedule", two_gemms("f32", "n", 64), options_for(target)), "");
  }
}

TEST(Explain, AQuantizedGemmThatMultipliesFloatsSaysWhy) {
  const Function function = model(R"(fn main(x: u8[n, 64], const_w: i8[64, 64], s: f32[], z: u8[]) {
    a = dequantize(x, s, z)  b = dequantize(const_w, s, z)  y = matmul(a, b)  return y })");
  EXPECT_EQ(remarks_from("narrow-products", function, {.cpu = "x86-64-v3"}), "");
  EXPECT_THAT(remarks_from("narrow-products", function, {.cpu = "cortex-a53"}),
              HasSubstr("does not multiply codes: the target multiplies integers no faster"));
}

TEST(Explain, WarningsGoToStderrByDefault) {
  ::testing::internal::CaptureStderr();
  optimize(two_gemms("i64", "n", 64));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("warning: first runs as"));
}

TEST(Explain, IntegerGemmsOfFewRowsAndGroupedConvolutionsAreWarnings) {
  for (const char* rows : {"1", "4"})
    EXPECT_THAT(warnings_from(two_gemms("i64", rows, 1024)), ElementsAre(HasSubstr("in i64")));
  const auto grouped = [](int64_t groups) {
    return model(fmt::format(R"(fn main(x: i64[n, 64, h, w], const_w: i64[64, {}, 3, 3]) {{
      y = conv(x, const_w, groups={})  return y }})",
                             64 / groups, groups));
  };
  EXPECT_THAT(warnings_from(grouped(2)), ElementsAre(HasSubstr("in i64")));
  EXPECT_THAT(warnings_from(grouped(64)), IsEmpty());
}

TEST(Explain, WhatTilesWouldNotSpeedUpIsNoWarning) {
  EXPECT_THAT(warnings_from(two_gemms("f32", "1", 1024)), IsEmpty());
  EXPECT_THAT(warnings_from(two_gemms("i64", "8", 8)), IsEmpty());
  EXPECT_THAT(remarks_from("schedule", two_gemms("i64", "8", 8)), HasSubstr("it sums in i64"));
  EXPECT_THAT(warnings_from(filter_layer("n, 64, h, w", "64, 1, 3, 3", "groups=64")), IsEmpty());
  EXPECT_THAT(warnings_from(filter_layer("n, 64, h, w", "64, 64, 3, 3")), IsEmpty());
}

TEST(Explain, ADisabledPassIsAReasonButNoWarning) {
  const CompileOptions unpacked{.disabled_passes = {"pack-weights"}};
  EXPECT_THAT(warnings_from(two_gemms("f32", "n", 101), unpacked), IsEmpty());
  EXPECT_THAT(remarks_from("schedule", two_gemms("f32", "n", 101), unpacked),
              HasSubstr("pack-weights has not packed B"));
}

TEST(Explain, AttentionThatStoresItsScores) {
  const auto remarks = [](const std::string& results) {
    return remarks_from("fuse-stages", model(fmt::format(R"(
      fn main(q: f32[b, s, 8], k: f32[b, 8, t], v: f32[b, t, 8]) {{
        scores = matmul(q, k) @ "qk"  weights = softmax(scores)  y = matmul(weights, v)
        return {} }})",
                                                         results)));
  };
  EXPECT_EQ(remarks("y"), "");
  EXPECT_THAT(remarks("y, weights"), HasSubstr("qk stores its attention scores in memory"));
  EXPECT_THAT(remarks("y, weights"), HasSubstr("or are an output"));
}

TEST(Explain, AConvolutionThatStaysDirect) {
  EXPECT_EQ(remarks_from("winograd", filter_layer("n, 64, h, w", "64, 64, 3, 3")), "");
  EXPECT_EQ(remarks_from("winograd", filter_layer("n, 64, h, w", "64, 64, 1, 1")), "");
  EXPECT_EQ(remarks_from("winograd", filter_layer("n, 64, h, w", "64, 64, 3, 3", "strides=[2, 2]")),
            "winograd: filter stays a direct convolution: it has a stride or a dilation");
  EXPECT_THAT(remarks_from("winograd", filter_layer("n, 3, h, w", "16, 3, 3, 3")),
              HasSubstr("would cost more than they save"));
}

TEST(Explain, OffloadingRefusalsAreRemarks) {
  const CompileOptions options{.target = "cuda", .offload = std::vector<std::string>{"cublas"}};
  EXPECT_THAT(remarks_from("offload", two_gemms("f64", "n", 8), options),
              HasSubstr("offload: first is not offloaded: cublas: "));
}

TEST(Explain, AUsersPassHasRemarksAndHints) {
  const supple::Pass::Run run = [](const Function& function, const PassContext& context) {
    return rewrite(function, [&](Rewriter&, const Call& call) -> Replacement {
      if (call.original.origin != "first") return unchanged;
      const double rows = context.hints.typical(call.args[0].tensor().shape[0]);
      return context.remarks.declined(call, fmt::format("it has {:.0f} rows", rows));
    });
  };
  CompileOptions options;
  options.pipeline = Pipeline::standard();
  options.pipeline->insert_before("declare-ranges", supple::Pass("mine", run));
  options.size_hints["n"] = {48};
  EXPECT_EQ(remarks_from("mine", two_gemms("f32", "n", 8), options),
            "mine: first is left unchanged: it has 48 rows");
}

TEST(Hints, ALargeBatchRepaysLargerTransforms) {
  const Function function = filter_layer("n, 256, 8, 8", "256, 256, 3, 3");
  CompileOptions options;
  EXPECT_EQ(points_chosen(function, options), 4);
  options.size_hints["n"] = {64};
  EXPECT_EQ(points_chosen(function, options), 6);
}

TEST(Hints, OnlyARangeRulesOutLargeImages) {
  const Function function = filter_layer("1, 256, h, h", "256, 256, 3, 3");
  CompileOptions options;
  options.size_hints["h"] = {2};
  EXPECT_EQ(points_chosen(function, options), 6);
  options.ranges["h"] = {1, 2};
  EXPECT_EQ(points_chosen(function, options), 0);
}

TEST(Hints, LeaveEverySizeRight) {
  const Function function = model(R"(fn main(q: f32[b, s, 8], k: f32[b, 8, t], v: f32[b, t, 8]) {
    scores = matmul(q, k)  weights = softmax(scores)  y = matmul(weights, v)  return y })");
  CompileOptions options;
  options.size_hints["s"] = {0};
  options.size_hints["t"] = {1'000'000};
  VM vm(compile(function, options));
  const Runner run = [&](const Tensors& inputs) { return vm.run(inputs); };
  EXPECT_TRUE(agrees_with_interpreter(function, run, size_grid(function, {1, 19})));
}

TEST(Hints, MustNameASymbolAndASize) {
  const auto error_for = [](const std::string& name, int64_t size) {
    CompileOptions options;
    options.size_hints[name] = {size};
    return error_of([&] { optimize(two_gemms("f32", "n", 8), options); });
  };
  EXPECT_THAT(error_for("m", 4), HasSubstr("size hint: no input has the symbol \"m\""));
  EXPECT_THAT(error_for("n", -1), HasSubstr("negative"));
}

}  // namespace
}  // namespace supple::testing

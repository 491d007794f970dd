// Contractions of narrow operands on the simulated GPU: each way to decode, in each kind of tile.

#ifdef SUPPLE_GPU_SIM

#include <gmock/gmock.h>

#include "ir/rewriter.h"
#include "tests/gpu_sim/simulator.h"
#include "tests/harness/codes.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

/// As `model`, and each parameter named `codes...` is a constant of numbers from `low` to `high`.
Function coded_model(const std::string& text, int64_t low, int64_t high) {
  const Function function = model(text);
  BlockBuilder b;
  Vars args;
  for (const Var& param : function.body->params) {
    const TensorType& type = param.tensor();
    args.push_back(param.name().starts_with("codes")
                       ? b.constant(random_codes(type.dtype, static_shape(type.shape).value(), low,
                                                 high, args.size()))
                       : b.parameter(param.name(), type));
  }
  return b.finish(Rewriter(b).inline_block(*function.body, args));
}

/// `parameters` is the shape of the scales and of the zero points.
std::string dequantized_product(const char* dtype, int depth, int columns, const char* parameters,
                                int block = 1) {
  return fmt::format(
      R"(fn main(x: f32[n, {1}], codes: {0}[{1}, {2}], const_s: f32[{3}], codes_z: {0}[{3}]) {{
    w = dequantize(codes, const_s, codes_z, axis=0, block={4})  y = matmul(x, w)  return y }})",
      dtype, depth, columns, parameters, block);
}

int64_t bytes_on_device(const Executable& executable) {
  int64_t bytes = 0;
  for (const Tensor& weight : executable.program().weights) bytes += weight.bytes();
  return bytes;
}

/// It must be right in the streaming tile and in the small one, with at most so many bytes stored.
void expect_narrow_on_gpu(const Function& function, int64_t most_bytes,
                          const Settings& settings = {
                              {{"n", 0}}, {{"n", 1}}, {{"n", 6}}, {{"n", 33}}}) {
  SCOPED_TRACE(to_text(function).substr(0, 200));
  const Executable executable = compile(function, options_for("cuda"));
  EXPECT_LE(bytes_on_device(executable), most_bytes);
  EXPECT_TRUE(std::ranges::any_of(executable.program().kernels, [](const vm::KernelInfo& kernel) {
    return kernel.schedule.starts_with("contraction");
  }));
  EXPECT_TRUE(runs_right_on("cuda", function, settings));
}

TEST(GpuNarrow, BytesWithAScaleForTheTensorOrEachColumn) {
  expect_narrow_on_gpu(coded_model(dequantized_product("u8", 67, 62, ""), 0, 255), 67 * 64);
  expect_narrow_on_gpu(coded_model(dequantized_product("i8", 67, 62, "62"), -128, 127), 72 * 64);
}

TEST(GpuNarrow, AScaleForEachDepth) {
  expect_narrow_on_gpu(coded_model(dequantized_product("i8", 67, 62, "67, 1"), -128, 127), 73 * 64);
}

TEST(GpuNarrow, CodesOfFourAndTwoBitsInBlocks) {
  const int64_t parameters = 5 * 64 * (4 + 1);
  expect_narrow_on_gpu(coded_model(dequantized_product("u8", 80, 62, "5, 62", 16), 0, 15),
                       80 * 64 / 2 + parameters);
  // The last block is cut short.
  expect_narrow_on_gpu(coded_model(dequantized_product("i8", 75, 62, "5, 62", 16), -2, 1),
                       80 * 64 / 4 + parameters);
}

TEST(GpuNarrow, LargeTilesDecodeWithoutSpills) {
  const Function function = coded_model(R"(
    fn main(x: f32[p, n, 8], codes: i8[48, 8, 65], const_s: f32[48, 2, 65],
            codes_z: i8[48, 2, 65]) {
      w = dequantize(codes, const_s, codes_z, axis=1, block=4)  y = matmul(x, w)  return y })",
                                        -8, 7);
  expect_narrow_on_gpu(function, 48 * 96 * (8 / 2 + 2 * 5), {{{"p", 48}, {"n", 65}}});
  EXPECT_TRUE(passes_ptxas(compile(function, options_for("cuda")), Spills::Forbidden));
}

TEST(GpuNarrow, SixteenBitFloats) {
  for (const char* half : {"f16", "bf16"}) {
    expect_narrow_on_gpu(model(fmt::format(R"(fn main(x: f32[n, 67], const_w: {}[67, 62]) {{
      w = cast(const_w, to=f32)  y = matmul(x, w)  return y }})",
                                           half)),
                         67 * 64 * 2);
  }
}

TEST(GpuNarrow, RowsKeepEachOfTheirCasts) {
  EXPECT_TRUE(runs_right_on("cuda", model(R"(fn main(x: f32[n, 19], w: f16[19, 7]) {
    y = compute(x, w, shape=[n, 7], values=[
      reduce([k in 19], add, cast(f32, cast(bf16, in0[_i0, k])) * cast(f32, in1[k, _i1]))])
    return y })"),
                            {{{"n", 2}}, {{"n", 33}}}));
}

TEST(GpuNarrow, IntegerSums) {
  expect_narrow_on_gpu(coded_model(R"(fn main(x: u8[n, 67], z: u8[], codes: i8[67, 62]) {
    a = cast(x, to=i32)  b = cast(z, to=i32)  c = subtract(a, b)  w = cast(codes, to=i32)
    y = matmul(c, w)  return y })",
                                   -128, 127),
                       72 * 64);
  expect_narrow_on_gpu(model(R"(fn main(x: i8[n, 13], w: u8[13, 7]) {
    a = cast(x, to=i32)  b = cast(w, to=i32)  y = matmul(a, b)  return y })"),
                       0);
}

TEST(GpuNarrow, IntegerSumsWithAZeroPointForEachBlock) {
  expect_narrow_on_gpu(coded_model(R"(
    fn main(x: u8[n, 80], codes: i8[80, 62], codes_z: i8[5, 62]) {
      z = compute(codes_z, shape=[80, 62], values=[cast(i32, in0[_i0 / 16, _i1])])
      a = cast(x, to=i32)  b = cast(codes, to=i32)  w = subtract(b, z)  y = matmul(a, w)
      return y })",
                                   -128, 127),
                       85 * 64);
}

TEST(GpuNarrow, SeveralSumsHaveScalesOfTheirOwn) {
  expect_narrow_on_gpu(coded_model(R"(
    fn main(x: f32[n, 64], codes: u8[64, 90], const_s: f32[4, 90], codes_z: u8[4, 90]) {
      w = dequantize(codes, const_s, codes_z, axis=0, block=16)  p = matmul(x, w)
      a = slice(p, axis=1, start=0, count=30)  b = slice(p, axis=1, start=30, count=30)
      c = slice(p, axis=1, start=60, count=30)  d = subtract(a, b)  y = add(d, c)  return y })",
                                   0, 15),
                       96 * (64 / 2 + 4 * 5));
}

TEST(GpuNarrow, APaddedConvolution) {
  expect_narrow_on_gpu(coded_model(R"(
    fn main(x: f32[n, 16, 3, 3], codes: i8[30, 16, 3, 3], const_s: f32[30, 1, 1, 1],
            codes_z: i8[]) {
      w = dequantize(codes, const_s, codes_z)
      y = conv(x, w, pad_before=[1, 1], pad_after=[1, 0])  return y })",
                                   -128, 127),
                       32 * (16 * 3 * 3 + 4), {{{"n", 1}}, {{"n", 7}}});
}

TEST(GpuNarrow, CodesThatAreNotPackedAreReadInPlace) {
  const Function function = coded_model(R"(
    fn main(x: f32[n, 80], codes: u8[62, 80], const_s: f32[62, 5], codes_z: u8[62, 5]) {
      w = dequantize(codes, const_s, codes_z, axis=1, block=16)  t = transpose(w, order=[1, 0])
      y = matmul(x, t)  return y })",
                                        0, 255);
  CompileOptions options = options_for("cuda");
  options.disabled_passes = {"pack-weights"};
  VM vm(compile(function, options));
  const Runner run = [&](const Tensors& inputs) { return vm.run(inputs); };
  EXPECT_TRUE(agrees_with_interpreter(function, run, {{{"n", 2}}, {{"n", 33}}}, 2e-5));
  EXPECT_EQ(take_device_fault(), "");
}

TEST(GpuNarrow, OneRowReadsEachSectorOfTheCodesOnce) {
  const int64_t k = 512;
  const int64_t n = 256;
  const Function function = coded_model(dequantized_product("u8", k, n, ""), 0, 255);
  VM vm(compile(function, options_for("cuda")));
  const Tensors inputs = random_inputs(function, {{"n", 1}});
  vm.run(inputs);
  sim_reset_counters();
  vm.run(inputs);
  EXPECT_EQ(sim_counters().launches, 1);
  // Each block of 32 columns also reads the row.
  EXPECT_LE(sim_counters().global_sectors * 32, k * n + 4 * k * n / 32 + 4 * n);
}

TEST(GpuNarrow, QuantizedWeightsGoToALibraryOnlyOnRequest) {
  const Function function = coded_model(dequantized_product("i8", 512, 512, "512"), -128, 127);
  std::string remarks;
  CompileOptions usual{.target = "cuda"};
  usual.on_remark = [&](const Remark& remark) { remarks += remark.to_string(); };
  EXPECT_LE(bytes_on_device(compile(function, usual)), 512 * (512 + 5));
  EXPECT_THAT(remarks, ::testing::HasSubstr("cublas: by default, quantized weights stay narrow"));
  // They are then dequantized once, at compile time.
  const Executable offloaded =
      compile(function, {.target = "cuda", .offload = std::vector<std::string>{"cublas"}});
  EXPECT_EQ(bytes_on_device(offloaded), 512 * 512 * 4);
  EXPECT_THAT(offloaded.program().device_modules, ::testing::IsEmpty());
}

}  // namespace
}  // namespace supple::testing

#endif

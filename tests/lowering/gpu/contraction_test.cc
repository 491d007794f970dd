// Contractions on the simulated GPU: each variant at its edges, and how it uses memory.

#ifdef SUPPLE_GPU_SIM

#include <cmath>

#include "tests/gpu_sim/simulator.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

/// Enough rows for the large tile, however few the columns, and one more.
constexpr int64_t many_rows = 96 * 128 + 1;

::testing::AssertionResult runs_right_on_gpu(const std::string& text, const Settings& settings) {
  return runs_right_on("cuda", model(text), settings) << "\n" << text;
}

Settings row_counts(const std::vector<int64_t>& counts) {
  Settings settings;
  for (const int64_t count : counts) settings.push_back({{"n", count}});
  return settings;
}

std::string linear(const char* dtype, int depth, int columns) {
  return fmt::format(R"(fn main(x: {0}[n, {1}], const_w: {0}[{1}, {2}], const_b: {0}[{2}]) {{
    p = matmul(x, const_w)  q = add(p, const_b)  y = relu(q)  return y }})",
                     dtype, depth, columns);
}

/// One epilogue for `count` slices of a product, which lie unevenly.
std::string gates(int count, int depth, int columns, const char* weights) {
  std::string body = fmt::format("y0 = slice(p, axis=1, start=0, count={})", columns);
  for (int i = 1; i < count; ++i) {
    body += fmt::format(
        "  g{0} = slice(p, axis=1, start={1}, count={2})  t{0} = add(y{3}, y{3})"
        "  y{0} = subtract(g{0}, t{0})",
        i, i * columns + i / 2, columns, i - 1);
  }
  return fmt::format(
      "fn main(x: f32[n, {0}], {1}: f32[{0}, {2}]) {{ p = matmul(x, {1}) {3} return y{4} }}", depth,
      weights, count * columns + (count - 1) / 2, body, count - 1);
}

/// What a run costs once the weights are on the device.
SimCounters costs(const std::string& text, const SymbolValues& sizes) {
  const Function function = model(text);
  VM vm(compile(function, options_for("cuda")));
  const Tensors inputs = random_inputs(function, sizes);
  vm.run(inputs);
  sim_reset_counters();
  vm.run(inputs);
  return sim_counters();
}

/// Also, each sector that the launch touches must be used whole.
void expect_one_launch_moving(const SimCounters& counted, int64_t most_floats) {
  EXPECT_EQ(counted.launches, 1);
  EXPECT_LE(counted.global_bytes, most_floats * 4);
  EXPECT_LE(counted.global_sectors * 32, counted.global_bytes);
}

TEST(GpuContraction, EachVariantAtItsEdges) {
  for (const char* dtype : {"f32", "f64"}) {
    EXPECT_TRUE(runs_right_on_gpu(linear(dtype, 37, 33),
                                  row_counts({0, 1, 3, 4, 5, 8, 9, 31, 32, 33, 67})));
    EXPECT_TRUE(runs_right_on_gpu(linear(dtype, 18, 3), row_counts({1, 9, many_rows})));
  }
  EXPECT_TRUE(runs_right_on_gpu(linear("f32", 3, 21), row_counts({2, 17, many_rows})));
  EXPECT_TRUE(runs_right_on_gpu(linear("f32", 1031, 9), row_counts({1, 7, 11})));
}

TEST(GpuContraction, OperandsAreReadInPlaceEitherWayRound) {
  Settings settings;
  for (const auto& [m, k, n] : std::vector<std::array<int64_t, 3>>{{0, 5, 5},
                                                                   {5, 5, 0},
                                                                   {2, 0, 3},
                                                                   {11, 0, 3},
                                                                   {1, 1, 1},
                                                                   {3, 515, 9},
                                                                   {8, 16, 8},
                                                                   {9, 1, 1},
                                                                   {32, 32, 32},
                                                                   {33, 65, 35}}) {
    settings.push_back({{"m", m}, {"k", k}, {"n", n}});
  }
  settings.push_back({{"m", many_rows}, {"k", 17}, {"n", 2}});
  for (const char* dtype : {"f32", "f64"}) {
    EXPECT_TRUE(runs_right_on_gpu(
        fmt::format("fn main(a: {0}[m, k], b: {0}[k, n]) {{ y = matmul(a, b) return y }}", dtype),
        settings));
    EXPECT_TRUE(runs_right_on_gpu(fmt::format(R"(fn main(a: {0}[k, m], b: {0}[n, k]) {{
      s = transpose(a, order=[1, 0])  t = transpose(b, order=[1, 0])  y = matmul(s, t)  return y }})",
                                              dtype),
                                  settings));
  }
}

TEST(GpuContraction, OperandsWithNoContiguousAxis) {
  for (const char* dtype : {"f32", "f64"}) {
    EXPECT_TRUE(runs_right_on_gpu(fmt::format(R"(fn main(a: {0}[n, 70], b: {0}[35, 10]) {{
      s = slice(a, axis=1, start=69, count=35, step=-2)  t = slice(b, axis=1, start=1, count=5, step=2)
      y = matmul(s, t)  return y }})",
                                              dtype),
                                  row_counts({1, 6, 35, many_rows})));
  }
}

TEST(GpuContraction, BatchesFillLargeTiles) {
  EXPECT_TRUE(runs_right_on_gpu(
      "fn main(a: f32[p, m, 3], b: f32[p, 3, 65]) { y = matmul(a, b) return y }",
      {{{"p", 0}, {"m", 9}}, {{"p", 3}, {"m", 2}}, {{"p", 2}, {"m", 33}}, {{"p", 48}, {"m", 65}}}));
}

TEST(GpuContraction, SeveralSumsShareAnEpilogue) {
  for (const auto& [count, weights] : {std::pair{2, "w"}, {4, "const_w"}, {7, "w"}}) {
    EXPECT_TRUE(runs_right_on_gpu(gates(count, 35, 19, weights), row_counts({1, 6, 34})));
  }
  EXPECT_TRUE(runs_right_on_gpu(gates(3, 2, 5, "const_w"), row_counts({many_rows})));
}

TEST(GpuContraction, ResultsGoToTheirBox) {
  EXPECT_TRUE(runs_right_on_gpu(R"(fn main(x: f32[n, 6], const_a: f32[6, 5], const_b: f32[6, 36]) {
    a = matmul(x, const_a)  b = matmul(x, const_b)  y = concat(a, b, axis=1)  return y })",
                                row_counts({1, 33})));
}

TEST(GpuContraction, PaddedRowsInLargeTiles) {
  EXPECT_TRUE(runs_right_on_gpu(
      R"(fn main(x: f32[n, 2, h, w], const_a: f32[4, 2, 2, 2], const_b: f32[2, 4, 3, 2]) {
    a = conv(x, const_a, pad_before=[1, 0], pad_after=[0, 1])
    y = conv(a, const_b, pad_before=[1, 1], pad_after=[1, 0])  return y })",
      {{{"n", 1}, {"h", 2}, {"w", 3}}, {{"n", 2}, {"h", 79}, {"w", 78}}}));
}

TEST(GpuContraction, AnInfinityStaysInItsRowAndColumn) {
  const Function function =
      model("fn main(a: f32[m, k], b: f32[k, n]) { y = matmul(a, b) return y }");
  VM vm(compile(function, options_for("cuda")));
  for (const int64_t m : {3, 35}) {
    const Tensors inputs = random_inputs(function, {{"m", m}, {"k", 7}, {"n", 5}});
    inputs[0].set_float(7, HUGE_VAL);
    inputs[1].set_float(0, HUGE_VAL);
    EXPECT_TRUE(all_close(vm.run(inputs), interpret(function, inputs)));
  }
}

TEST(GpuContraction, FewRowsStreamTheWeightsOnce) {
  const int64_t k = 512;
  const int64_t n = 256;
  for (const int64_t m : {1, 4}) {
    const SimCounters counted = costs(linear("f32", k, n), {{"n", m}});
    EXPECT_EQ(counted.launches, 1);
    // A warp loads each sector of the weights once. Each block of 8 columns also reads the rows.
    EXPECT_LE(counted.global_sectors * 8, k * n + m * k * n / 8 + 2 * m * n);
    EXPECT_LE(counted.global_requests * 32 * 4, (k * n + m * k * n / 4) * 11 / 10);
    EXPECT_LE(counted.shared_wavefronts * 32, 128 * n * (4 + 2 * m));
  }
}

TEST(GpuContraction, TilesReuseWhatTheyLoadWithoutBankConflicts) {
  struct Case {
    int64_t m, tile_rows, tile_columns, step, thread_side, splits;
  };
  const int64_t k = 64;
  const int64_t n = 128;
  for (const auto& [m, tile_rows, tile_columns, step, thread_side, splits] :
       {Case{64, 32, 32, 32, 4, 4}, Case{48 * 128, 128, 64, 16, 8, 1}}) {
    for (const char* text : {"fn main(a: f32[m, k], b: f32[k, n]) { y = matmul(a, b) return y }",
                             "fn main(a: f32[m, k], b: f32[n, k]) { t = transpose(b, order=[1, 0]) "
                             "y = matmul(a, t) return y }",
                             "fn main(a: f32[k, m], b: f32[k, n]) { t = transpose(a, order=[1, 0]) "
                             "y = matmul(t, b) return y }"}) {
      SCOPED_TRACE(fmt::format("{} rows: {}", m, text));
      const SimCounters counted = costs(text, {{"m", m}, {"k", k}, {"n", n}});
      // Without tiles, it would be 2 * m * n for each depth.
      const int64_t per_depth = m * n / tile_rows + m * n / tile_columns;
      expect_one_launch_moving(counted, k * per_depth + m * n);
      const int64_t shared_floats = (k + step) * per_depth + 2 * m * n * (k / thread_side + splits);
      EXPECT_LE(counted.shared_wavefronts * 32, shared_floats);
    }
  }
}

TEST(GpuContraction, AConvolutionReadsItsWindowsInPlace) {
  const SimCounters counted = costs(R"(fn main(x: f32[n, 8, 8, 16], const_w: f32[32, 16, 3, 3]) {
    first = transpose(x, order=[0, 3, 1, 2])
    c = conv(first, const_w, pad_before=[1, 1], pad_after=[1, 1])
    y = transpose(c, order=[0, 2, 3, 1])  return y })",
                                    {{"n", 2}});
  const int64_t outputs = 2 * 8 * 8 * 32;
  expect_one_launch_moving(counted, outputs + 2 * outputs * (16 * 3 * 3) / 32);
}

TEST(GpuContraction, GatheredWindowsFitInRegisters) {
  const Function function = model(R"(fn main(x: f32[n, h, w, 6], const_w: f32[64, 6, 3, 3]) {
    first = transpose(x, order=[0, 3, 1, 2])
    c = conv(first, const_w, pad_before=[1, 1], pad_after=[1, 1])
    y = transpose(c, order=[0, 2, 3, 1])  return y })");
  EXPECT_TRUE(passes_ptxas(compile(function, options_for("cuda")), Spills::Forbidden));
}

TEST(GpuContraction, GatesShareOneLaunch) {
  for (const int64_t n : {1, 40})
    EXPECT_EQ(costs(gates(4, 16, 16, "const_w"), {{"n", n}}).launches, 1);
}

}  // namespace
}  // namespace supple::testing

#endif

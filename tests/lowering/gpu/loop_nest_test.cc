// The GPU's schedules for all but contractions, on both sides of each size that picks a variant.

#include "lowering/compile.h"
#include "tests/lowering/compiled.h"
#ifdef SUPPLE_GPU_SIM
#include "tests/gpu_sim/simulator.h"
#endif

namespace supple::testing {
namespace {

/// Values for the symbols n and m.
Settings sizes(const std::vector<std::pair<int64_t, int64_t>>& pairs) {
  Settings settings;
  for (const auto& [n, m] : pairs) settings.push_back({{"n", n}, {"m", m}});
  return settings;
}

/// The function with its kernels made, while each still has tensors of its own.
Function scheduled(Function function) {
  function = optimize(function, {.target = "cuda",
                                 .offload = std::vector<std::string>(),
                                 .pipeline = Pipeline::standard().until("schedule")});
  verify(function);
  return function;
}

/// The loop IR must be right as the interpreter reads it, and so must the PTX.
::testing::AssertionResult is_right(const std::string& text, const Settings& settings) {
  const Function function = model(text);
  const Function loops = scheduled(function);
  const Runner run = [&](const Tensors& inputs) { return interpret(loops, inputs); };
  auto result = agrees_with_interpreter(function, run, settings, 2e-5);
#ifdef SUPPLE_GPU_SIM
  if (result) return runs_right_on("cuda", function, settings);
#endif
  return result;
}

const Settings small = sizes({{0, 0}, {0, 3}, {3, 0}, {1, 1}, {7, 4}, {5, 13}, {67, 8}, {2, 131}});
/// The edges of teams within a warp, of a block, and of splitting.
const Settings rows = sizes({{0, 5},
                             {3, 0},
                             {257, 1},
                             {3, 4},
                             {131, 5},
                             {2, 17},
                             {3, 64},
                             {9, 65},
                             {2, 1024},
                             {3, 1025},
                             {1, 16384},
                             {2, 16385}});
const Settings columns =
    sizes({{0, 5}, {5, 0}, {1, 1}, {64, 3}, {65, 1}, {67, 33}, {512, 32}, {513, 37}, {5441, 3}});

TEST(GpuElements, WholeAndPartialVectors) {
  EXPECT_TRUE(is_right(R"(fn main(x: f32[n, m], bias: f32[m], scale: f32[n, 1], d: f64[n, m]) {
    a = add(x, bias)  b = multiply(a, scale)  flat = sigmoid(x)  wide = relu(d)
    turned = transpose(x, order=[1, 0])  return b, flat, wide, turned })",
                       small));
}

TEST(GpuElements, TransposesInTiles) {
  EXPECT_TRUE(is_right(R"(fn main(x: f32[n, 2, m], y: i8[n, 2, m], z: f32[m, 2, n]) {
    wide = cast(y, to=f32)  sum = add(x, wide)  turned = transpose(sum, order=[2, 1, 0])
    result = multiply(turned, z)  return result })",
                       sizes({{0, 9}, {7, 40}, {8, 8}, {32, 64}, {33, 67}})));
}

TEST(GpuElements, WindowsInBothLayouts) {
  EXPECT_TRUE(is_right(R"(fn main(x: f32[1, 8, n, m], const_mix: f32[8, 8, 1, 1],
                                  const_w: f32[8, 1, 3, 3]) {
    pooled = max_pool(x, window=[3, 3], strides=[2, 2], pad_before=[1, 1], pad_after=[1, 1])
    mixed = conv(x, const_mix)
    y = conv(mixed, const_w, groups=8, pad_before=[1, 1], pad_after=[1, 1])
    return pooled, y })",
                       sizes({{1, 1}, {5, 7}})));
}

TEST(GpuReductions, Rows) {
  EXPECT_TRUE(is_right("fn main(x: f32[n, m]) { y = softmax(x) return y }", rows));
  EXPECT_TRUE(is_right("fn main(x: i8[n, m]) { y = arg_extreme(x, axis=1) return y }", rows));
}

TEST(GpuReductions, RowsOfFixedLength) {
  for (const int length : {3, 8, 10, 132, 1028, 16388}) {
    const std::string text =
        fmt::format("fn main(x: f32[n, {}]) {{ y = log_softmax(x) return y }}", length);
    EXPECT_TRUE(is_right(text, {{{"n", 0}}, {{"n", length < 100 ? 67 : 2}}})) << length;
  }
}

TEST(GpuReductions, Columns) {
  EXPECT_TRUE(is_right("fn main(x: f32[n, m]) { y = reduce_sum(x, axes=[0]) return y }", columns));
  EXPECT_TRUE(is_right("fn main(x: f64[n, m]) { y = arg_extreme(x, axis=0) return y }", columns));
}

TEST(GpuReductions, OneValueForAllElements) {
  EXPECT_TRUE(is_right(R"(fn main(x: f32[n, m]) {
    mean = reduce_mean(x, axes=[0, 1])  y = subtract(x, mean)  return y })",
                       sizes({{0, 0}, {1, 1}, {3, 7}, {3, 343}, {7, 2341}})));
}

TEST(GpuReductions, AtSeveralDepthsAndOfUnevenLength) {
  EXPECT_TRUE(is_right(R"(fn main(x: f32[n, m], at: i64[n]) {
    depths = compute(x, shape=[n, m], values=[
      in0[_i0, _i1] - reduce([a in n, b in m], max, in0[a, b]) * reduce([c in m], add, in0[_i0, c])])
    uneven = compute(x, shape=[n, m], values=[
      in0[_i0, _i1] + reduce([a in _i0 + 1, b in m], add, in0[a, b])])
    guarded = compute(x, shape=[n + 1], values=[
      guard(_i0 >= 1, reduce([a in m], add, in0[_i0 - 1, a]), f32(7))])
    return depths, uneven, guarded })",
                       small));
  EXPECT_TRUE(is_right(R"(fn main(x: f32[4, m], at: i64[n]) {
    y = compute(x, at, shape=[n], values=[lookup(k in 4, in1[_i0], reduce([a in m], add, in0[k, a]))])
    z = compute(x, at, shape=[m], values=[reduce([a in n], add, lookup(k in 4, in1[a], in0[k, _i0]))])
    return y, z })",
                       small));
}

TEST(GpuScans, LinesAlongAndAcrossMemory) {
  EXPECT_TRUE(is_right(
      "fn main(x: f32[n, m]) { y = scan(x, axis=1) return y }",
      sizes({{0, 40}, {3, 0}, {67, 1}, {3, 32}, {3, 33}, {2, 1025}, {1, 8191}, {2, 12301}})));
  EXPECT_TRUE(is_right(R"(fn main(x: i64[n, m]) { y = scan(x, axis=0) return y })",
                       sizes({{40, 0}, {33, 7}, {256, 8}, {257, 8}, {4099, 2}})));
  EXPECT_TRUE(is_right(R"(fn main(x: f32[n, m]) { y = scan(x, axis=1, combiner="min") return y })",
                       sizes({{2, 5}, {2, 1031}})));
}

TEST(GpuScatters, UpdatesThatMeet) {
  for (const auto& [type, combiner] :
       std::vector<std::pair<const char*, const char*>>{{"f32", ""},
                                                        {"u8", ""},
                                                        {"f32", "add"},
                                                        {"f64", "max"},
                                                        {"i64", "multiply"},
                                                        {"i8", "add"},
                                                        {"f16", "min"},
                                                        {"bool", "or"},
                                                        {"i32", "and"}}) {
    // The offsets are from -1 to 2.
    const std::string text = fmt::format(R"(fn main(base: {0}[n], at: i64[m], updates: {0}[m]) {{
      one = constant(value=i64[]{{1}})  offsets = subtract(at, one)
      y = scatter(base, offsets, updates, combiner="{1}")  return y }})",
                                         type, combiner);
    EXPECT_TRUE(is_right(text, sizes({{0, 0}, {5, 0}, {3, 4}, {7, 5}, {3, 263}, {2, 263}})))
        << type << " " << combiner;
  }
}

#ifdef SUPPLE_GPU_SIM

/// What one call costs, with the symbols n and m at these values.
SimCounters counters_of(const std::string& parameters, const std::string& call, int64_t n,
                        int64_t m) {
  const Function function = model(fmt::format("fn main({}) {{ {} return y }}", parameters, call));
  VM vm(compile(function, options_for("cuda")));
  const Tensors inputs = random_inputs(function, {{"n", n}, {"m", m}});
  sim_reset_counters();
  vm.run(inputs);
  return sim_counters();
}

TEST(GpuCosts, AccessesAreCoalescedAndLaunchesFew) {
  struct Case {
    const char* parameters;
    const char* call;
    int64_t n;
    int64_t m;
    int64_t launches;
    /// At least so many bytes for each memory instruction of a warp: 512 is all vectors.
    int64_t request_bytes;
  };
  const char* matrix = "x: f32[n, m]";
  for (const Case& each :
       std::vector<Case>{{matrix, "y = relu(x)", 37, 111, 1, 450},
                         {"x: f32[n, m], b: f32[m]", "y = add(x, b)", 64, 128, 1, 512},
                         {"x: f32[n, m], b: f32[m]", "y = add(x, b)", 1024, 3, 1, 128},
                         {matrix, "y = transpose(x, order=[1, 0])", 64, 96, 1, 128},
                         {matrix, "y = softmax(x)", 16, 256, 1, 128},
                         {"x: f32[n, 768]", "y = softmax(x)", 16, 0, 1, 512},
                         {"x: f32[n, 4]", "y = softmax(x)", 256, 0, 1, 512},
                         {matrix, "y = softmax(x)", 3, 4096, 1, 128},
                         {matrix, "y = softmax(x)", 1, 32768, 3, 110},
                         {matrix, "y = reduce_sum(x, axes=[0, 1])", 128, 1024, 2, 400},
                         {matrix, "y = reduce_sum(x, axes=[0])", 16, 256, 1, 128},
                         {matrix, "y = reduce_sum(x, axes=[0])", 256, 64, 1, 128},
                         {matrix, "y = reduce_sum(x, axes=[0])", 32768, 2, 2, 120},
                         {matrix, "y = scan(x, axis=0)", 64, 128, 1, 128},
                         {matrix, "y = scan(x, axis=1)", 4, 2048, 1, 512},
                         {matrix, "y = scan(x, axis=1)", 1, 32768, 2, 200}}) {
    SCOPED_TRACE(fmt::format("{} of {} by {}", each.call, each.n, each.m));
    const SimCounters cost = counters_of(each.parameters, each.call, each.n, each.m);
    EXPECT_EQ(cost.launches, each.launches);
    EXPECT_LE(32 * cost.global_sectors, 1.1 * cost.global_bytes);
    EXPECT_GE(cost.global_bytes, each.request_bytes * cost.global_requests);
    EXPECT_EQ(cost.shared_wavefronts, cost.shared_requests);
  }
}

TEST(GpuCosts, TotalsStayInRegisters) {
  const Function function = model(R"(fn main(x: f32[n, m], wide: f32[n, 768]) {
    totals = scan(x, axis=1)  y = softmax(wide)  return totals, y })");
  EXPECT_TRUE(passes_ptxas(compile(function, options_for("cuda")), Spills::Forbidden));
}

TEST(GpuCosts, NoElementsLaunchNothing) {
  for (const char* call : {"y = relu(x)", "y = softmax(x)", "y = scan(x, axis=1)"}) {
    EXPECT_EQ(counters_of("x: f32[n, m]", call, 0, 5000).launches, 0) << call;
    EXPECT_EQ(counters_of("x: f32[n, m]", call, 5000, 0).launches, 0) << call;
  }
}

TEST(GpuReductions, LongSumsDoNotDrift) {
  VM vm(compile(model(R"(fn main(x: f32[n, c]) {
    down = reduce_mean(x, axes=[0])  all = reduce_mean(x, axes=[0, 1])  return down, all })"),
                options_for("cuda")));
  const Tensor x = Tensor::zeros(DType::F32, {500009, 2});
  std::ranges::fill(x.values<float>(), 0.1F);
  EXPECT_TRUE(
      all_close(vm.run(x), {Tensor::of<float>({2}, {0.1, 0.1}), Tensor::scalar(0.1F)}, 1e-5));
}

#endif

}  // namespace
}  // namespace supple::testing

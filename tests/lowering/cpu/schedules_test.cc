// The schedules for shapes that register tiles don't suit: planes, streams, transposes, few columns
// and short rows.

#include <gmock/gmock.h>

#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// It gets that schedule, is right at these sizes, and is proved safe at all.
void expect_schedule(const std::string& kind, const std::string& text, const Settings& sizes) {
  SCOPED_TRACE(text);
  const Function function = model(text);
  EXPECT_THAT(schedules(function), HasSubstr(kind));
  EXPECT_TRUE(runs_right(function, sizes));
  EXPECT_THAT(prove(optimize(function)).unknown, IsEmpty());
}

const Settings plane_sizes{{{"n", 0}, {"h", 9}, {"w", 9}},
                           {{"n", 2}, {"h", 5}, {"w", 5}},
                           {{"n", 1}, {"h", 7}, {"w", 16}},
                           {{"n", 1}, {"h", 67}, {"w", 23}},
                           {{"n", 1}, {"h", 6}, {"w", 531}}};

TEST(Planes, WindowsSlideAlongTheModelsOwnLayout) {
  for (const char* layer : {
           "conv(x, const_w, groups=3, pad_before=[1, 2], pad_after=[1, 2])",
           "conv(x, const_w, groups=3, strides=[2, 3], pad_before=[2, 0], pad_after=[0, 4])",
           "conv(x, const_w, groups=3, dilations=[2, 3], pad_before=[2, 9], pad_after=[2, 9])",
           "conv(x, const_all)",
           "max_pool(x, window=[3, 3], strides=[2, 2], pad_before=[1, 1], ceil_mode=true)",
           "average_pool(x, window=[3, 2], pad_before=[1, 1], pad_after=[1, 0])",
       }) {
    expect_schedule("planes",
                    fmt::format(R"(
      fn main(x: f32[n, 3, h, w], const_w: f32[3, 1, 3, 5], const_all: f32[1, 3, 2, 4]) {{
        y = {}  z = relu(y)  return z }})",
                                layer),
                    plane_sizes);
  }
}

TEST(Planes, ALongSignalIsCutIntoTiles) {
  expect_schedule("planes", R"(fn main(x: f32[1, 2, t], const_w: f32[2, 1, 41]) {
    y = conv(x, const_w, groups=2, pad_before=[40])  return y })",
                  {{{"t", 1}}, {{"t", 2048}}, {{"t", 4100}}});
}

TEST(Planes, ALargePoolingWindowTakesOneAxisAtATime) {
  const Function function = model(R"(fn main(x: f32[1, 1, h, w]) {
    most = max_pool(x, window=[5, 7], pad_before=[2, 3], pad_after=[2, 3])
    mean = average_pool(x, window=[5, 7], pad_before=[2, 3], pad_after=[2, 3])
    return most, mean })");
  EXPECT_EQ(schedules(function), "planes planes planes planes");
  // The interpreter follows the same definition, so the values are worked out here.
  constexpr int64_t height = 6;
  constexpr int64_t width = 11;
  const Tensor x = random_tensor(DType::F32, {1, 1, height, width});
  const Tensors pooled = VM(compile(function)).run(x);
  for (int64_t at = 0; at < x.size(); ++at) {
    std::vector<double> window;
    for (int64_t i = 0; i < x.size(); ++i) {
      if (std::abs(i / width - at / width) <= 2 && std::abs(i % width - at % width) <= 3)
        window.push_back(x.float_at(i));
    }
    EXPECT_EQ(pooled[0].float_at(at), std::ranges::max(window));
    EXPECT_NEAR(pooled[1].float_at(at), std::reduce(window.begin(), window.end()) / window.size(),
                1e-6);
  }
}

TEST(Windows, WithChannelsLastOverhangTheImageSafely) {
  for (const int taps : {5, 9}) {
    expect_schedule("unrolled",
                    fmt::format(R"(
      fn main(x: f32[n, h, w, 12], const_w: f32[12, 1, {0}, {0}], const_p: f32[12, 12, 1, 1]) {{
        image = transpose(x, order=[0, 3, 1, 2])  mixed = conv(image, const_p)  other = relu(mixed)
        d = conv(mixed, const_w, groups=12, pad_before=[{1}, {1}], pad_after=[{1}, {1}])
        sum = add(d, other)  y = transpose(sum, order=[0, 2, 3, 1])  return y }})",
                                taps, taps / 2),
                    {{{"n", 2}, {"h", 1}, {"w", 1}}, {{"n", 1}, {"h", 6}, {"w", 15}}});
  }
}

TEST(Streamed, AFewRowsReadTheirMatrixInPlace) {
  const std::string text = R"(fn main(x: f32[m, k], u: f32[k, n], bias: f32[n]) {
    p = matmul(x, u)  y = add(p, bias)  return y })";
  const Function function = model(text);
  EXPECT_TRUE(runs_right(function, {{{"m", 1}, {"k", 0}, {"n", 5}},
                                    {{"m", 1}, {"k", 1931}, {"n", 19}},
                                    {{"m", 16}, {"k", 19}, {"n", 300}},
                                    {{"m", 17}, {"k", 13}, {"n", 1100}},
                                    {{"m", 3}, {"k", 7}, {"n", 2100}}}));
  VM vm(compile(function), {.threads = 1});
  vm.run(random_inputs(function, {{"m", 2}, {"k", 500}, {"n", 500}}));
  EXPECT_LT(vm.memory_usage().needed_bytes, 500 * 500);
}

TEST(Streamed, ColumnsAreReducedRowByRow) {
  for (const char* reduction : {"reduce_mean", "reduce_max"}) {
    expect_schedule(
        "streamed",
        fmt::format("fn main(x: f32[b, k, n]) {{ y = {}(x, axes=[1])  return y }}", reduction),
        {{{"b", 0}, {"k", 3}, {"n", 3}},
         {{"b", 2}, {"k", 967}, {"n", 17}},
         {{"b", 1}, {"k", 5}, {"n", 2049}}});
  }
}

TEST(Streamed, ALongSumKeepsItsSmallTerms) {
  constexpr int64_t count = 1 << 20;
  const Tensor x = Tensor::uninitialized(DType::F32, {count, 8});
  std::ranges::fill(x.values<float>(), 0.1F);
  VM vm(compile(model("fn main(x: f32[k, n]) { y = reduce_mean(x, axes=[0])  return y }")));
  EXPECT_NEAR(vm.run(x)[0].float_at(7), 0.1, 2e-6);
}

TEST(Transposed, TilesCoverEveryShapeAndType) {
  const Settings sizes{{{"b", 2}, {"m", 1}, {"n", 70}},
                       {{"b", 1}, {"m", 0}, {"n", 9}},
                       {{"b", 1}, {"m", 70}, {"n", 3}},
                       {{"b", 2}, {"m", 64}, {"n", 16}},
                       {{"b", 1}, {"m", 83}, {"n", 131}}};
  for (const char* dtype : {"f32", "u8", "f16", "i64", "bool"}) {
    expect_schedule("transposed",
                    fmt::format(R"(fn main(x: {}[b, m, n]) {{
      y = transpose(x, order=[0, 2, 1])  return y }})",
                                dtype),
                    sizes);
  }
  expect_schedule("transposed", R"(fn main(x: f32[b, m, n], z: f32[b, n, m]) {
    zero = constant(value=f32[]{0})  less = slice(x, axis=1, start=min(m, 1), count=m - min(m, 1))
    padded = pad(less, zero, before=[0, min(m, 1), 0], after=[0, 0, 0])
    t = transpose(padded, order=[0, 2, 1])  e = exp(z)  y = add(t, e)  return y })",
                  sizes);
}

TEST(DotProducts, ServeProductsWithFewColumns) {
  expect_schedule("dot", R"(fn main(x: f32[b, m, 101], const_w: f32[101, 2]) {
    p = matmul(x, const_w)  y = sigmoid(p)  return y })",
                  {{{"b", 1}, {"m", 0}}, {{"b", 1}, {"m", 1}}, {{"b", 3}, {"m", 13}}});
  for (const int channels : {1, 2}) {
    expect_schedule("dot",
                    fmt::format(R"(fn main(x: f32[n, h, w, 20], const_w: f32[{}, 20, 2, 3]) {{
      image = transpose(x, order=[0, 3, 1, 2])
      y = conv(image, const_w, pad_before=[1, 1], pad_after=[0, 1])  return y }})",
                                channels),
                    {{{"n", 2}, {"h", 1}, {"w", 1}}, {{"n", 1}, {"h", 4}, {"w", 19}}});
  }
}

TEST(LoopNest, ShortAndInterleavedRowsAreRight) {
  for (const char* text : {
           "fn main(x: f32[3, n]) { y = transpose(x, order=[1, 0])  return y }",
           "fn main(x: f32[n, 3]) { y = transpose(x, order=[1, 0])  return y }",
           "fn main(x: f32[n, 2]) { y = softmax(x, axis=1)  return y }",
           "fn main(x: f32[n, 4], c: f32[4]) { e = exp(x)  y = add(e, c)  return y }",
           "fn main(x: u8[2, n]) { t = transpose(x, order=[1, 0])  y = reshape(t, shape=[-1])"
           "  return y }",
           "fn main(x: f32[n]) { y = slice(x, axis=0, start=n - 1, count=(n + 2) / 3, step=-3)"
           "  return y }",
           "fn main(x: f32[2, n]) { one = constant(value=f32[]{1})"
           "  y = pad(x, one, before=[1, 11], after=[0, n / 3])  return y }",
       }) {
    EXPECT_TRUE(runs_right(text, {1, 7, 8, 50, 4099})) << text;
  }
}

TEST(Fusion, KeepsTheRowsOfAProductOnTheSameWeights) {
  const Function function = model(R"(fn main(x: f32[n, 64], const_w: f32[64, 128]) {
    p = matmul(x, const_w)  rows = reshape(p, shape=[4 * n, 32])  y = relu(rows)  return y })");
  EXPECT_TRUE(runs_right(function, {{{"n", 9}}}));
  VM vm(compile(function), {.threads = 1});
  vm.run(random_inputs(function, {{"n", 100}}));
  EXPECT_LT(vm.memory_usage().needed_bytes, 3 * 100 * 128 * sizeof(float));
}

TEST(Fusion, KeepsEnoughColumnsForAVector) {
  const Function function = model(R"(fn main(x: f32[n, 64], const_w: f32[64, 128]) {
    p = matmul(x, const_w)  pairs = reshape(p, shape=[n, 64, 2])
    y = transpose(pairs, order=[1, 0, 2])  return y })");
  const Executable executable = compile(function, {.cpu = runnable_cpus().back()});
  EXPECT_EQ(executable.program().kernels.size(), 2);
  EXPECT_TRUE(runs_right(function, {{{"n", 9}}}));
}

TEST(Scatter, RunsOfNeighboursKeepTheOrderOfUpdates) {
  for (const char* combiner : {"", "add"}) {
    const Function function = model(fmt::format(R"(fn main(x: f32[n], at: i64[k], u: f32[k]) {{
      y = scatter(x, at, u, combiner="{}")  return y }})",
                                                combiner));
    VM vm(compile(function));
    const Tensor at = Tensor::zeros(DType::I64, {200});
    const Tensors inputs{random_tensor(DType::F32, {70}), at, random_tensor(DType::F32, {200})};
    // Runs that overlap, one that starts with dropped updates, and one with a stray in it.
    for (int64_t i = 0; i < 200; ++i) at.set_integer(i, i % 64 + (i < 64 ? -2 : 6));
    at.set_integer(140, 3);
    EXPECT_TRUE(vm.run(inputs)[0].identical(interpret(function, inputs)[0]));
    for (int64_t i = 0; i < 200; ++i) at.set_integer(i, i % 32 + 39);
    EXPECT_THAT(error_of([&] { vm.run(inputs); }), HasSubstr("out of range"));
  }
}

}  // namespace
}  // namespace supple::testing

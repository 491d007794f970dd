// Whole programs: what is fused, how control flow and memory are lowered, and the pipeline.

#include <gmock/gmock.h>

#include "arith/analyzer/solver.h"
#include "ir/interpreter.h"
#include "ir/ops.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;

constexpr auto perceptron = R"(
  fn main(x: f32[n, 40], const_a: f32[40, 64], const_b: f32[64], const_c: f32[64, 10]) {
    p = matmul(x, const_a)  q = add(p, const_b)  h = relu(q)
    scores = matmul(h, const_c)  y = log_softmax(scores)
    return y })";

constexpr auto lstm = R"(
  fn main(x: f32[seq, batch, 5], h0: f32[batch, 20], const_w: f32[25, 80], const_b: f32[80]) {
    none = empty_array()
    last, cell, steps = loop t in seq (h = h0, c = h0, so_far = none) {
      step = take(x, index=t)  both = concat(step, h, axis=1)
      p = matmul(both, const_w)  gates = add(p, const_b)  squashed = sigmoid(gates)
      i = slice(squashed, axis=1, start=0, count=20)  f = slice(squashed, axis=1, start=20, count=20)
      o = slice(squashed, axis=1, start=40, count=20)  raw = slice(gates, axis=1, start=60, count=20)
      g = tanh(raw)  kept = multiply(f, c)  new = multiply(i, g)  c2 = add(kept, new)
      shown = tanh(c2)  h2 = multiply(o, shown)  longer = append(so_far, h2)
      yield h2, c2, longer
    }
    y = stack(steps)
    return y, last, cell })";

constexpr auto residual_network = R"(
  fn main(x: f32[n, 3, h, w], const_a: f32[16, 3, 3, 3], const_d: f32[16, 1, 3, 3],
          const_b: f32[16, 16, 1, 1], const_fc: f32[16, 5]) {
    a = conv(x, const_a, strides=[2, 2], pad_before=[1, 1], pad_after=[1, 1])  stem = relu(a)
    d = conv(stem, const_d, groups=16, pad_before=[1, 1], pad_after=[1, 1])  inner = relu(d)
    b = conv(inner, const_b)  sum = add(b, stem)
    pooled = max_pool(sum, window=[2, 2], pad_after=[1, 1])
    mean = reduce_mean(pooled, axes=[2, 3])  y = matmul(mean, const_fc)
    return y })";

TEST(Fusion, EpiloguesJoinProductsAndSoftmaxIsOneKernel) {
  EXPECT_EQ(schedules(model(perceptron)), "contraction contraction reduction");
}

TEST(Fusion, ARecurrentStepIsOneKernelThatWritesInPlace) {
  const Function function = model(lstm);
  EXPECT_EQ(schedules(function), "contraction contraction");
  const Executable executable = compile(function);
  for (const vm::Opcode opcode : {vm::Opcode::Copy, vm::Opcode::ArrayAppend}) {
    EXPECT_EQ(count_opcodes(executable, opcode), 0);
  }
}

TEST(Fusion, ChannelsStayLastWithoutCopies) {
  // The one copy is of the image, whose three channels get their padding.
  EXPECT_EQ(schedules(model(residual_network), {.disabled_passes = {"fuse-stages"}}),
            "pointwise contraction unrolled contraction stencil contraction");
}

TEST(Fusion, LookupsAndWindowsKeepChannelsLastUntilTheResult) {
  const std::string text =
      R"(fn main(x: f32[n, 16, h, w], const_w: f32[32, 16, 1, 1], rows: i64[m]) {
    a = conv(x, const_w)  picked = gather(a, rows, axis=2)
    y = average_pool(picked, window=[1, 3], pad_after=[0, 2])  return y })";
  bool is_channels_last = false;
  const CompileOptions options{
      .after_pass = [&](const std::string& pass, const Function& f, double) {
        if (pass != "fuse") return;
        const std::string fused = to_text(f, {.most_elements = 0});
        is_channels_last = fused.find("shape=[n, m, w, 32]") != std::string::npos;
      }};
  compile(model(text), options);
  EXPECT_TRUE(is_channels_last);
}

TEST(Fusion, OneQueryReadsItsKeysWhereTheyLie) {
  const std::string text = R"(fn main(q: f32[n, 1, 64], k: f32[n, 50, 64]) {
    keys = transpose(k, order=[0, 2, 1])  scores = matmul(q, keys)  return scores })";
  EXPECT_EQ(schedules(model(text)), "stream");
  EXPECT_TRUE(runs_right(text));
}

TEST(Fusion, LayerNormIsOneKernel) {
  const std::string text = R"(fn main(x: f32[n, d], gain: f32[d], epsilon: f32[]) {
    mean = reduce_mean(x, axes=[1], keep_axes=true)  centred = subtract(x, mean)
    squares = multiply(centred, centred)  variance = reduce_mean(squares, axes=[1], keep_axes=true)
    sum = add(variance, epsilon)  size = abs(sum)  spread = sqrt(size)
    normal = divide(centred, spread)  y = multiply(normal, gain)  return y })";
  EXPECT_EQ(schedules(model(text)), "reduction");
  EXPECT_TRUE(runs_right(text));
}

TEST(Fusion, DoesNotRepeatCostlyWork) {
  EXPECT_EQ(schedules(model(R"(fn main(x: f32[n, 64], row: f32[64]) {
    e = exp(row)  y = add(x, e)  return y })")),
            "pointwise pointwise");
  EXPECT_EQ(schedules(model(R"(fn main(x: f32[n, 64], const_w: f32[64, 64]) {
    e = exp(x)  y = matmul(e, const_w)  return y })")),
            "pointwise contraction");
}

TEST(Fusion, ReshapesAndRowsAreViews) {
  const std::string text = R"(fn main(x: f32[n, 6, m]) {
    flat = reshape(x, shape=[3*n, 2*m])  rows = slice(flat, start=n, count=n)  return rows, x, x })";
  EXPECT_EQ(schedules(model(text)), "");
  EXPECT_TRUE(runs_right(text));
}

TEST(Pipeline, EveryPassVerifiesPrintsAndKeepsTheResults) {
  for (const char* text : {perceptron, lstm, residual_network}) {
    expect_right_at_every_level(text, {2, 3});
    EXPECT_TRUE(runs_right(text));
  }
}

TEST(Pipeline, CommonModelsNeedNoSolver) {
  const int64_t before = arith::solver_calls();
  for (const char* text : {perceptron, lstm, residual_network}) compile(model(text));
  EXPECT_EQ(arith::solver_calls(), before);
}

TEST(Pipeline, EqualKernelsCompileOnce) {
  const Executable executable = compile(model(R"(
    fn main(x: f32[n, 32], y: f32[m, 32], const_a: f32[32, 32], const_b: f32[32, 32]) {
      p = matmul(x, const_a)  q = matmul(y, const_b)  return p, q })"));
  const auto& kernels = executable.program().kernels;
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(kernels[0].symbol, kernels[1].symbol);
}

TEST(Pipeline, CompilesForOtherProcessors) {
  const Function function = model(residual_network);
  const Executable arm = compile(function, {.cpu = "neoverse-n1"});
  EXPECT_EQ(arm.program().architecture, "aarch64");
  EXPECT_THAT(arm.program().native_code, ::testing::StartsWith("\177ELF"));
  EXPECT_THAT(compile(function, {.cpu = "skylake-avx512"}).program().cpu_features,
              ::testing::Contains("avx512f"));
  EXPECT_THAT(error_of([&] { compile(function, {.cpu = "abacus"}); }), HasSubstr("\"abacus\""));
}

TEST(ControlFlow, BranchesOnSizesAndOnData) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[n], flag: bool[], count: i64[]) {
    on = read_integer(flag)  k = read_integer(count)
    a = if n >= 5 { part = slice(x, count=5)  e = exp(part)  yield e } else { yield x }
    b = if on != 0 { r = iota(count=max(k, 0))  f = cast(r, to=f32)  yield f } else { yield a }
    y = tanh(b)
    return a, y })"));
}

TEST(ControlFlow, CarriedValuesTradePlaces) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[n, n], y: f32[n, n], steps: f32[m]) {
    a, b, c, d, all = loop t in m (p = x, q = y, r = x, same = y) {
      turned = transpose(r, order=[1, 0])  mixed = subtract(turned, p)  next = tanh(mixed)
      yield q, p, next, same, p
    }
    return a, b, c, d, all })",
                         {0, 1, 2, 3, 4, 17}));
}

TEST(ControlFlow, CarriedValuesGrow) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[n], steps: f32[m]) {
    state, grown, older = loop t in m (s = x, so_far = x, before = x) {
      next = tanh(s)  longer = concat(so_far, next)
      kept = if t % 2 == 0 { yield s } else { yield so_far }
      yield next, longer, kept
    }
    y = negate(grown)
    return y, older })",
                         {0, 1, 2, 5, 6}));
}

TEST(ControlFlow, NestedLoopsStackTheirSteps) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[a, b, c], start: f32[c]) {
    total, all = loop i in a (outer = start) {
      rows = take(x, index=i)
      last, steps = loop j in b (inner = outer) {
        row = take(rows, index=j)  sum = add(inner, row)  next = tanh(sum)  yield next, next
      }
      yield last, steps
    }
    return total, all })",
                         {0, 1, 2, 5}));
}

TEST(ControlFlow, AWhileLoopStopsOnItsData) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[n], go: bool[]) {
    limit = constant(value=f32[]{100})  one = constant(value=f32[]{1})
    stopped, y = loop t while (more = go, value = x) {
      size = abs(value)  grown = add(size, size)  next = add(grown, one)
      least = reduce_min(next, axes=[0])  again = less(least, limit)
      yield again, next
    }
    return y })"));
}

TEST(ControlFlow, ArraysKeepWhatWasAppendedFromReusedMemory) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[n], count: i64[]) {
    k = read_integer(count)  numbers = iota(count=max(k, 0) + 2)  start = cast(numbers, to=f32)
    none = empty_array()
    state, arrays = loop t in n + 3 (s = start, so_far = none) {
      next = sin(s)  part = slice(next, count=1 + t % 2)
      first = append(so_far, next)  second = append(first, part)
      yield next, second
    }
    a = read_array(arrays, index=0)  b = read_array(arrays, index=3)  c = exp(b)
    return a, c })"));
}

TEST(ControlFlow, ACheckNamesItsSizesAndTheVmStillWorks) {
  VM vm(compile(model("fn main(a: f32[2, k], b: f32[j, 3]) { y = matmul(a, b) return y }")));
  auto run = [&](int64_t k, int64_t j) {
    return vm.run({Tensor::zeros(DType::F32, {2, k}), Tensor::zeros(DType::F32, {j, 3})});
  };
  EXPECT_EQ(error_of([&] { run(4, 5); }),
            "matmul: inner dimensions differ (4 and 5): f32[2, 4] and f32[5, 3]");
  EXPECT_TRUE(run(4, 4)[0].identical(Tensor::zeros(DType::F32, {2, 3})));
}

TEST(ControlFlow, AnInputSizeMayBeAnExpression) {
  VM vm(compile(
      model(R"(fn main(x: f32[n], "{y}": f32[2*n + 1]) { z = concat(x, "{y}") return z })")));
  auto run = [&](int64_t size) {
    return vm.run({Tensor::zeros(DType::F32, {2}), Tensor::zeros(DType::F32, {size})});
  };
  EXPECT_EQ(run(5)[0].size(), 7);
  EXPECT_EQ(error_of([&] { run(4); }), "input \"{y}\" has size 4 on axis 0, but 2*n + 1 is 5");
}

}  // namespace
}  // namespace supple::testing

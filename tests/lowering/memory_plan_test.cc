#include <gmock/gmock.h>

#include "ir/ops.h"
#include "lowering/llvm/native_code.h"
#include "lowering/pipeline.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;

MemoryUsage usage_at(const Executable& executable, const Function& function,
                     const SymbolValues& sizes) {
  VM vm(executable);
  vm.run(random_inputs(function, sizes));
  return vm.memory_usage();
}

/// The arena holds every temporary, and is no larger than what an unplanned build has live at once.
void expect_tight_plan(const std::string& text,
                       const std::vector<int64_t>& sizes = {1, 4, 16, 48}) {
  const Function function = model(text);
  const Executable planned = compile(function);
  const Executable unplanned = compile(function, {.disabled_passes = {"plan-memory"}});
  for (const SymbolValues& setting : size_grid(function, sizes)) {
    const MemoryUsage usage = usage_at(planned, function, setting);
    EXPECT_EQ(usage.heap_bytes, 0);
    EXPECT_EQ(usage.arena_bytes, usage_at(unplanned, function, setting).heap_bytes);
  }
  expect_right_at_every_level(text, {0, 1, 3, 7});
}

std::vector<std::string> arena_of(const std::string& text) {
  return compile(model(text)).program().function().arena.back().choices;
}

TEST(MemoryPlan, AChainNeedsTwoBuffersHoweverLongItIs) {
  BlockBuilder b;
  Var x = b.parameter("x", f32({symbol("n"), 32}));
  for (uint64_t layer = 0; layer < 9; ++layer) {
    x = b.emit(ops::MatMul{}, x, b.constant(random_tensor(DType::F32, {32, 32}, layer)));
  }
  const Function function = b.finish({x});
  const Executable executable = compile(function);
  EXPECT_THAT(executable.program().function().arena.back().choices, ElementsAre("256*n"));
  EXPECT_EQ(count_opcodes(executable, vm::Opcode::Allocate), 0);
  EXPECT_TRUE(runs_right(function, size_grid(function)));
}

TEST(MemoryPlan, AProductOfManySymbolsDoesNotOverflowItsGuesses) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[a, b, c, d, e, f, g, h, i, j]) {
    s = softmax(x, axis=0)  y = softmax(s, axis=9)  return y })",
                         {1, 2}));
}

TEST(MemoryPlan, SmallBuffersShareWhatALargeOneLeft) {
  expect_tight_plan(R"(fn main(x: f32[n, 16], const_up: f32[16, 96], const_down: f32[96, 16],
                               const_w: f32[16, 16]) {
    wide = matmul(x, const_up)  a = matmul(wide, const_down)
    b = matmul(a, const_w)  c = matmul(b, const_w)  d = matmul(c, const_w)
    ab = concat(a, b, c, d, axis=1)  y = softmax(ab, axis=0)
    return y })");
}

TEST(MemoryPlan, OnePlanIsTightWhicheverSizeIsLarger) {
  const std::string text = R"(fn main(x: f32[n, 16], keys: f32[16, m], values: f32[m, 16],
                                      const_up: f32[16, 64], const_down: f32[64, 16]) {
    wide = matmul(x, const_up)  q = matmul(wide, const_down)
    scores = matmul(q, keys)  mixed = matmul(scores, values)
    again = matmul(mixed, const_up)  y = matmul(again, const_down)
    return y })";
  expect_tight_plan(text, {1, 16, 256});
}

TEST(MemoryPlan, AResultOverwritesAnInputThatIsDead) {
  const std::string text = R"(fn main(x: f32[n, 16], const_w: f32[16, 16]) {
    a = matmul(x, const_w)  b = matmul(a, const_w)  c = matmul(b, const_w)  d = add(c, a)
    y = matmul(d, const_w)
    return y })";
  EXPECT_THAT(arena_of(text), ElementsAre("128*n"));
  EXPECT_THAT(compile(model(text), {.disabled_passes = {"overwrite-dead-inputs"}})
                  .program()
                  .functions[0]
                  .arena.back()
                  .choices,
              ElementsAre("192*n"));
  expect_tight_plan(text);
}

TEST(MemoryPlan, AnInputIsKeptIfItIsReadElsewhereOrLater) {
  for (const char* rest :
       {"t = transpose(a, order=[1, 0])  s = add(c, t)",
        "h = add(c, a)  g = matmul(h, h)  s = matmul(g, a)", "p = matmul(a, b)  s = add(p, a)",
        "s = loop t in 3 (h = c) { p = matmul(h, x)  q = add(p, a)"
        "  r = matmul(q, x)  yield r }"}) {
    EXPECT_TRUE(runs_right(fmt::format(R"(fn main(x: f32[n, n]) {{
      a = matmul(x, x)  b = matmul(a, x)  c = matmul(b, x)  {}  y = matmul(s, x)
      return y }})",
                                       rest),
                           {0, 1, 5, 19}))
        << rest;
  }
}

TEST(MemoryPlan, ReshapesAndContiguousSlicesAreViews) {
  const std::string text = R"(fn main(x: f32[n, 16], const_w: f32[16, 16]) {
    a = matmul(x, const_w)  back = slice(a, start=n/2, count=n - n/2)
    flat = reshape(back, shape=[16*(n - n/2)])
    y = loop t in 2 (s = flat) { next = softmax(s, axis=0)  yield next }
    return y })";
  EXPECT_EQ(schedules(model(text)), "contraction reduction");
  EXPECT_TRUE(runs_right(text));
}

TEST(MemoryPlan, ProducersWriteStraightIntoAConcat) {
  for (const int64_t axis : {0, 1}) {
    const std::string text = fmt::format(
        R"(fn main(x: f32[n, 8], z: f32[n, 24], const_a: f32[8, 24], const_b: f32[24, 24]) {{
      a = matmul(x, const_a)  b = matmul(z, const_b)  c = softmax(z, axis=1)
      all = concat(a, z, b, c, axis={})  y = relu(all)
      return y }})",
        axis);
    EXPECT_EQ(schedules(model(text)), "contraction pointwise contraction reduction");
    EXPECT_THAT(arena_of(text), ElementsAre("0"));
    expect_right_at_every_level(text, {0, 1, 7, 17});
  }
}

TEST(MemoryPlan, ConvolutionsWriteTheirOwnChannels) {
  const std::string text = R"(fn main(x: f32[n, 4, h, w], const_a: f32[5, 4, 1, 1],
                                      const_b: f32[19, 4, 1, 1], const_c: f32[8, 24, 1, 1]) {
    a = conv(x, const_a)  b = conv(x, const_b)  both = concat(a, b, axis=1)  y = conv(both, const_c)
    return y })";
  EXPECT_THAT(schedules(model(text)), ::testing::StartsWith("contraction contraction contraction"));
  EXPECT_TRUE(runs_right(text, {1, 2, 7}));
}

TEST(MemoryPlan, ABranchThatIsNotTakenNeedsNoRoom) {
  expect_tight_plan(R"(fn main(x: f32[n, 16], const_up: f32[16, 256], const_down: f32[256, 16],
                               const_w: f32[16, 16]) {
    a = matmul(x, const_w)
    b = if n > 4 { wide = matmul(a, const_up)  c = matmul(wide, const_down)  yield c }
        else { d = matmul(a, const_w)  yield d }
    y = matmul(b, const_w)
    return y })");
}

TEST(MemoryPlan, WhatALoopReadsStaysLiveThroughIt) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[n, n], steps: f32[m]) {
    outside = exp(x)
    y = loop t in m (s = x) {
      a = matmul(s, outside)  b = softmax(a, axis=0)  c = matmul(b, b)  d = matmul(c, x)  yield d
    }
    return y })",
                         {0, 1, 3, 5}));
}

TEST(MemoryPlan, TheElementsOfArraysAreInTheArena) {
  expect_tight_plan(R"(fn main(x: f32[n, 16], steps: f32[m], const_w: f32[16, 16]) {
    none = empty_array()  first = matmul(x, const_w)  one = append(none, first)
    last, all = loop t in m (s = x, so_far = one) {
      a = matmul(s, const_w)  next = tanh(a)  longer = append(so_far, next)  yield next, longer
    }
    middle = read_array(all, index=m/2)  y = matmul(middle, const_w)
    return y })");
}

TEST(MemoryPlan, ALoopKeepsNoMoreThanItReturns) {
  const Function function = model(R"(fn main(x: f32[64, 16], steps: f32[m], const_w: f32[16, 16]) {
    none = empty_array()
    last, rows, latest = loop t in m (s = x, so_far = none, unused = none) {
      sum = reduce_sum(s, axes=[0])  z = add(x, sum)  a = matmul(z, const_w)  b = softmax(a, axis=1)
      part = slice(b, count=1 + t % 2)  longer = append(so_far, part)
      shorter = slice(b, count=63 + t % 2)  only = append(none, b)
      yield shorter, longer, only
    }
    y = read_array(rows, index=0)  z = read_array(latest, index=0)
    return last, y, z })");
  const Executable executable = compile(function);
  const auto bytes_at = [&](int64_t trips) {
    const MemoryUsage usage = usage_at(executable, function, {{"m", trips}});
    return usage.arena_bytes + usage.heap_bytes;
  };
  EXPECT_EQ(bytes_at(110) - bytes_at(10), 150 * 16 * 4);
  EXPECT_TRUE(runs_right(function, size_grid(function)));
}

TEST(MemoryPlan, ASizeFromDataOpensAFurtherRegion) {
  const std::string text = R"(fn main(x: f32[n, 8], count: i64[], const_w: f32[8, 8]) {
    h = matmul(x, const_w)  k = read_integer(count)  rows = slice(h, count=min(max(k, 0), n))
    a = matmul(rows, const_w)  b = matmul(a, const_w)  c = matmul(b, const_w)  y = matmul(c, const_w)
    return y })";
  // Or the first product would wait for the size too.
  const Executable executable = compile(model(text), {.disabled_passes = {"hoist-slices"}});
  EXPECT_EQ(count_opcodes(executable, vm::Opcode::Arena), 2);
  EXPECT_EQ(count_opcodes(executable, vm::Opcode::Allocate), 0);
  EXPECT_TRUE(runs_right(text));
}

TEST(Pipeline, OnlyPassesThatImproveTheResultCanBeDisabled) {
  const Function function =
      model(R"(fn main(x: f32[n, 4, h], const_w: f32[8, 4, 3], s0: f32[n, 8]) {
    c = conv(x, const_w)  none = empty_array()
    s, all = loop t in h - 2 (state = s0, so_far = none) {
      step = take(c, axis=2, index=t)  sum = add(step, state)  next = tanh(sum)
      longer = append(so_far, next)  yield next, longer
    }
    y = stack(all)
    return s, y })");
  const Pipeline pipeline = Pipeline::standard();
  for (const supple::Pass& pass : pipeline.passes()) {
    const auto build = [&] { return compile(function, {.disabled_passes = {pass.name}}); };
    if (pass.required) {
      EXPECT_THAT(error_of(build), ::testing::HasSubstr("is not a pass that can be disabled"));
      continue;
    }
    VM vm(build());
    const Runner run = [&](const Tensors& inputs) { return vm.run(inputs); };
    EXPECT_TRUE(agrees_with_interpreter(function, run, {{{"n", 3}, {"h", 6}}})) << pass.name;
  }
}

TEST(OverwriteDeadInputs, KeepsTheHostsMemoryApartFromADevices) {
  const Function function = model(R"(fn main(x: f32[m, 32]) {
    flat = reshape(x, shape=[32*m])  none = slice(flat, start=32*m)
    stacked = loop t in 1 () { yield none }
    all = less_equal(flat, flat)  y = where(all, stacked, stacked)  return y })");
  EXPECT_TRUE(runs_right(function, {{{"m", 0}}}));
}

}  // namespace
}  // namespace supple::testing

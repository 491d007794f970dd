#include "transforms/schedule.h"

#include <gmock/gmock.h>

#include <random>

#include "ir/loops/rewrite.h"
#include "ir/ops/memory.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using loops::Schedule;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Level = Schedule::Level;

const std::string head = "kernel by_hand(n, m) { input a: f32[n, m]  input b: f32[m, m]  ";

const std::string in_a_variable = head + R"(output y: f32[n, m]
  for i in n { for j in m {
    var sum = f32(0)
    for k in m { sum = sum + a[i * m + k] * b[k * m + j] }
    y[i * m + j] = sum } } })";

const std::string in_the_output = head + R"(output y: f32[n, m]
  for i in n {
    let row = i * m
    for z in m { y[row + z] = f32(0) }
    for k in m { for j in m { y[row + j] = y[row + j] + a[row + k] * b[k * m + j] } } } })";

const std::string running_sums = head + R"(output y: f32[n, m]
  for i in n { for j in m {
    if j == 0 { y[i * m] = a[i * m] } else { y[i * m + j] = y[i * m + j - 1] + a[i * m + j] } } } })";

/// Each element needs the one above and to its right.
const std::string skewed = head + R"(output y: f32[n, m]
  for i in n { for j in m {
    var x = a[i * m + j]
    if i >= 1 && j + 1 < m { x = x + y[(i - 1) * m + j + 1] }
    y[i * m + j] = x } } })";

const std::string with_scratch = head + R"(output y: f32[n, m]  local t: f32[4]
  for i in n { for j in m {
    for p in 4 { t[p] = a[i * m + j] + cast(f32, index(p)) }
    y[i * m + j] = t[j % 4] * t[3] } } })";

const std::string with_carried_local = head + R"(output y: f32[n, m]  local t: f32[1]
  for i in n { for j in m {
    if i == 0 && j == 0 { t[0] = f32(0) }
    t[0] = t[0] * f32(0.5) + a[i * m + j]
    y[i * m + j] = t[0] } } })";

const std::string totals = head + R"(output y: f32[n]
  for i in n {
    var sum = f32(0)
    for j in m { for k in m { sum = sum + a[i * m + j] * b[k * m + j] } }
    y[i] = sum } })";

const std::string triangle = head + R"(output y: f32[n]
  for i in n {
    var sum = f32(0)
    for j in m { for k in j { sum = sum * f32(0.5) + b[j * m + k] * a[i * m + k] } }
    y[i] = sum } })";

Function calling(const loops::KernelRef& kernel) {
  const Dim n = symbol("rows");
  const Dim m = symbol("columns");
  BlockBuilder b;
  const Var first = b.parameter("a", f32({n, m}));
  return b.finish({b.emit(ops::CallKernel{kernel, {n, m}}, first, b.parameter("b", f32({m, m})))});
}

/// Compares with the interpreter on the kernel as it was written.
::testing::AssertionResult computes_alike(const std::string& text, const loops::KernelRef& kernel,
                                          const std::string& target) {
  loops::Kernel eager = *kernel;
  eager.work = 1 << 30;  // so that all threads take part
  VM vm(compile(calling(std::make_shared<const loops::Kernel>(eager)), options_for(target)),
        {.threads = 3});
  const Runner run = [&](const Tensors& in) {
    return vm.run({fenced(in[0], true), fenced(in[1], true)});
  };
  Settings settings;
  for (const auto& [rows, columns] : {std::pair{0, 3}, {2, 0}, {1, 1}, {8, 16}, {13, 19}})
    settings.push_back({{"rows", rows}, {"columns", columns}});
  auto result = agrees_with_interpreter(calling(parse_kernel(text)), run, settings);
  if (const std::string fault = take_device_fault(); !fault.empty())
    result = ::testing::AssertionFailure() << fault;
  return result << "\n" << to_text(*kernel);
}

std::string refusal(const std::string& text, const std::function<void(Schedule&)>& steps) {
  return error_of([&] {
    Schedule s(*parse_kernel(text));
    steps(s);
    s.finish();
  });
}

TEST(HandWrittenKernels, RunOnOneThreadWithoutAParallelLoop) {
  for (const std::string& text : {in_the_output, running_sums, with_carried_local}) {
    for (const std::string& target : runnable_targets())
      EXPECT_TRUE(computes_alike(text, parse_kernel(text), target));
  }
}

TEST(HandWrittenKernels, RunIfTheyStateNoWork) {
  loops::Kernel kernel = *parse_kernel(in_a_variable);
  kernel.work = 0;
  const Function function = calling(std::make_shared<const loops::Kernel>(kernel));
  EXPECT_TRUE(runs_right(function, size_grid(function)));
}

TEST(HandWrittenKernels, MayHaveAnyName) {
  EXPECT_TRUE(runs_right(R"(
    kernel sinf(n) { input x: f32[n]  output y: f32[n]  for i in n { y[i] = sin(x[i]) } }
    kernel kernel_0(n) { input x: f32[n]  output y: f32[n]  for i in n { y[i] = x[i] * x[i] } }
    kernel "a b"(n) { input x: f32[n]  output y: f32[n]  for i in n { y[i] = x[i] + f32(1) } }
    fn main(x: f32[n]) {
      a = call_kernel(x, kernel=sinf, symbols=[n])  b = call_kernel(a, kernel=kernel_0, symbols=[n])
      c = call_kernel(b, kernel="a b", symbols=[n])  d = tanh(c)
      return d })"));
}

TEST(HandWrittenKernels, AreVerifiedBeforeTheyAreCompiled) {
  const auto broken = parse_kernel(head + "output y: f32[n] for i in n { y[i] = a[nowhere] } }");
  EXPECT_THAT(error_of([&] { compile(calling(broken)); }), HasSubstr("nowhere is not in scope"));
}

TEST(Schedule, TilesAProductForTheCpu) {
  Schedule s(*parse_kernel(in_a_variable));
  const auto [i_outer, i_inner] = s.split("i", 4);
  const auto [j_outer, j_inner] = s.split("j", 16);
  s.reorder({i_outer, j_outer, i_inner, j_inner});
  s.parallel(i_outer);
  s.parallel(j_outer);
  s.unroll(i_inner);
  s.vectorize(j_inner, 8);
  EXPECT_THAT(s.loops(), ElementsAre("i_outer", "j_outer", "i_inner", "j_inner", "k"));
  EXPECT_EQ(s.extent(j_outer), ceil_div(symbol("m"), 16));
  const loops::KernelRef kernel = s.finish();
  EXPECT_EQ(kernel->cost->operations, parse_dim("2 * n * m * m"));
  EXPECT_EQ(to_text(*parse_kernel(to_text(*kernel))), to_text(*kernel));
  for (const std::string& target : runnable_targets())
    EXPECT_TRUE(computes_alike(in_a_variable, kernel, target));
}

TEST(Schedule, GivesWholeTilesALoopWithoutAGuard) {
  Schedule s(*parse_kernel(in_a_variable));
  s.vectorize(s.split("j", 8).inner, 8);
  std::vector<bool> guarded;
  loops::for_each_statement(s.finish()->body, [&](const loops::Stmt& statement) {
    const auto* loop = statement.as<loops::For>();
    if (loop != nullptr && loop->kind == loops::For::Kind::Vector)
      guarded.push_back(loop->body[0].as<loops::Branch>() != nullptr);
  });
  EXPECT_THAT(guarded, ElementsAre(false, true));
}

TEST(Schedule, AllowsWhatKeepsTheResults) {
  const auto swap = [](const char* a, const char* b) {
    return [=](Schedule& s) { s.reorder({a, b}); };
  };
  EXPECT_EQ(refusal(in_the_output, swap("j", "k")), "no error");
  EXPECT_EQ(refusal(running_sums, swap("j", "i")), "no error");
  EXPECT_EQ(refusal(with_scratch, swap("j", "i")), "no error");
  EXPECT_EQ(refusal(totals, swap("k", "j")), "no error");
  EXPECT_EQ(refusal(running_sums, [](Schedule& s) { s.parallel("i"); }), "no error");
  EXPECT_EQ(refusal(with_scratch, [](Schedule& s) { s.parallel("i"); }), "no error");
  EXPECT_EQ(refusal(skewed, [](Schedule& s) { s.vectorize("j", 4); }), "no error");
}

TEST(Schedule, RefusesWhatCouldChangeThem) {
  const auto swap = [](const char* a, const char* b) {
    return [=](Schedule& s) { s.reorder({a, b}); };
  };
  const auto parallel = [](const char* loop) { return [=](Schedule& s) { s.parallel(loop); }; };
  EXPECT_THAT(refusal(skewed, swap("j", "i")), HasSubstr("an element of y"));
  EXPECT_THAT(refusal(with_carried_local, swap("j", "i")), HasSubstr("an element of t"));
  EXPECT_THAT(refusal(triangle, swap("k", "j")), HasSubstr("the extent of k depends on j"));
  EXPECT_THAT(refusal(in_a_variable, swap("k", "j")), HasSubstr("directly within"));
  EXPECT_THAT(refusal(running_sums, parallel("j")), HasSubstr("races with"));
  EXPECT_THAT(refusal(skewed, parallel("j")), HasSubstr("races with"));
  EXPECT_THAT(refusal(with_carried_local, parallel("i")), HasSubstr("t may pass"));
  EXPECT_THAT(refusal(with_scratch, parallel("p")), HasSubstr("t may pass"));
  EXPECT_THAT(refusal(in_a_variable, [](Schedule& s) { s.vectorize("k", 4); }),
              HasSubstr("assigns to sum"));
  EXPECT_THAT(refusal(running_sums, [](Schedule& s) { s.vectorize("j", 4); }),
              HasSubstr("races with"));
  EXPECT_THAT(refusal(running_sums, [](Schedule& s) { s.bind("j", Level::Threads); }),
              HasSubstr("races with"));
  EXPECT_THAT(refusal(triangle,
                      [](Schedule& s) {
                        const auto [outer, inner] = s.split("k", 2);
                        s.reorder({inner, outer});
                      }),
              HasSubstr("the variable sum"));
}

TEST(Schedule, NamesMistakes) {
  const auto of = [](const std::function<void(Schedule&)>& steps) {
    return refusal(in_a_variable, steps);
  };
  EXPECT_THAT(of([](Schedule& s) { s.parallel("x"); }), HasSubstr("its loops are i, j, k"));
  EXPECT_THAT(of([](Schedule& s) { s.split("i", 0); }), HasSubstr("split by 0"));
  EXPECT_THAT(of([](Schedule& s) { s.vectorize("j", 3); }), HasSubstr("power of two"));
  EXPECT_THAT(of([](Schedule& s) { s.unroll("j"); }), HasSubstr("split it first"));
  EXPECT_THAT(of([](Schedule& s) {
                s.vectorize("i", 4);
                s.vectorize("j", 4);
              }),
              HasSubstr("j lies within a vector loop"));
  EXPECT_THAT(
      refusal(head + "output y: f32[m, m] for i in m { for j in i { y[i * m + j] = b[j] } } }",
              [](Schedule& s) {
                s.parallel("i");
                s.parallel("j");
              }),
      HasSubstr("j depends on i, which it joins"));
  EXPECT_THAT(of([](Schedule& s) { s.reorder({"i", "i"}); }), HasSubstr("named twice"));
  EXPECT_THAT(of([](Schedule& s) {
                s.parallel("i");
                s.split("i", 2);
              }),
              HasSubstr("already"));
}

#ifdef SUPPLE_GPU_SIM
TEST(HandWrittenKernels, KeepTheOrderOfTheirVectorsOnAGpu) {
  const std::string text = head + R"(output y: f32[n, m]
    parallel for i in n { vector(4) for j in m {
      var x = a[i * m + j]
      if j >= 4 { x = x + y[i * m + j - 4] }
      y[i * m + j] = x } } })";
  EXPECT_TRUE(computes_alike(text, parse_kernel(text), "cuda"));
}

TEST(Schedule, SeesAReadThroughAWindow) {
  const std::string text = head + R"(output y: f32[n, m]  window w: f32[2]
    for z in n * m { y[z] = f32(0) }
    if n * m >= 2 { place w at y[0]
      for i in n { for j in m { y[i * m + j] = y[i * m + j] + (a[i * m + j] + w[1]) } } } })";
  EXPECT_THAT(refusal(text, [](Schedule& s) { s.reorder({"j", "i"}); }),
              HasSubstr("an element of y"));
}

TEST(Schedule, ThreadsWaitForWhatTheirBlockReads) {
  const std::string text = head + R"(output y: f32[n, m]
    for i in n {
      for j in m { y[i * m + j] = a[i * m + j] + f32(1) }
      if m >= 1 { var first = y[i * m]  for q in m { y[i * m + q] = y[i * m + q] * first } } } })";
  Schedule s(*parse_kernel(text));
  s.bind("i", Level::Blocks);
  s.bind("j", Level::Threads);
  s.bind("q", Level::Threads);
  EXPECT_TRUE(computes_alike(text, s.finish(), "cuda"));
}

TEST(Schedule, BindsLoopsOfAnyExtent) {
  for (const bool splits : {false, true}) {
    Schedule s(*parse_kernel(in_a_variable));
    std::vector<std::string> blocks{"i"};
    std::vector<std::string> threads{"j"};
    if (splits) {
      const auto [i_outer, i_inner] = s.split("i", 4);
      const auto [j_outer, j_inner] = s.split("j", 8);
      s.reorder({i_outer, j_outer, i_inner, j_inner});
      blocks = {i_outer, j_outer};
      threads = {i_inner, j_inner};
    }
    for (const std::string& loop : blocks) s.bind(loop, Level::Blocks);
    for (const std::string& loop : threads) s.bind(loop, Level::Threads);
    const loops::KernelRef kernel = s.finish();
    EXPECT_EQ(kernel->body[0].as<loops::For>()->width, splits ? 32 : 128);
    EXPECT_TRUE(computes_alike(in_a_variable, kernel, "cuda"));
    EXPECT_THAT(error_of([&] { compile(calling(kernel)); }), HasSubstr("--target cuda"));
  }
}
#endif

void take_random_step(Schedule& s, bool for_gpu, std::mt19937& random) {
  const std::vector<std::string> names = s.loops();
  const auto any = [&] { return names[random() % names.size()]; };
  const std::string loop = any();
  switch (random() % 7) {
    case 0:
    case 1: s.split(loop, std::array{1, 2, 3, 4, 8}.at(random() % 5)); break;
    case 2: s.reorder({loop, any()}); break;
    case 3: s.vectorize(loop, 1 << (random() % 5)); break;
    case 4: s.unroll(loop); break;
    case 5: for_gpu ? s.bind(loop, Level::Threads) : s.parallel(loop); break;
    default: for_gpu ? s.bind(names[0], Level::Blocks) : s.parallel(names[0]);
  }
}

TEST(RandomSchedules, AreRefusedOrRight) {
  // Each repetition of the test draws others.
  static uint32_t seed = 0;
  const std::vector<std::string> targets = runnable_targets();
  int64_t taken = 0;
  for (const std::string& text : {in_a_variable, in_the_output, running_sums, skewed, with_scratch,
                                  with_carried_local, totals, triangle}) {
    ++seed;
    for (const std::string& target : targets) {
      std::mt19937 random(seed);
      Schedule s(*parse_kernel(text));
      for (int step = 0; step < 10; ++step) {
        error_of([&] {
          Schedule trial = s;
          take_random_step(trial, target == "cuda", random);
          trial.finish();
          s = trial;
          ++taken;
        });
      }
      ASSERT_TRUE(computes_alike(text, s.finish(), target));
    }
  }
  EXPECT_GT(taken, 16 * std::ssize(targets));
}

}  // namespace
}  // namespace supple::testing

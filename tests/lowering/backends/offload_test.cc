// Which chains a back end gets, and how the VM calls its library.

#include <gmock/gmock.h>

#include <set>

#include "lowering/backends/registry.h"
#include "tests/lowering/compiled.h"
#include "tests/vm/allocations.h"
#include "vm/libraries/open.h"

namespace supple::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Sizes = std::vector<int64_t>;
using Names = std::vector<std::string>;

/// What the VM has asked of the libraries below.
struct Log {
  std::vector<LibraryCall> planned;
  int64_t live_plans = 0;
  int64_t runs = 0;
  std::set<void*> workspaces;
  bool computes = true;
} seen;

class WatchedPlan : public LibraryPlan {
 public:
  explicit WatchedPlan(std::unique_ptr<LibraryPlan> inner) : inner_(std::move(inner)) {
    ++seen.live_plans;
  }
  ~WatchedPlan() override { --seen.live_plans; }

  int64_t workspace_bytes() const override { return inner_->workspace_bytes() + (1 << 16); }
  void run(std::span<void* const> tensors, void* workspace, void* stream) override {
    ++seen.runs;
    seen.workspaces.insert(workspace);
    std::memset(workspace, 0xff, workspace_bytes());
    if (seen.computes) inner_->run(tensors, workspace, stream);
  }

 private:
  std::unique_ptr<LibraryPlan> inner_;
};

class Watched : public Library {
 public:
  explicit Watched(const LibraryOptions& options) : inner_(vm::libraries::open_onednn(options)) {}

  std::unique_ptr<LibraryPlan> plan(const LibraryCall& call) override {
    seen.planned.push_back(call);
    return std::make_unique<WatchedPlan>(inner_->plan(call));
  }

 private:
  std::unique_ptr<Library> inner_;
};

/// oneDNN's patterns under another name, with calls that cost nothing.
Backend like_onednn(const std::string& name, bool takes_symbols) {
  Backend backend = choose_backends({.offload = Names{"onednn"}}).backends[0];
  backend.name = name;
  backend.call_cost = 0;
  for (Pattern& pattern : backend.patterns) pattern.takes_symbols = takes_symbols;
  return backend;
}

class Offload : public ::testing::Test {
 protected:
  Offload() {
    [[maybe_unused]] static const bool registered = [] {
      for (const std::string name : {"fixed", "symbolic"}) {
        register_backend(like_onednn(name, name == "symbolic"));
        register_library(name,
                         [](const LibraryOptions& o) { return std::make_unique<Watched>(o); });
      }
      register_backend(like_onednn("absent", true));
      return true;
    }();
    seen = {};
  }
};

Executable offloaded(const Function& function, const std::string& backend,
                     CompileOptions options = {}) {
  options.offload = Names{backend};
  return compile(function, options);
}

/// The number of inputs of each library call.
Sizes inputs_of_calls(const Executable& executable) {
  Sizes counts;
  for (const vm::KernelInfo& kernel : executable.program().kernels) {
    if (!kernel.library.empty()) counts.push_back(std::ssize(kernel.inputs));
  }
  return counts;
}

Names reasons(const Executable& executable) {
  Names found;
  for (const auto& [origin, reason] : executable.program().function().not_offloaded)
    found.push_back(reason);
  return found;
}

::testing::AssertionResult agrees(const Function& function, const Executable& executable,
                                  const Settings& settings) {
  VM vm(executable, {.threads = 2});
  const Runner run = [&](const Tensors& inputs) {
    Tensors guarded;
    for (const Tensor& input : inputs) guarded.push_back(fenced(input, true));
    return vm.run(guarded);
  };
  return agrees_with_interpreter(function, run, settings, 2e-5);
}

constexpr const char* dense = R"(fn main(x: f32[n, 24], const_w: f32[24, 10], const_b: f32[10]) {
  p = matmul(x, const_w)  q = add(p, const_b)  y = relu(q)
  return y })";

TEST_F(Offload, CallsOfFixedSizesMayFollowEachOther) {
  const Function function = model(R"(fn main(x: f32[4, 24], const_w: f32[24, 24]) {
    p = matmul(x, const_w)  y = matmul(p, const_w)  return y })");
  const Executable executable = offloaded(function, "fixed");
  EXPECT_THAT(inputs_of_calls(executable), ElementsAre(2, 2));
  EXPECT_TRUE(agrees(function, executable, {{}}));
}

TEST_F(Offload, DeclaredRangesDecideWhatIsTooSmall) {
  const Function function = model(dense);
  EXPECT_THAT(inputs_of_calls(offloaded(function, "onednn", {.ranges = {{"n", {1, 2}}}})),
              IsEmpty());
  EXPECT_THAT(inputs_of_calls(offloaded(function, "onednn", {.ranges = {{"n", {1000, {}}}}})),
              ElementsAre(3));
}

TEST_F(Offload, StaticOnlyBackEndGetsExactlyTheStaticConvolution) {
  const Function function = model(R"(
    fn main(x: f32[1, 8, h, w], z: f32[1, 6, 5, 5], const_a: f32[16, 8, 3, 3],
            const_b: f32[16, 6, 3, 3]) {
      first = conv(x, const_a, pad_before=[1, 1], pad_after=[1, 1])
      second = conv(z, const_b, pad_before=[1, 1], pad_after=[1, 1])
      y = add(first, second)
      return y })");
  const Executable executable = offloaded(function, "fixed");
  EXPECT_THAT(inputs_of_calls(executable), ElementsAre(2));
  EXPECT_THAT(reasons(executable), ElementsAre(HasSubstr("only fixed sizes")));
  EXPECT_TRUE(agrees(function, executable, {{{"h", 5}, {"w", 5}}, {{"h", 1}, {"w", 5}}}));
  ASSERT_EQ(seen.planned.size(), 1);
  EXPECT_EQ(seen.planned[0].inputs[1].shape, Sizes({16, 6, 3, 3}));
}

TEST_F(Offload, StaticOnlyBackEndGetsTheBucketVariants) {
  const Function function = model(dense);
  const Executable executable = offloaded(function, "fixed", {.buckets = {{{"n", {2, 8}}}}});
  EXPECT_THAT(inputs_of_calls(executable), ElementsAre(3, 3));
  EXPECT_THAT(reasons(executable), ElementsAre(HasSubstr("only fixed sizes")));

  EXPECT_TRUE(agrees(function, executable, {{{"n", 0}}, {{"n", 1}}, {{"n", 5}}, {{"n", 9}}}));
  EXPECT_EQ(seen.runs, 0);
  EXPECT_TRUE(agrees(function, executable, {{{"n", 2}}, {{"n", 8}}}));
  ASSERT_EQ(seen.planned.size(), 2);
  EXPECT_EQ(seen.planned[0].inputs[0].shape, Sizes({2, 24}));
  EXPECT_EQ(seen.planned[1].inputs[0].shape, Sizes({8, 24}));
  EXPECT_FALSE(seen.planned[0].inputs[0].constant);
  EXPECT_TRUE(seen.planned[0].inputs[1].constant);
}

TEST_F(Offload, OneSymbolicArgumentKeepsAConcatFromAStaticOnlyBackEnd) {
  auto calls_in = [](const std::string& text, bool takes_symbols) {
    const Backend joiner{"joiner", "cpu", {{"join", {{{"concat"}}}, takes_symbols}}};
    const Pass pass = [&](const Function& f) { return offload(f, {.backends = {joiner}}); };
    EXPECT_TRUE(preserves_results(model(text), pass));
    return count_ops(pass(model(text)), "call_library");
  };
  auto joined = [](const std::string& middle) {
    return "fn main(a: f32[2, 4], b: f32[" + middle +
           ", 4], c: f32[3, 4]) { y = concat(a, b, c)  return y }";
  };
  EXPECT_EQ(calls_in(joined("5"), false), 1);
  EXPECT_EQ(calls_in(joined("n"), false), 0);
  EXPECT_EQ(calls_in(joined("n"), true), 1);
  // Here the result's size is fixed, as is the first argument's.
  EXPECT_EQ(calls_in(R"(fn main(a: f32[8], cut: f32[n]) {
    front = slice(a, count=min(n, 8))  back = slice(a, start=min(n, 8), count=8 - min(n, 8))
    y = concat(a, back, front)
    return y })",
                     false),
            0);
}

TEST_F(Offload, SecondReaderEndsTheChain) {
  // As one partition, the product and the sum would both feed and need the bias.
  const Function cyclic = model(R"(fn main(x: f32[n, 24], const_w: f32[24, 10]) {
    p = matmul(x, const_w)  bias = reduce_sum(p, axes=[0])  q = add(p, bias)  y = relu(q)
    return y })");
  const Executable alone = offloaded(cyclic, "symbolic");
  EXPECT_THAT(inputs_of_calls(alone), ElementsAre(2));
  EXPECT_TRUE(agrees(cyclic, alone, size_grid(cyclic)));

  const Function returned = model(R"(fn main(x: f32[n, 24], const_w: f32[24, 10], b: f32[10]) {
    p = matmul(x, const_w)  q = add(b, p)  y = relu(q)
    return y, q })");
  const Executable with_bias = offloaded(returned, "symbolic");
  EXPECT_THAT(inputs_of_calls(with_bias), ElementsAre(3));
  EXPECT_TRUE(agrees(returned, with_bias, size_grid(returned)));
}

TEST_F(Offload, SmallChainsStayAndSayWhy) {
  const Executable product = offloaded(bind_symbols(model(dense), {{"n", 2}}), "onednn");
  EXPECT_THAT(inputs_of_calls(product), IsEmpty());
  EXPECT_THAT(reasons(product), ElementsAre("onednn: it is too small to pay for the call"));

  const Executable convolution = offloaded(model(R"(
    fn main(x: f32[n, 3, h, w], const_w: f32[3, 3, 1, 1]) { y = conv(x, const_w)  return y })"),
                                           "onednn");
  EXPECT_THAT(inputs_of_calls(convolution), IsEmpty());
  EXPECT_THAT(reasons(convolution),
              ElementsAre(HasSubstr("too small to pay for changing layouts")));
}

TEST_F(Offload, EmptyTensorsNeverReachTheLibrary) {
  const Function function = model(R"(fn main(x: f32[n, k], w: f32[k, 10], b: f32[10]) {
    p = matmul(x, w)  q = add(p, b)  y = tanh(q)
    return y })");
  const Executable executable = offloaded(function, "symbolic");
  EXPECT_TRUE(agrees(function, executable,
                     {{{"n", 0}, {"k", 3}}, {{"n", 3}, {"k", 0}}, {{"n", 0}, {"k", 0}}}));
  EXPECT_THAT(seen.planned, IsEmpty());
  EXPECT_TRUE(agrees(function, executable, {{{"n", 1}, {"k", 1}}}));
  EXPECT_EQ(seen.runs, 1);

  // The padding alone gives this one a result.
  const Function padded = model(R"(fn main(x: f32[n, 16, w], const_w: f32[16, 16, 3]) {
    y = conv(x, const_w, pad_before=[2], pad_after=[2])
    return y })");
  const Executable convolution = offloaded(padded, "symbolic");
  EXPECT_TRUE(agrees(padded, convolution, {{{"n", 2}, {"w", 0}}, {{"n", 0}, {"w", 2}}}));
  EXPECT_EQ(seen.runs, 1);
  EXPECT_TRUE(agrees(padded, convolution, {{{"n", 2}, {"w", 1}}}));
  EXPECT_EQ(seen.runs, 2);
}

TEST_F(Offload, PlansAreKeptForTheLastShapes) {
  constexpr int64_t most = Library::plans_per_call;
  const Function function = model(dense);
  {
    VM vm(offloaded(function, "symbolic"), {.threads = 1});
    auto plans_for = [&](int64_t n) {
      seen.planned.clear();
      vm.run(random_inputs(function, {{"n", n}}));
      return seen.planned.size();
    };
    for (int64_t n = 1; n <= most; ++n) EXPECT_EQ(plans_for(n), 1);
    for (int64_t n = most; n >= 1; --n) EXPECT_EQ(plans_for(n), 0);
    EXPECT_EQ(plans_for(most + 1), 1);
    EXPECT_EQ(seen.live_plans, most);
    EXPECT_EQ(plans_for(1), 0);
    EXPECT_EQ(plans_for(most), 1);
  }
  EXPECT_EQ(seen.live_plans, 0);
}

TEST_F(Offload, WarmCallsAllocateNoWorkspace) {
  const Function function = model(R"(fn main(x: f32[n, 8], const_w: f32[8, 8]) {
    p = matmul(x, const_w)  q = relu(p)  y = matmul(q, const_w)
    return y })");
  VM vm(offloaded(function, "symbolic"), {.threads = 1});
  seen.computes = false;  // oneDNN allocates its own list of arguments
  const Tensors inputs = random_inputs(function, {{"n", 5}});
  const Tensors outputs = vm.run(inputs);
  vm.run_into(inputs, outputs);
  EXPECT_EQ(allocations_of(vm, [&] { vm.run_into(inputs, outputs); }), 0);
  EXPECT_EQ(seen.runs, 6);
  EXPECT_EQ(seen.workspaces.size(), 1);
}

TEST_F(Offload, EveryLevelPrintsParsesAndInterprets) {
  const Function function = model(R"(
    fn main(x: f32[n, 8, h, 4], const_k: f32[8, 8, 3, 3], const_b: f32[8, 1, 1], w: f32[4, m]) {
      c = conv(x, const_k, pad_before=[1, 1], pad_after=[1, 1])  d = add(c, const_b)  e = relu(d)
      p = matmul(e, w)  y = sigmoid(p)
      return y })");
  const Settings settings{{{"n", 2}, {"h", 3}, {"m", 5}}};
  std::set<std::string> calls;
  std::optional<ProofReport> proof;
  CompileOptions options{.prove = true, .on_proof = [&](const ProofReport& r) { proof = r; }};
  options.after_pass = [&](const std::string& pass, const Function& after, double) {
    SCOPED_TRACE(pass);
    verify(after);
    const Function parsed = parse_function(to_text(after));
    EXPECT_EQ(to_text(parsed), to_text(after));
    const Runner run = [&](const Tensors& inputs) { return interpret(parsed, inputs); };
    EXPECT_TRUE(agrees_with_interpreter(function, run, settings));
    for (const char* name : {"call_library", "launch_library"}) {
      if (count_ops(after, name) == 2) calls.insert(name);
    }
  };
  EXPECT_TRUE(agrees(function, offloaded(function, "symbolic", options), settings));
  EXPECT_THAT(calls, ElementsAre("call_library", "launch_library"));
  ASSERT_TRUE(proof);
  EXPECT_THAT(proof.value().unknown, IsEmpty());
}

TEST_F(Offload, CallsWorkInLoops) {
  const Function function = model(R"(fn main(x: f32[n, 8], w: f32[m, 8, 8]) {
    y = loop t in m (h = x) {
      step = take(w, index=t)  p = matmul(h, step)  next = tanh(p)
      yield next
    }
    return y })");
  EXPECT_TRUE(agrees(function, offloaded(function, "symbolic"), size_grid(function)));
  EXPECT_GT(seen.runs, 0);
}

TEST_F(Offload, MistakesAreNamed) {
  const Function function = model(dense);
  const Executable executable = offloaded(function, "absent");
  EXPECT_THAT(error_of([&] { const VM vm(executable); }),
              AllOf(HasSubstr("library absent"), HasSubstr("--offload none")));
  EXPECT_THAT(error_of([&] { offloaded(function, "abacus"); }),
              AllOf(HasSubstr("\"abacus\""), HasSubstr("onednn")));
  EXPECT_THAT(error_of([] { register_backend({"onednn"}); }), HasSubstr("taken"));
  EXPECT_THAT(error_of([] { register_backend({"empty", "cpu", {{"nothing"}}}); }),
              HasSubstr("must start with a step"));
  EXPECT_THAT(error_of([] { register_library("onednn", vm::libraries::open_onednn); }),
              HasSubstr("already"));
}

}  // namespace
}  // namespace supple::testing

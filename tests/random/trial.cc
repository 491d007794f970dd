#include "tests/random/trial.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <random>

#include "ir/interpreter.h"
#include "ir/ops/memory.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/lowering/compiled.h"
#include "tests/random/emulator.h"
#include "vm/host/allocator.h"

namespace supple::testing {
namespace {

/// As a share of the largest magnitude in a tensor, or of 1, which is what its terms are near.
constexpr double tolerance = 2e-4;
constexpr int most_seconds = 300;

/// For the blocks that VMs allocate next.
bool fences_at_end = false;

/// What the trial's process leaves for its parent, however it ends.
struct Report {
  char failure[2048];
  size_t build;
  int64_t size = -1;
  int64_t compared;
};

/// What a call gives: results, or an error.
struct Answer {
  std::optional<Tensors> results;
  std::string error;
};

Answer answer_of(const std::function<Tensors()>& call) {
  Answer answer;
  answer.error = error_of([&] { answer.results = call(); });
  return answer;
}

void expect_same(const Answer& got, const Answer& expected, const std::string& how) {
  if (const std::string fault = take_device_fault(); !fault.empty()) fail("{}", fault);
  if (got.results.has_value() != expected.results.has_value())
    fail("{}: {}, but interpreted: {}", how, got.error, expected.error);
  if (!got.results || !expected.results) return;
  const auto close = all_close(*got.results, *expected.results, tolerance, 1);
  if (!close) fail("{}: {}", how, close.message());
}

/// The kernels of such small programs would all stay on one thread.
Function overstate_work(const Function& function) {
  return rewrite<ops::CallKernel>(
      function, [](BlockBuilder& b, ops::CallKernel call, const Vars& args) {
        loops::Kernel kernel = *call.kernel;
        kernel.work = min(kernel.work, 1) * (int64_t{1} << 30);
        call.kernel = std::make_shared<const loops::Kernel>(std::move(kernel));
        return b.emit_all(call, args);
      });
}

std::string target_of(const std::string& build, uint64_t seed) {
  const std::vector<std::string> cpus = runnable_cpus();
  if (build == "cpu") return cpus[seed % cpus.size()];
  // These two builds usually get every eighth seed.
  if (build == "aarch64") return std::array{"neoverse-n1", "neoverse-v1"}[seed / 8 % 2];
  if (build == "foreign") return std::array{"alderlake", "x86-64-v4", "cooperlake"}[seed / 8 % 3];
  return build == "cuda" ? build : "";
}

CompileOptions options_of(const Trial& trial, const std::string& build, const Function& function) {
  const uint64_t seed = trial.recipe.seed;
  CompileOptions options = options_for(target_of(build, seed));
  options.pipeline = trial.pipeline;
  if (build != "cuda")
    options.pipeline->insert_after("schedule", {"overstate-work", overstate_work});
  // Each temporary then has fences of its own.
  if (build == "cpu" && seed % 4 == 1) options.disabled_passes = {"plan-memory"};
  if (build == "buckets") {
    for (const Dim& symbol : function.body->binds) {
      const bool chosen = options.buckets.sizes.empty() || seed % 2 == 0;
      if (chosen)
        options.buckets.sizes[symbol.name()] = {
            std::max<int64_t>(trial.sizes[0].at(symbol.name()), 1)};
    }
  }
  return options;
}

/// Each call has fresh memory: first with fences before the buffers, and then after them.
void check_calls(VM& vm, const Tensors& inputs, const Answer& expected) {
  for (const bool at_end : {false, true}) {
    fences_at_end = at_end;
    vm.release_memory();
    Tensors guarded;
    for (const Tensor& input : inputs) guarded.push_back(fenced(input, at_end));
    const Answer got = answer_of([&] {
      if (!expected.results) return vm.run(guarded);
      Tensors outputs;
      for (const Tensor& like : *expected.results)
        outputs.push_back(fenced_tensor(like.dtype(), like.shape(), at_end));
      vm.run_into(guarded, outputs);
      return outputs;
    });
    expect_same(got, expected, fmt::format("with {} threads", vm.threads()));
  }
  expect_same(answer_of([&] { return vm.run(inputs); }), expected, "in a warm call");
}

void carry_out(const Trial& trial, Report& report) {
  const Function function = trial.program ? *trial.program : make_program(trial.recipe).function;
  verify(function);
  const std::string text = to_text(function);
  if (to_text(parse_function(text)) != text) fail("its text changes when it is parsed");
  std::vector<Tensors> inputs;
  std::vector<Answer> expected;
  for (const SymbolValues& sizes : trial.sizes) {
    inputs.push_back(random_inputs(function, sizes, trial.recipe.seed));
    expected.push_back(answer_of([&] { return interpret(function, inputs.back()); }));
    report.compared += expected.back().results ? 1 : 0;
  }
  for (; report.build < trial.builds.size(); ++report.build) {
    const std::string& build = trial.builds[report.build];
    report.size = -1;
    std::optional<Executable> executable;
    const std::string refusal = error_of([&] {
      const CompileOptions options = options_of(trial, build, function);
      executable =
          build == "foreign" ? compile(optimize(function, options)) : compile(function, options);
    });
    if (!executable) {
      // A pass may find that the program, or its bucket, can only fail.
      const bool is_right = build == "buckets" ? !expected[0].results : report.compared == 0;
      if (is_right) continue;
      fail("it does not compile: {}", refusal);
    }
    std::vector<VM> vms;
    if (build != "aarch64") vms.emplace_back(*executable, VMOptions{.threads = 2});
    if (build == "cpu") vms.emplace_back(*executable, VMOptions{.threads = 1});
    for (report.size = 0; report.size < std::ssize(inputs); ++report.size) {
      const Tensors& given = inputs[report.size];
      for (VM& vm : vms) check_calls(vm, given, expected[report.size]);
      if (build != "aarch64") continue;
      expect_same(answer_of([&] { return run_on_aarch64(*executable, given); }),
                  expected[report.size], "emulated");
    }
  }
}

}  // namespace

Trial usual_trial(uint64_t seed) {
  Trial trial{{seed}, {"cpu", "buckets"}};
  if (runnable_targets().back() == "cuda") trial.builds.emplace_back("cuda");
  if (seed % 8 == 3) trial.builds.emplace_back("foreign");
  if (can_run_aarch64() && seed % 8 == 7) trial.builds.emplace_back("aarch64");

  std::mt19937_64 bits(seed);
  auto sizes_from = [&](int64_t least, int64_t most) {
    SymbolValues sizes;
    for (const char* name : {"n", "m", "k"})
      sizes[name] = least + static_cast<int64_t>(bits() % (most - least + 1));
    return sizes;
  };
  // Equal sizes pass most checks. The first are also the bucket.
  const int64_t equal = 2 + static_cast<int64_t>(bits() % nominal_size);
  trial.sizes = {sizes_from(equal, equal), sizes_from(1, 1), sizes_from(0, 2),
                 sizes_from(1, nominal_size), sizes_from(2, 3)};
  trial.sizes.back()[std::array{"n", "m", "k"}[bits() % 3]] = 15 + static_cast<int64_t>(bits() % 5);
  return trial;
}

Outcome attempt(const Trial& trial) {
  void* shared =
      mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) fail("cannot map a report");
  Report& report = *new (shared) Report{};
  const pid_t child = fork();
  if (child < 0) fail("cannot fork");
  if (child == 0) {
    alarm(most_seconds);
    try {
      carry_out(trial, report);
    } catch (const std::exception& error) {
      std::strncpy(report.failure, error.what(), sizeof report.failure - 1);
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  Outcome outcome{report.failure,
                  trial.builds[std::min(report.build, trial.builds.size() - 1)],
                  {},
                  report.compared};
  if (report.size >= 0 && report.size < std::ssize(trial.sizes)) outcome.size = report.size;
  if (status != 0 && outcome.failure.empty()) {
    outcome.failure = WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                          : fmt::format("exit status {}", WEXITSTATUS(status));
  }
  munmap(shared, sizeof(Report));
  return outcome;
}

Trial shrink(Trial trial) {
  auto adopt = [&](const Trial& smaller) {
    const bool fails = !attempt(smaller).failure.empty();
    if (fails) trial = smaller;
    return fails;
  };
  const Outcome first = attempt(trial);
  Trial narrow = trial;
  narrow.builds = {first.build};
  adopt(narrow);
  narrow.sizes = {trial.sizes[first.size.value_or(0)]};
  adopt(narrow);

  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    const std::vector<uint64_t> steps = make_program(trial.recipe).steps;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      Trial smaller = trial;
      smaller.recipe.left_out.insert(*step);
      shrunk |= adopt(smaller);
    }
  }
  for (const auto& [name, size] : SymbolValues(trial.sizes[0])) {
    Trial smaller = trial;
    for (int64_t& less = smaller.sizes[0][name] = 1; less < size && !adopt(smaller);) less *= 2;
  }
  return trial;
}

}  // namespace supple::testing

/// With this here, the linker leaves the runtime's own in its archive.
supple::vm::Allocator supple::vm::host_allocator() {
  return {[](int64_t bytes) {
            return testing::allocate_fenced(bytes, tensor_alignment, testing::fences_at_end);
          },
          testing::free_fenced};
}

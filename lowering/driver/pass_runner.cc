// Runs passes on one function, and blames the one that breaks it.

#include "lowering/driver/pass_runner.h"

#include <chrono>

#include "ir/ops/memory.h"
#include "ir/verifier.h"
#include "lowering/levels.h"

namespace supple {
namespace {

/// The passes and the emitter rely on the rules of loop IR, which no builder enforces.
void verify_kernels(const Function& function) {
  for_each_binding(*function.body, [](const Binding& binding) {
    if (const auto* call = binding.op.as<ops::CallKernel>()) verify(*call->kernel);
  });
}

/// The passes that would meet them no longer run.
void refuse_late_options(const Function& function, const CompileOptions& options) {
  const bool offloads = options.offload && !options.offload->empty();
  if (level_of(function) > Level::Values &&
      (!options.ranges.empty() || !options.buckets.sizes.empty() || offloads ||
       !options.quantize.empty())) {
    fail(
        "the function is lowered too far for ranges, buckets, offloading or quantizing\n"
        "note: give those flags to the command that lowers it");
  }
}

}  // namespace

void run_timed(const CompileOptions& options, const std::string& name, const Function& current,
               const std::function<void()>& step) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  step();
  const std::chrono::duration<double> seconds = Clock::now() - start;
  if (options.after_pass) options.after_pass(name, current, seconds.count());
}

PassRunner::PassRunner(Function& function, std::vector<Pass> passes, PassContext context)
    : current_(function), passes_(std::move(passes)), context_(std::move(context)) {
  const CompileOptions& options = context_.options;
  verify_kernels(function);
  check_can_go_on(function, context_.target);
  refuse_late_options(function, options);
  if (options.verify_each) {
    with_context("before the first pass",
                 [&] { checker_.emplace(function, options.ranges, options.buckets); });
  }
}

void PassRunner::run_next(std::any* memo) {
  const Pass& pass = passes_[next_++];
  const std::string named = fmt::format("pass \"{}\" ({} of {})", pass.name, next_, passes_.size());
  const std::string blame = named + " breaks the program";
  run_timed(context_.options, pass.name, current_, [&] {
    PassContext own = context_;
    own.remarks = context_.remarks.for_pass(pass.name);
    own.memo = memo;
    const auto run = [&] { return pass.run(current_, own); };
    Function next = checker_ ? with_context(named + " fails", run) : run();
    with_context(blame, [&] {
      check_same_signature(current_, next);
      if (next.body != current_.body) check_can_go_on(next, context_.target);
    });
    next.name = current_.name;
    current_ = std::move(next);
  });
  if (!checker_) return;
  with_context(
      blame, [&] { pass.changes_results ? checker_->adopt(current_) : checker_->check(current_); });
}

}  // namespace supple

// The driver: picks the target and the passes, runs them, reports their remarks, and emits the
// bytecode and native code.

#include "lowering/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "ir/ops/memory.h"
#include "ir/verifier.h"
#include "lowering/bytecode/outline.h"
#include "lowering/driver.h"
#include "lowering/levels.h"
#include "lowering/llvm/native_code.h"
#include "lowering/llvm/ptx.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/checking/pass_checker.h"
#include "transforms/offload/partition.h"

namespace supple {

namespace {

/// Runs steps, and tells `after_pass` of each and of what `current` then is.
auto step_timer(const CompileOptions& options, const Function& current) {
  return [&options, &current](const std::string& name, const std::function<void()>& step) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    step();
    const std::chrono::duration<double> seconds = Clock::now() - start;
    if (options.after_pass) options.after_pass(name, current, seconds.count());
  };
}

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

/// Runs the options' passes, and then reports their remarks, which it also leaves in `log`.
Function run_and_report(const Function& function, const CompileOptions& options,
                        const Target& target, RemarkLog& log) {
  const PassContext context{options, target, Remarks(log), hints_for(function, options)};
  Function result = run_passes(function, passes_for(context), context);
  for (const Remark& remark : log.grouped()) {
    if (options.on_remark) options.on_remark(remark);
    if (!remark.is_warning) continue;
    if (options.warn) {
      options.warn(remark.summary());
    } else {
      std::fputs(fmt::format("warning: {}\n", remark.summary()).c_str(), stderr);
    }
  }
  return result;
}

std::vector<vm::NotOffloaded> refusals_in(const RemarkLog& log, const vm::Program& program) {
  std::vector<vm::NotOffloaded> refusals;
  for (const Remark& remark : log.entries()) {
    if (remark.outcome != not_offloaded_outcome) continue;
    const std::string& origin = remark.nodes[0];
    const bool also_taken = std::ranges::any_of(program.kernels, [&](const vm::KernelInfo& kernel) {
      return !kernel.library.empty() && kernel.origin.starts_with(origin);
    });
    refusals.push_back({origin, remark.reason + (also_taken ? " (in some variants or uses)" : "")});
  }
  return refusals;
}

}  // namespace

SizeHints hints_for(const Function& function, const CompileOptions& options) {
  for (const auto& hint : options.size_hints) {
    with_context("size hint", [&] { input_with_symbol(function, hint.first); });
    if (std::ranges::any_of(hint.second, [](int64_t size) { return size < 0; }))
      fail("the size hint for {} is negative", hint.first);
  }
  return SizeHints(function, options.size_hints, options.ranges, options.buckets);
}

Target target_for(const CompileOptions& options) {
  if (options.target == "cpu") return find_target(options.cpu);
  if (options.target != "cuda") fail("unknown target \"{}\"; use cpu or cuda", options.target);
  // The host does too little to gain from this processor's extensions.
  const char* baseline = host_architecture() == "x86_64" ? "x86-64" : "generic";
  Target target = find_target(options.cpu.empty() ? baseline : options.cpu);
  target.gpu_architecture = find_gpu_architecture(options.arch);
  return target;
}

std::vector<Pass> passes_for(const PassContext& context) {
  const CompileOptions& options = context.options;
  Pipeline pipeline = options.pipeline ? *options.pipeline : Pipeline::standard();
  const std::vector<std::string>& disabled = options.disabled_passes;
  for (auto name = disabled.begin(); name != disabled.end(); ++name) {
    if (std::find(disabled.begin(), name, *name) == name) pipeline.remove(*name);
  }
  std::vector<Pass> passes = pipeline.passes();
  std::erase_if(passes, [&](const Pass& pass) { return pass.applies && !pass.applies(context); });
  return passes;
}

Function run_passes(const Function& function, const std::vector<Pass>& passes,
                    const PassContext& context) {
  const CompileOptions& options = context.options;
  verify_kernels(function);
  check_can_go_on(function, context.target);
  refuse_late_options(function, options);
  std::optional<PassChecker> checker;
  if (options.verify_each) {
    with_context("before the first pass",
                 [&] { checker.emplace(function, options.ranges, options.buckets); });
  }
  Function current = function;
  const auto timed = step_timer(options, current);
  for (size_t i = 0; i < passes.size(); ++i) {
    const Pass& pass = passes[i];
    const std::string named =
        fmt::format("pass \"{}\" ({} of {})", pass.name, i + 1, passes.size());
    const std::string blame = named + " breaks the program";
    timed(pass.name, [&] {
      const PassContext own{options, context.target, context.remarks.for_pass(pass.name),
                            context.hints};
      const auto run = [&] { return pass.run(current, own); };
      Function next = checker ? with_context(named + " fails", run) : run();
      with_context(blame, [&] {
        check_same_signature(current, next);
        if (next.body != current.body) check_can_go_on(next, context.target);
      });
      current = std::move(next);
    });
    if (!checker) continue;
    with_context(blame,
                 [&] { pass.changes_results ? checker->adopt(current) : checker->check(current); });
  }
  return current;
}

Function optimize(const Function& function, const CompileOptions& options) {
  const Target target = target_for(options);
  RemarkLog log(options.on_remark != nullptr);
  return run_and_report(function, options, target, log);
}

vm::Program emit_program(const Function& lowered, const Target& target,
                         const CompileOptions& options) {
  const auto timed = step_timer(options, lowered);
  Bytecode bytecode;
  timed("emit-bytecode", [&] { bytecode = emit_bytecode(lowered, target.has_gpu()); });
  vm::Program& program = bytecode.program;
  timed("emit-native-code",
        [&] { program.native_code = build_native_code(bytecode.kernels, target); });
  if (target.has_gpu()) {
    timed("emit-ptx",
          [&] { program.device_modules = build_ptx(bytecode.entries, target.gpu_architecture); });
  }
  program.device_architecture = target.gpu_architecture;
  program.architecture = target.triple.substr(0, target.triple.find('-'));
  program.cpu = target.cpu;
  program.cpu_features = target.features;
  for (const auto& [name, range] : options.ranges)
    program.ranges.push_back({name, range.low, range.high});
  for (auto [name, sizes] : options.buckets.sizes) {
    std::ranges::sort(sizes);
    program.buckets.push_back({name, std::move(sizes)});
  }
  program.pads = options.buckets.pad;
  program.allows_tf32 = options.tf32;
  return std::move(program);
}

Executable compile(const Function& function, const CompileOptions& options) {
  const Target target = target_for(options);
  RemarkLog log(options.on_remark != nullptr);
  const Function lowered = run_and_report(function, options, target, log);
  if (options.prove) {
    step_timer(options, lowered)("prove", [&] {
      const ProofReport report = prove(lowered);
      if (options.on_proof) options.on_proof(report);
    });
  }
  vm::Program program = emit_program(lowered, target, options);
  program.outline = outline_of(function, lowered);
  program.not_offloaded = refusals_in(log, program);
  return Executable(std::move(program));
}

}  // namespace supple

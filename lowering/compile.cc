// The driver: picks the target and the passes, runs them, reports their remarks, and emits the
// bytecode and native code.

#include "lowering/compile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <deque>

#include "ir/verifier.h"
#include "lowering/bytecode/outline.h"
#include "lowering/driver.h"
#include "lowering/driver/function_options.h"
#include "lowering/driver/pass_runner.h"
#include "lowering/levels.h"
#include "lowering/llvm/native_code.h"
#include "lowering/llvm/ptx.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/offload/partition.h"

namespace supple {
namespace {

/// Runs `step`, and names the function in its errors if the module has several.
void in_function(const Module& module, size_t function, const std::function<void()>& step) {
  if (module.functions.size() == 1) return step();
  with_context(fmt::format("function \"{}\"", module.functions[function].name), step);
}

void report_remarks(const RemarkLog& log, const CompileOptions& options) {
  for (const Remark& remark : log.grouped()) {
    if (options.on_remark) options.on_remark(remark);
    if (!remark.is_warning) continue;
    if (options.warn) {
      options.warn(remark.summary());
    } else {
      std::fputs(fmt::format("warning: {}\n", remark.summary()).c_str(), stderr);
    }
  }
}

struct LoweredModule {
  Module module;
  /// The remarks on each function.
  std::deque<RemarkLog> logs;
};

/// Runs the options' passes, and then reports their remarks.
LoweredModule lower_module(const Module& model, const CompileOptions& options,
                           const Target& target) {
  verify_signatures(model);
  const size_t count = model.functions.size();
  LoweredModule lowered;
  Module& module = lowered.module;
  std::deque<CompileOptions> own_options;
  std::vector<PassContext> contexts;
  for (size_t i = 0; i < count; ++i) {
    in_function(model, i, [&] {
      const Function& function = model.functions[i];
      const CompileOptions& own = own_options.emplace_back(options_for(function, model, options));
      RemarkLog& log = lowered.logs.emplace_back(options.on_remark != nullptr);
      contexts.push_back(
          {own, target, Remarks(log), hints_for(function, own), count > 1 ? &module : nullptr});
    });
  }
  module = share_weights(with_state_in_place(model, contexts[0]));

  std::deque<PassRunner> runners;
  for (size_t i = 0; i < count; ++i) {
    in_function(model, i, [&] {
      runners.emplace_back(module.functions[i], passes_for(contexts[i]), contexts[i]);
    });
  }
  while (!std::ranges::all_of(runners, &PassRunner::is_done)) {
    std::any memo;
    for (size_t i = 0; i < count; ++i) {
      if (!runners[i].is_done())
        in_function(model, i, [&] { runners[i].run_next(count > 1 ? &memo : nullptr); });
    }
    std::ranges::copy(share_weights(module).functions, module.functions.begin());
  }
  for (const RemarkLog& log : lowered.logs) report_remarks(log, options);
  return lowered;
}

std::vector<vm::NotOffloaded> refusals_in(const RemarkLog& log,
                                          std::span<const vm::KernelInfo> kernels) {
  std::vector<vm::NotOffloaded> refusals;
  for (const Remark& remark : log.entries()) {
    if (remark.outcome != not_offloaded_outcome) continue;
    const std::string& origin = remark.nodes[0];
    const bool also_taken = std::ranges::any_of(kernels, [&](const vm::KernelInfo& kernel) {
      return !kernel.library.empty() && kernel.origin.starts_with(origin);
    });
    refusals.push_back({origin, remark.reason + (also_taken ? " (in some variants or uses)" : "")});
  }
  return refusals;
}

void describe_sizes(vm::FunctionInfo& function, const CompileOptions& options) {
  for (const auto& [name, range] : options.ranges)
    function.ranges.push_back({name, range.low, range.high});
  for (auto [name, sizes] : options.buckets.sizes) {
    std::ranges::sort(sizes);
    function.buckets.push_back({name, std::move(sizes)});
  }
  function.pads = options.buckets.pad;
}

ProofReport prove_all(const Module& lowered) {
  ProofReport all;
  for (size_t i = 0; i < lowered.functions.size(); ++i) {
    in_function(lowered, i, [&] {
      const ProofReport report = prove(lowered.functions[i]);
      all.proved += report.proved;
      all.guarded += report.guarded;
      all.unknown.insert(all.unknown.end(), report.unknown.begin(), report.unknown.end());
    });
  }
  return all;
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

Module with_state_in_place(const Module& module, const PassContext& context) {
  const std::string pass = "grow-in-place";
  const auto is_lowered = [](const Function& each) { return level_of(each) > Level::Values; };
  if (module.state.empty() || std::ranges::count(passes_for(context), pass, &Pass::name) == 0 ||
      std::ranges::any_of(module.functions, is_lowered)) {
    return module;
  }
  const Remarks remarks = context.remarks.for_pass(pass);
  const Module grown = grow_state(module, remarks);
  return context.target.has_gpu() ? grown : overwrite_state(grown, remarks);
}

Function run_passes(const Function& function, const std::vector<Pass>& passes,
                    const PassContext& context) {
  Function current = function;
  for (PassRunner runner(current, passes, context); !runner.is_done();) runner.run_next();
  return current;
}

Function optimize(const Function& function, const CompileOptions& options) {
  return optimize(Module(function), options).functions[0];
}

Module optimize(const Module& module, const CompileOptions& options) {
  return lower_module(module, options, target_for(options)).module;
}

vm::Program emit_program(const Module& lowered, const Target& target,
                         const CompileOptions& options) {
  const auto timed = [&](const std::string& name, const std::function<void()>& step) {
    run_timed(options, name, lowered.functions.back(), step);
  };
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
  for (size_t i = 0; i < program.functions.size(); ++i)
    describe_sizes(program.functions[i], options_for(lowered.functions[i], lowered, options));
  program.allows_tf32 = options.tf32;
  return std::move(program);
}

Executable compile(const Function& function, const CompileOptions& options) {
  return compile(Module().add("main", function), options);
}

Executable compile(const Module& module, const CompileOptions& options) {
  const Target target = target_for(options);
  const LoweredModule lowered = lower_module(module, options, target);
  if (options.prove) {
    run_timed(options, "prove", lowered.module.functions.back(), [&] {
      const ProofReport report = prove_all(lowered.module);
      if (options.on_proof) options.on_proof(report);
    });
  }
  vm::Program program = emit_program(lowered.module, target, options);
  for (size_t i = 0; i < program.functions.size(); ++i) {
    vm::FunctionInfo& function = program.functions[i];
    function.outline = outline_of(module.functions[i], lowered.module.functions[i]);
    function.not_offloaded = refusals_in(lowered.logs[i], program.kernels_of(function));
  }
  return Executable(std::move(program));
}

}  // namespace supple

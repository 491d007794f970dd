#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "ir/block_builder.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "lowering/compile.h"
#include "support/target.h"
#include "tests/harness/fences.h"
#include "tests/harness/harness.h"
#include "tests/lowering/device_checks.h"
#include "vm/format/program.h"
#include "vm/vm.h"

namespace supple::testing {

using Settings = std::vector<SymbolValues>;

inline Function model(const std::string& text) { return parse_with_constants(text, "const"); }

/// This processor, then narrower ones whose code it can run.
inline std::vector<std::string> runnable_cpus() {
  std::vector<std::string> cpus{""};
  if (std::ranges::count(host_features(), "avx512f") > 0) cpus.emplace_back("x86-64-v3");
  if (host_architecture() == "x86_64") cpus.emplace_back("x86-64");
  return cpus;
}

/// Those, and then "cuda" if the simulator is built.
inline std::vector<std::string> runnable_targets() {
  std::vector<std::string> targets = runnable_cpus();
#ifdef SUPPLE_GPU_SIM
  targets.emplace_back("cuda");
#endif
  return targets;
}

/// For generated code alone.
inline CompileOptions options_for(const std::string& target) {
  if (target == "cuda") return {.target = target, .offload = std::vector<std::string>()};
  return {.cpu = target};
}

/// Compiles once, and compares with the interpreter at each setting, on three threads.
inline ::testing::AssertionResult runs_right_on(const std::string& target, const Function& function,
                                                const Settings& settings, double tolerance = 2e-5) {
  const Executable executable = compile(function, options_for(target));
  if (auto assembled = passes_ptxas(executable); !assembled) return assembled;
  VM vm(executable, {.threads = 3});
  const Runner run = [&](const Tensors& inputs) {
    Tensors outputs;
    for (const bool at_end : {false, true}) {
      Tensors guarded;
      for (const Tensor& input : inputs) guarded.push_back(fenced(input, at_end));
      outputs = vm.run(guarded);
    }
    return outputs;
  };
  auto result = agrees_with_interpreter(function, run, settings, tolerance);
  if (const std::string fault = take_device_fault(); !fault.empty())
    return ::testing::AssertionFailure() << fault;
  return result << " (target \"" << target << "\")";
}

inline ::testing::AssertionResult runs_right(const Function& function, const Settings& settings,
                                             double tolerance = 2e-5) {
  for (const std::string& target : runnable_targets()) {
    if (auto result = runs_right_on(target, function, settings, tolerance); !result) return result;
  }
  return ::testing::AssertionSuccess();
}

inline ::testing::AssertionResult runs_right(const std::string& text,
                                             const std::vector<int64_t>& sizes = {0, 1, 2, 7, 16,
                                                                                  17, 37}) {
  const Function function = model(text);
  return runs_right(function, size_grid(function, sizes));
}

inline int64_t count_opcodes(const Executable& executable, vm::Opcode opcode) {
  return std::ranges::count(executable.program().code, opcode, &vm::Instruction::opcode);
}

/// Every pass must give a valid function that prints, parses and interprets alike.
inline void expect_right_at_every_level(const std::string& text,
                                        const std::vector<int64_t>& sizes) {
  const Function function = model(text);
  const Settings settings = size_grid(function, sizes);
  for (const std::string& target : runnable_targets()) {
    if (!target.empty() && target != "cuda") continue;
    CompileOptions options = options_for(target);
    options.after_pass = [&](const std::string& pass, const Function& after, double) {
      SCOPED_TRACE(target + " " + pass);
      verify(after);
      EXPECT_EQ(to_text(parse_function(to_text(after))), to_text(after));
      const Runner run = [&](const Tensors& inputs) { return interpret(after, inputs); };
      EXPECT_TRUE(agrees_with_interpreter(function, run, {settings.back()}));
    };
    compile(function, options);
    EXPECT_TRUE(runs_right_on(target, function, settings));
  }
}

inline void append_kind(std::string& kinds, const vm::KernelInfo& kernel) {
  kinds += (kinds.empty() ? "" : " ") + kernel.schedule.substr(0, kernel.schedule.find(' '));
}

/// The kind of schedule of each launch, in order: "contraction pointwise".
inline std::string schedules(const Function& function, const CompileOptions& options = {}) {
  const Executable executable = compile(function, options);
  std::string kinds;
  for (const vm::KernelInfo& kernel : executable.program().kernels) append_kind(kinds, kernel);
  return kinds;
}

/// The same, of the launches that run at these sizes.
inline std::string schedules_at(const Function& function, const SymbolValues& sizes) {
  const Executable executable = compile(function);
  VM vm(executable);
  vm.set_profiling(true);
  vm.run(random_inputs(function, sizes));
  std::string kinds;
  for (size_t i = 0; i < vm.profile().size(); ++i) {
    if (vm.profile()[i].calls > 0) append_kind(kinds, executable.program().kernels[i]);
  }
  return kinds;
}

}  // namespace supple::testing

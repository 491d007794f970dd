#include "lowering/compile.h"

#include <chrono>

#include "lowering/bytecode.h"
#include "lowering/llvm/native_code.h"
#include "lowering/llvm/ptx.h"
#include "lowering/pipeline.h"

namespace supple {

namespace {

Target target_for(const CompileOptions& options) {
  if (options.target == "cpu") return find_target(options.cpu);
  if (options.target != "cuda") fail("unknown target \"{}\"; use cpu or cuda", options.target);
  // The host does too little to gain from this processor's extensions.
  const char* baseline = host_architecture() == "x86_64" ? "x86-64" : "generic";
  Target target = find_target(options.cpu.empty() ? baseline : options.cpu);
  target.gpu_architecture = find_gpu_architecture(options.arch);
  return target;
}

}  // namespace

Executable compile(const Function& function, const CompileOptions& options) {
  using Clock = std::chrono::steady_clock;
  const Target target = target_for(options);
  Function current = function;
  auto timed = [&](const std::string& name, const std::function<void()>& step) {
    const Clock::time_point start = Clock::now();
    step();
    const std::chrono::duration<double> seconds = Clock::now() - start;
    if (options.after_pass) options.after_pass(name, current, seconds.count());
  };

  for (const Pass& pass : pipeline_for(target, options)) {
    timed(pass.name, [&] { current = pass.run(current); });
  }
  if (options.prove) {
    timed("prove", [&] {
      const ProofReport report = prove(current);
      if (options.on_proof) options.on_proof(report);
    });
  }
  Bytecode bytecode;
  timed("emit-bytecode", [&] { bytecode = emit_bytecode(current, target.has_gpu()); });
  vm::Program& program = bytecode.program;
  timed("emit-native-code", [&] { program.library = build_library(bytecode.kernels, target); });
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
  return Executable(std::move(program));
}

}  // namespace supple

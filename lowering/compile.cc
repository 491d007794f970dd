#include "lowering/compile.h"

#include <chrono>

#include "lowering/bytecode.h"
#include "lowering/llvm/native_code.h"
#include "lowering/pipeline.h"

namespace supple {

Executable compile(const Function& function, const CompileOptions& options) {
  using Clock = std::chrono::steady_clock;
  const Target target = find_target(options.cpu);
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
  timed("emit-bytecode", [&] { bytecode = emit_bytecode(current); });
  vm::Program& program = bytecode.program;
  timed("emit-native-code", [&] { program.library = build_library(bytecode.kernels, target); });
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

// `supple run` and `supple bench`.

#include <chrono>

#include "tools/commands/compile.h"
#include "tools/commands/inputs.h"
#include "tools/reports/profile.h"
#include "tools/tensor_files/npz.h"
#include "vm/machine/inputs.h"
#include "vm/vm.h"

namespace supple::tools {
namespace {

VM load_vm(const CallOptions& options) {
  protect_model(options.model, options.trace);
  protect_model(options.model, options.shape_log);
  VM vm(executable_of(options.model), {.threads = options.threads,
                                       .memory_limit = options.memory_limit,
                                       .shape_log = options.shape_log,
                                       .device = options.device});
  vm.set_time_limit(options.timeout);
  return vm;
}

bool needs_trace(const CallOptions& options) { return options.profile || !options.trace.empty(); }

void report_kernels(const CallOptions& options, const VM& vm, size_t runs,
                    const std::vector<KernelEvent>& trace) {
  const vm::Program& program = vm.executable().program();
  if (options.profile) print_profile(program, vm.profile(), runs, trace);
  if (!options.trace.empty()) write_chrome_trace(options.trace, program, trace);
}

/// The sorted times of calls that fill `seconds`, and of no fewer than `least_calls`.
std::vector<double> time_calls(VM& vm, const std::vector<Tensor>& inputs, double seconds,
                               size_t least_calls) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  while (seconds > 0 || times.size() < least_calls) {
    Clock::time_point start = Clock::now();
    vm.run(inputs);
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    seconds -= times.back();
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

void execute(const RunCommand& command) {
  protect_model(command.call.model, command.output);
  VM vm = load_vm(command.call);
  const vm::Program& program = vm.executable().program();
  std::map<std::string, Tensor> inputs = read_inputs(program.inputs, command.call);
  if (command.random || !command.call.sizes.empty())
    add_random_inputs(program, command.call.sizes, inputs);
  vm.set_profiling(command.call.profile);
  vm.set_tracing(needs_trace(command.call));
  std::vector<Tensor> outputs = vm.run_named(inputs);

  std::vector<NamedTensor> named;
  named.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    named.emplace_back(program.outputs[i].name, outputs[i]);
  write_npz(command.output, named);
  report_kernels(command.call, vm, 1, vm.trace());
}

void execute(const BenchCommand& command) {
  VM vm = load_vm(command.call);
  const std::vector<vm::Port>& ports = vm.executable().program().inputs;
  std::map<std::string, Tensor> named = read_inputs(ports, command.call);
  add_random_inputs(vm.executable().program(), command.call.sizes, named);
  std::vector<Tensor> inputs = vm::order_inputs(ports, named);
  for (size_t i = 0; i < ports.size(); ++i) fmt::print("{}: {}\n", ports[i].name, inputs[i]);

  time_calls(vm, inputs, 0.1, 1);  // to warm up
  vm.set_tracing(true);
  if (needs_trace(command.call)) vm.run(inputs);
  const std::vector<KernelEvent> trace = vm.trace();
  vm.set_tracing(false);
  vm.set_profiling(command.call.profile);
  std::vector<double> times = time_calls(vm, inputs, 1, 5);
  const std::string place =
      vm.executable().program().device_architecture.empty()
          ? fmt::format("{} thread{}", vm.threads(), vm.threads() == 1 ? "" : "s")
          : fmt::format("CUDA device {}", command.call.device);
  fmt::print("median {:.4f} ms, min {:.4f} ms, of {} calls on {}\n", times[times.size() / 2] * 1e3,
             times[0] * 1e3, times.size(), place);
  report_kernels(command.call, vm, times.size(), trace);
}

}  // namespace supple::tools

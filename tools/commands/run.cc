// `supple run` and `supple bench`.

#include "tools/commands/run.h"

#include <chrono>

#include "tools/commands/compile.h"
#include "tools/commands/inputs.h"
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

/// The chosen function with its inputs, and with a state that starts from those that are its own.
struct PreparedCall {
  PreparedCall(VM& vm, const CallOptions& options, bool makes_up_inputs)
      : info(vm.executable().program().function(options.model.function)), function(vm[info.name]) {
    std::map<std::string, Tensor> named = read_inputs(info.params, options);
    if (makes_up_inputs) add_random_inputs(info, options.sizes, named);
    for (const auto& [name, input, axis] : vm::input_symbols(info.params)) {
      const auto given = named.find(info.params[input].name);
      if (given != named.end() && axis < given->second.rank())
        measured.sizes[name] = given->second.shape()[axis];
    }
    std::map<std::string, Tensor> initial;
    for (const vm::Port& port : info.state_params()) initial.insert(named.extract(port.name));
    inputs = vm::order_inputs(info.inputs(), named);
    if (info.uses_state()) state = vm.new_state(initial);
  }

  std::vector<Tensor> run() { return function.run(inputs, state ? StateRef(*state) : StateRef()); }

  const vm::FunctionInfo& info;
  VMFunction function;
  MeasuredCall measured{info.name, {}};
  std::vector<Tensor> inputs;
  std::optional<State> state;
};

bool needs_trace(const CallOptions& options) { return options.profile || !options.trace.empty(); }

void report_kernels(const CallOptions& options, const VM& vm, const PreparedCall& call, size_t runs,
                    const std::vector<KernelEvent>& trace) {
  const vm::Program& program = vm.executable().program();
  if (options.profile) print_profile(program, vm.profile(), runs, trace);
  if (!options.trace.empty()) write_chrome_trace(options.trace, program, call.measured, trace);
}

/// The sorted times of calls that fill `seconds`, and of no fewer than `least_calls`. Each starts
/// from the same state.
std::vector<double> time_calls(PreparedCall& call, double seconds, size_t least_calls) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  std::vector<double> times;
  for (const auto first = Clock::now(); since(first) < seconds || times.size() < least_calls;) {
    const Clock::time_point start = Clock::now();
    call.run();
    times.push_back(since(start));
    if (call.state) call.state->reset();
  }
  std::ranges::sort(times);
  return times;
}

void warm_up(PreparedCall& call) { time_calls(call, 0.1, 1); }

std::vector<double> time_many_calls(PreparedCall& call) { return time_calls(call, 1, 5); }

}  // namespace

CallProfile measure_kernels(const Executable& executable, const CallOptions& options) {
  VM vm(executable, {.threads = options.threads, .device = options.device});
  PreparedCall call(vm, options, true);
  warm_up(call);
  vm.set_profiling(true);
  const int64_t runs = std::ssize(time_many_calls(call));
  CallProfile profile{call.measured, vm.profile()};
  for (KernelProfile& kernel : profile.kernels)
    kernel = {(kernel.calls + runs - 1) / runs, kernel.seconds / static_cast<double>(runs)};
  return profile;
}

void execute(const RunCommand& command) {
  protect_model(command.call.model, command.output);
  VM vm = load_vm(command.call);
  PreparedCall call(vm, command.call, command.random || !command.call.sizes.empty());
  vm.set_profiling(command.call.profile);
  vm.set_tracing(needs_trace(command.call));
  const std::vector<Tensor> outputs = call.run();

  std::vector<NamedTensor> named;
  for (const vm::Port& port : call.info.results) {
    const std::vector<vm::StateInfo>& state = vm.executable().program().state;
    named.emplace_back(port.name, port.state < 0 ? outputs[named.size()]
                                                 : call.state->read(state[port.state].port.name));
  }
  write_npz(command.output, named);
  report_kernels(command.call, vm, call, 1, vm.trace());
}

void execute(const BenchCommand& command) {
  VM vm = load_vm(command.call);
  PreparedCall call(vm, command.call, true);
  for (size_t i = 0; i < call.inputs.size(); ++i)
    fmt::print("{}: {}\n", call.info.params[i].name, call.inputs[i]);

  warm_up(call);
  vm.set_tracing(true);
  if (needs_trace(command.call)) time_calls(call, 0, 1);
  const std::vector<KernelEvent> trace = vm.trace();
  vm.set_tracing(false);
  vm.set_profiling(command.call.profile);
  std::vector<double> times = time_many_calls(call);
  const std::string place =
      vm.executable().program().device_architecture.empty()
          ? fmt::format("{} thread{}", vm.threads(), vm.threads() == 1 ? "" : "s")
          : fmt::format("CUDA device {}", command.call.device);
  fmt::print("median {:.4f} ms, min {:.4f} ms, of {} calls on {}\n", times[times.size() / 2] * 1e3,
             times[0] * 1e3, times.size(), place);
  report_kernels(command.call, vm, call, times.size(), trace);
}

}  // namespace supple::tools

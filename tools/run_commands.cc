// `supple run` and `supple bench`.

#include <chrono>
#include <numeric>

#include "tools/commands.h"
#include "tools/inputs.h"
#include "tools/npz.h"
#include "vm/inputs.h"
#include "vm/vm.h"

namespace supple::tools {
namespace {

VM load_vm(const CallOptions& options) {
  return VM(Executable::load(options.executable), {.threads = options.threads,
                                                   .memory_limit = options.memory_limit,
                                                   .shape_log = options.shape_log,
                                                   .device = options.device});
}

/// Prints the kernels that ran, slowest first, with their averages over `runs` calls of the model.
void print_profile(const VM& vm, size_t runs) {
  const std::vector<KernelProfile>& profile = vm.profile();
  std::vector<size_t> order(profile.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return profile[i].seconds; });
  double total = 0;
  for (const KernelProfile& entry : profile) total += entry.seconds;

  auto per_run = [&](auto sum) { return static_cast<double>(sum) / static_cast<double>(runs); };
  fmt::print("{:>10} {:>6} {:>7}  {:20} {:24} {}\n", "ms", "%", "calls", "kernel", "schedule",
             "origin");
  for (size_t i : order) {
    if (profile[i].calls == 0) continue;
    const vm::KernelInfo& kernel = vm.executable().program().kernels[i];
    fmt::print("{:10.4f} {:6.1f} {:7g}  {:20} {:24} {}\n", per_run(profile[i].seconds) * 1e3,
               100 * profile[i].seconds / total, per_run(profile[i].calls), kernel.symbol,
               kernel.schedule, kernel.origin);
  }
  fmt::print("{:10.4f} in all kernels\n", per_run(total) * 1e3);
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
  VM vm = load_vm(command.call);
  const vm::Program& program = vm.executable().program();
  vm.set_profiling(command.call.profile);
  std::vector<Tensor> outputs = vm.run_named(read_inputs(program.inputs, command.call));

  std::vector<NamedTensor> named;
  named.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    named.emplace_back(program.outputs[i].name, outputs[i]);
  write_npz(command.output, named);
  if (command.call.profile) print_profile(vm, 1);
}

void execute(const BenchCommand& command) {
  VM vm = load_vm(command.call);
  const std::vector<vm::Port>& ports = vm.executable().program().inputs;
  std::map<std::string, Tensor> named = read_inputs(ports, command.call);
  add_random_inputs(vm.executable().program(), command.sizes, named);
  std::vector<Tensor> inputs = vm::order_inputs(ports, named);
  for (size_t i = 0; i < ports.size(); ++i) fmt::print("{}: {}\n", ports[i].name, inputs[i]);

  time_calls(vm, inputs, 0.1, 1);  // to warm up
  vm.set_profiling(command.call.profile);
  std::vector<double> times = time_calls(vm, inputs, 1, 5);
  const std::string place =
      vm.executable().program().device_architecture.empty()
          ? fmt::format("{} thread{}", vm.threads(), vm.threads() == 1 ? "" : "s")
          : fmt::format("CUDA device {}", command.call.device);
  fmt::print("median {:.4f} ms, min {:.4f} ms, of {} calls on {}\n", times[times.size() / 2] * 1e3,
             times[0] * 1e3, times.size(), place);
  if (command.call.profile) print_profile(vm, times.size());
}

}  // namespace supple::tools

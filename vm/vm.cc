#include "vm/vm.h"

#include "vm/host/cpu_count.h"
#include "vm/machine/inputs.h"
#include "vm/machine/instance.h"

namespace supple {
namespace {

int thread_count(int requested) {
  constexpr int max_threads = 1024;
  if (requested < 0 || requested > max_threads) {
    fail("the number of threads must be between 0 and {}, but is {}", max_threads, requested);
  }
  return requested > 0 ? requested : std::min(vm::usable_cpus(), max_threads);
}

}  // namespace

const vm::FunctionInfo& VMFunction::info() const {
  return function_ != nullptr ? *function_ : instance_->executable.program().function();
}

template <class Run>
auto VMFunction::call(StateRef state, const Run& run) {
  vm::StateContents* contents = state.get() != nullptr ? &state.get()->contents() : nullptr;
  std::optional<vm::StateContents::Claim> claim;
  if (contents != nullptr) claim.emplace(*contents);
  return run(instance_->use(), vm::Machine::Callee{info(), contents});
}

std::vector<Tensor> VMFunction::run(std::span<const Tensor> inputs, StateRef state) {
  return call(
      state, [&](const auto& machine, const auto& callee) { return machine->run(callee, inputs); });
}

std::vector<Tensor> VMFunction::run_named(const std::map<std::string, Tensor>& inputs,
                                          StateRef state) {
  return run(vm::order_inputs(info().inputs(), inputs), state);
}

std::vector<Datum> VMFunction::run_data(std::span<const Datum> inputs, StateRef state) {
  return call(
      state, [&](const auto& machine, const auto& callee) { return machine->run(callee, inputs); });
}

void VMFunction::run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                          StateRef state) {
  call(state, [&](const auto& machine, const auto& callee) {
    machine->run_into(callee, inputs, outputs);
  });
}

VM::VM(Executable executable, VMOptions options) : VMFunction(nullptr, nullptr) {
  if (options.memory_limit < 0)
    fail("the memory limit must not be negative, but is {}", options.memory_limit);
  options.threads = thread_count(options.threads);
  if (executable.program().device_architecture.empty() &&
      (options.device != 0 || options.stream != nullptr)) {
    fail(
        "the model is compiled for the CPU, so it takes no device and no stream\nnote: compile it "
        "with --target cuda");
  }
  owned_ = std::make_unique<vm::Instance>(std::move(executable), std::move(options));
  instance_ = owned_.get();
}

VM::VM(VM&&) noexcept = default;
VM& VM::operator=(VM&&) noexcept = default;
VM::~VM() = default;

VMFunction VM::operator[](std::string_view name) {
  return {instance_, &executable().program().function(name)};
}

State VM::new_state(const std::map<std::string, Tensor>& initial) const {
  if (executable().program().state.empty()) {
    fail(
        "the model has no state\nnote: compile it with --state, to pair inputs with the outputs "
        "that feed them");
  }
  return State(std::make_unique<vm::StateContents>(executable(), instance_->device(),
                                                   instance_->budget, initial));
}

void VM::order_after(void* stream) { instance_->use()->order_after(stream); }

void VM::release_memory() { instance_->use()->release_memory(); }

MemoryUsage VM::memory_usage() const { return instance_->machine().memory_usage(); }

void VM::cancel() { instance_->current.load()->cancel(); }

void VM::set_time_limit(double seconds) {
  if (!(seconds >= 0)) fail("the time limit must not be negative, but is {}", seconds);
  instance_->use()->set_time_limit(seconds);
}

void VM::set_profiling(bool enabled) { instance_->use()->set_profiling(enabled); }

const std::vector<KernelProfile>& VM::profile() const { return instance_->machine().profile(); }

void VM::set_tracing(bool enabled) { instance_->use()->set_tracing(enabled); }

const std::vector<KernelEvent>& VM::trace() const { return instance_->machine().trace(); }

const Executable& VM::executable() const { return instance_->executable; }

int VM::threads() const { return instance_->options.threads; }

}  // namespace supple

#include "vm/vm.h"

#include "support/host/fork.h"
#include "vm/host/cpu_count.h"
#include "vm/machine/executable_state.h"
#include "vm/machine/inputs.h"
#include "vm/machine/machine.h"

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

/// A child that was forked while another thread used the machine finds it half changed, so that it
/// can't even be freed. The child abandons it, and goes on with a new one.
struct VM::State {
  State(Executable shared, VMOptions chosen)
      : executable(std::move(shared)), options(std::move(chosen)), current(new_machine()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (!is_torn()) delete current.load();
  }

  vm::Machine& machine() {
    if (is_torn()) {
      vm::Machine* fresh = new_machine();
      fresh->take_settings_of(*current);
      current = fresh;
      in_use_by = 0;
    }
    return *current;
  }

  /// Marks the machine as in use until the end of the expression that calls it.
  class Use {
   public:
    explicit Use(State& state) : state_(state), machine_(state.machine()) {
      mark(process_generation());
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { mark(0); }

    vm::Machine* operator->() const { return &machine_; }

   private:
    /// A fork sees this thread's stores in program order, as a signal handler would.
    void mark(uint64_t generation) {
      std::atomic_signal_fence(std::memory_order_seq_cst);
      state_.in_use_by.store(generation, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }

    State& state_;
    vm::Machine& machine_;
  };
  Use use() { return Use(*this); }

  bool is_torn() const {
    const uint64_t user = in_use_by.load(std::memory_order_relaxed);
    return user != 0 && user != process_generation();
  }

  vm::Machine* new_machine() const {
    return new vm::Machine(executable.program(), executable.state_->kernels(),
                           executable.state_->on_device(options.device), options);
  }

  Executable executable;
  VMOptions options;
  std::atomic<vm::Machine*> current;  ///< `cancel` reads it from any thread
  /// The generation of the process in which a thread is using the machine, or 0.
  std::atomic<uint64_t> in_use_by = 0;
};

VM::VM(Executable executable, VMOptions options) {
  options.threads = thread_count(options.threads);
  if (executable.program().device_architecture.empty() &&
      (options.device != 0 || options.stream != nullptr)) {
    fail(
        "the model is compiled for the CPU, so it takes no device and no stream\nnote: compile it "
        "with --target cuda");
  }
  state_ = std::make_unique<State>(std::move(executable), std::move(options));
}

VM::VM(VM&&) noexcept = default;
VM& VM::operator=(VM&&) noexcept = default;
VM::~VM() = default;

std::vector<Tensor> VM::run(std::span<const Tensor> inputs) { return state_->use()->run(inputs); }

std::vector<Tensor> VM::run_named(const std::map<std::string, Tensor>& inputs) {
  return run(vm::order_inputs(executable().program().inputs, inputs));
}

std::vector<Datum> VM::run_data(std::span<const Datum> inputs) {
  return state_->use()->run(inputs);
}

void VM::run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  state_->use()->run_into(inputs, outputs);
}

void VM::order_after(void* stream) { state_->use()->order_after(stream); }

void VM::release_memory() { state_->use()->release_memory(); }

MemoryUsage VM::memory_usage() const { return state_->machine().memory_usage(); }

void VM::cancel() { state_->current.load()->cancel(); }

void VM::set_time_limit(double seconds) {
  if (!(seconds >= 0)) fail("the time limit must not be negative, but is {}", seconds);
  state_->use()->set_time_limit(seconds);
}

void VM::set_profiling(bool enabled) { state_->use()->set_profiling(enabled); }

const std::vector<KernelProfile>& VM::profile() const { return state_->machine().profile(); }

void VM::set_tracing(bool enabled) { state_->use()->set_tracing(enabled); }

const std::vector<KernelEvent>& VM::trace() const { return state_->machine().trace(); }

const Executable& VM::executable() const { return state_->executable; }

int VM::threads() const { return state_->options.threads; }

}  // namespace supple

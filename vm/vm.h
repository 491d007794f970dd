#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/datum.h"
#include "vm/executable.h"
#include "vm/state.h"

namespace supple {

namespace vm {
struct FunctionInfo;
class Instance;
}  // namespace vm

struct VMOptions {
  /// How many threads compute, the caller's included. 0 means as many as the affinity mask and the
  /// CPU quota allow.
  int threads = 0;
  /// The most bytes of arena, heap, outputs and states that the VM allocates, or 0 for no limit. A
  /// call that needs more throws Error.
  int64_t memory_limit = 0;
  /// A file to which each successful call appends the sizes of the inputs' symbols, as one line:
  /// `batch=4 seq=17`. VMs and processes may share it.
  std::filesystem::path shape_log;
  /// Which CUDA device runs a model that is compiled for one.
  int device = 0;
  /// The CUstream or cudaStream_t for all its work, which must outlive the VM. Null gives the VM
  /// one of its own; CU_STREAM_LEGACY is the default stream.
  void* stream = nullptr;
};

struct MemoryUsage {
  int64_t held_bytes = 0;  ///< what the VM keeps now, for later calls

  // These describe the last call.
  int64_t arena_bytes = 0;   ///< the sum of the largest request for each slot
  int64_t heap_bytes = 0;    ///< the most that temporaries outside the arena took at once
  int64_t needed_bytes = 0;  ///< the most that counted against the limit at once

  int64_t state_bytes = 0;  ///< what the states take now that this VM made or was the last to run
};

struct KernelProfile {
  int64_t calls = 0;
  double seconds = 0;
};

/// One run of a kernel.
struct KernelEvent {
  int32_t kernel = 0;  ///< a position in the program's kernels
  double start = 0;    ///< in seconds since tracing began
  double seconds = 0;
  /// The values of the kernel's `cost_symbols`.
  std::vector<int64_t> sizes;
};

/// The state that a call advances, or none.
class StateRef {
 public:
  StateRef() = default;
  StateRef(State& state) : state_(&state) {}  // NOLINT(google-explicit-constructor)
  State* get() const { return state_; }

 private:
  State* state_ = nullptr;
};

/// One function of a VM, which must outlive it.
///
/// If the function was compiled with state, each call needs a `state`. Its tensors are neither
/// among the inputs nor among the outputs. A call that throws leaves it as it was.
class VMFunction {
 public:
  /// Takes the inputs in the model's order and only reads them. The outputs, also in the model's
  /// order, share memory with nothing else. After an Error the VM still works.
  std::vector<Tensor> run(std::span<const Tensor> inputs, StateRef state = {});
  std::vector<Tensor> run(std::initializer_list<Tensor> inputs, StateRef state = {}) {
    return run(std::span(inputs), state);
  }
  std::vector<Tensor> run(const Tensor& input, StateRef state = {}) {
    return run(std::span(&input, 1), state);
  }
  std::vector<Tensor> run_named(const std::map<std::string, Tensor>& inputs, StateRef state = {});
  /// For a model that takes or gives lists or optionals.
  std::vector<Datum> run_data(std::span<const Datum> inputs, StateRef state = {});
  /// Writes to `outputs`, which must have the results' types and shapes, and overlap neither each
  /// other nor an input. Repeating such a call allocates nothing. An Error may leave them changed.
  ///
  /// With `VMOptions::stream`, no state, and all inputs and outputs on the device, the work may
  /// still be on that stream when this returns.
  void run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                StateRef state = {});

  /// The same as `run`, as in `vm(x, mask)` or `vm["decode"](ids, state)`.
  template <class... Arguments>
  std::vector<Tensor> operator()(Arguments&&... arguments) {
    std::vector<Tensor> inputs;
    StateRef state;
    (take(arguments, inputs, state), ...);
    return run(inputs, state);
  }

 private:
  friend class VM;
  VMFunction(vm::Instance* instance, const vm::FunctionInfo* function)
      : instance_(instance), function_(function) {}

  static void take(const Tensor& input, std::vector<Tensor>& inputs, StateRef& /*state*/) {
    inputs.push_back(input);
  }
  static void take(State& given, std::vector<Tensor>& /*inputs*/, StateRef& state) {
    state = given;
  }
  const vm::FunctionInfo& info() const;
  template <class Run>
  auto call(StateRef state, const Run& run);

  vm::Instance* instance_;
  const vm::FunctionInfo* function_;  ///< null for "main", which the executable may lack
};

/// Runs an executable, one call at a time. For calls at once, give each thread its own VM. As a
/// VMFunction it is the function "main", or the only one. All functions share its memory.
///
/// Kernels also run on the calling thread, and may use up to 512 KiB of its stack. A forked child
/// can use a VM for the CPU, also one that another thread was running.
class VM : public VMFunction {
 public:
  /// Throws Error if this processor lacks a feature that the executable needs, if it needs a device
  /// that can't be used, or if an option is bad.
  explicit VM(Executable executable, VMOptions options = {});
  VM(VM&&) noexcept;
  VM& operator=(VM&&) noexcept;
  ~VM();

  /// Throws Error if the executable has no function of that name.
  VMFunction operator[](std::string_view name);

  /// `initial` holds host tensors by input name, which it copies. The others start as zeros: empty
  /// along an axis that grows, and otherwise of the sizes that their first call has. Any thread may
  /// call this. Throws Error if the executable was compiled without state.
  State new_state(const std::map<std::string, Tensor>& initial = {}) const;

  /// Makes the next call start after the work that is now on another CUDA stream, and end before it
  /// returns. It does nothing on the CPU, or for the VM's own stream.
  void order_after(void* stream);

  /// Frees the arena and the heap's pool, which the next call then allocates anew.
  void release_memory();
  MemoryUsage memory_usage() const;

  /// Makes the call in progress, if any, throw Error. On a CPU that also ends the running kernel;
  /// on a GPU it takes effect at the next iteration. Any thread may call this.
  void cancel();
  /// Ends each later call in the same way once it has taken so long. 0 means no limit.
  void set_time_limit(double seconds);

  /// Switches the timing of kernels on or off, and clears the profile.
  void set_profiling(bool enabled);
  /// One entry for each of the program's kernels while profiling is on, else none.
  const std::vector<KernelProfile>& profile() const;
  /// Switches the recording of each run of a kernel on or off, and clears the trace.
  void set_tracing(bool enabled);
  const std::vector<KernelEvent>& trace() const;

  const Executable& executable() const;
  int threads() const;

 private:
  std::unique_ptr<vm::Instance> owned_;
};

}  // namespace supple

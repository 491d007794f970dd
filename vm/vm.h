#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/datum.h"
#include "vm/executable.h"

namespace supple {

struct VMOptions {
  /// How many threads compute, the caller's included. 0 means as many as the affinity mask and the
  /// CPU quota allow.
  int threads = 0;
  /// The most bytes of arena, heap and outputs that the VM allocates, or 0 for no limit. A call
  /// that needs more throws Error.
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

  // The rest describe the last call.
  int64_t arena_bytes = 0;   ///< the sum of the largest request for each slot
  int64_t heap_bytes = 0;    ///< the most that temporaries outside the arena took at once
  int64_t needed_bytes = 0;  ///< the most that counted against the limit at once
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

/// Runs an executable, one call at a time. For calls at once, give each thread its own VM.
///
/// Kernels also run on the calling thread, and may use up to 512 KiB of its stack. A forked child
/// can use a VM for the CPU, also one that another thread was running.
class VM {
 public:
  /// Throws Error if this processor lacks a feature that the executable needs, if it needs a device
  /// that can't be used, or if an option is bad.
  explicit VM(Executable executable, VMOptions options = {});
  VM(VM&&) noexcept;
  VM& operator=(VM&&) noexcept;
  ~VM();

  /// Takes the inputs in the model's order and only reads them. The outputs, also in the model's
  /// order, share memory with nothing else. After an Error the VM still works.
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  std::vector<Tensor> run(std::initializer_list<Tensor> inputs) { return run(std::span(inputs)); }
  std::vector<Tensor> run(const Tensor& input) { return run(std::span(&input, 1)); }
  std::vector<Tensor> run_named(const std::map<std::string, Tensor>& inputs);
  /// For a model that takes or gives lists or optionals.
  std::vector<Datum> run_data(std::span<const Datum> inputs);
  /// Writes to `outputs`, which must have the results' types and shapes, and overlap neither each
  /// other nor an input. Repeating such a call allocates nothing. An Error may leave them changed.
  ///
  /// With `VMOptions::stream`, and with all inputs and outputs on the device, the work may still be
  /// on that stream when this returns.
  void run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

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
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace supple

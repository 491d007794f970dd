#pragma once

#include <cstdint>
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
};

struct KernelProfile {
  int64_t calls = 0;
  double seconds = 0;
};

/// Runs an executable, one call at a time. For calls at once, give each thread its own VM.
///
/// Kernels also run on the calling thread, and may use up to 512 KiB of its stack.
class VM {
 public:
  /// Throws Error if this processor lacks a feature that the executable needs.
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

  /// Makes the call in progress, if any, throw Error when it next repeats a loop. Any thread may
  /// call this.
  void cancel();

  /// Switches the timing of kernels on or off, and clears the profile.
  void set_profiling(bool enabled);
  /// One entry for each of the program's kernels while profiling is on, else none.
  const std::vector<KernelProfile>& profile() const;

  const Executable& executable() const;
  int threads() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace supple

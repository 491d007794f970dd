#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "support/builtins.h"
#include "vm/arrays.h"
#include "vm/program.h"
#include "vm/thread_pool.h"
#include "vm/vm.h"

namespace supple::vm {

/// The bytecode loop, with the registers, arena and threads that it works on.
class Machine {
 public:
  /// `program` is valid. It and `kernels` outlive the machine.
  Machine(const Program& program, std::span<const KernelFunction> kernels, int threads);

  std::vector<Tensor> run(std::span<const Tensor> inputs);
  std::vector<Datum> run(std::span<const Datum> inputs);
  void cancel() { cancelled_ = true; }

  void set_profiling(bool enabled) { profile_.assign(enabled ? kernels_.size() : 0, {}); }
  const std::vector<KernelProfile>& profile() const { return profile_; }
  int threads() const { return pool_.threads(); }

 private:
  using Operands = std::span<const int32_t>;
  struct Arena {
    Owner memory;
    int64_t bytes = 0;
  };
  struct Frame {
    const Instruction* call;
    const Instruction* entry;
  };
  /// Lets go of all that a call holds, however it ends.
  class Cleanup;

  void execute();
  const Instruction* jump(const Instruction* from, int32_t target) const;
  void poll_cancellation() const;
  [[noreturn]] void fail_check(Operands operands) const;
  std::span<const int64_t> gather_arguments(Operands sources);
  void launch(Operands operands);
  static void* reserve(Arena& arena, int64_t bytes);
  void append_to_array(Operands operands);
  void append_range(Operands operands);
  void read_from_array(Operands operands);
  Tensor output_tensor(const Port& port, OutputMaker& maker) const;

  // In machine_calls.cc.
  void make_closure(Operands operands);
  const Instruction* invoke(const Instruction* call);
  const Instruction* leave(Operands results);
  void receive(Operands targets);

  Held held(Register source) const { return {values_[source], owners_[source]}; }
  void set(Register result, Held content);
  /// The tensor, after copying it to the heap if it has no owner.
  Held kept(Register tensor, int64_t bytes) const;

  const Program& program_;
  std::span<const KernelFunction> kernels_;
  std::vector<int64_t> values_;
  std::vector<Owner> owners_;
  Owner arguments_;  ///< room for those of any launch
  std::unordered_map<const Instruction*, Arena> arenas_;
  std::vector<Frame> frames_;
  std::vector<Held> saved_;   ///< the registers of the functions that are running
  std::vector<Held> passed_;  ///< on their way into or out of a function
  BuiltinState builtin_state_;
  std::vector<KernelProfile> profile_;
  std::atomic<bool> cancelled_ = false;
  ThreadPool pool_;
};

}  // namespace supple::vm

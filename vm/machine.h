#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "vm/program.h"
#include "vm/thread_pool.h"
#include "vm/vm.h"

namespace supple::vm {

/// The bytecode loop, with the registers, arena and threads that it works on.
///
/// A tensor's register holds its address. An array's holds its length, and its owner is a list of
/// tensors of which the array is a prefix.
class Machine {
 public:
  /// `program` is valid. It and `kernels` outlive the machine.
  Machine(const Program& program, std::span<const KernelFunction> kernels, int threads);

  std::vector<Tensor> run(std::span<const Tensor> inputs);
  void cancel() { cancelled_ = true; }

  void set_profiling(bool enabled) { profile_.assign(enabled ? kernels_.size() : 0, {}); }
  const std::vector<KernelProfile>& profile() const { return profile_; }
  int threads() const { return pool_.threads(); }

 private:
  using Operands = std::span<const int32_t>;
  using Owner = std::shared_ptr<void>;

  void execute();
  const Instruction* jump(const Instruction* from, int32_t target) const;
  [[noreturn]] void fail_check(Operands operands) const;
  void launch(Operands operands);
  void* reserve_arena(int64_t bytes);
  void append_to_array(Operands operands);
  void read_from_array(Operands operands);
  std::vector<Tensor> collect_outputs() const;
  void drop_owners();

  void set(Register result, int64_t value, Owner owner);
  /// The tensor's address and owner, after copying it to the heap if it has no owner.
  std::pair<int64_t, Owner> kept(Register tensor, int64_t bytes) const;

  const Program& program_;
  std::span<const KernelFunction> kernels_;
  std::vector<int64_t> values_;
  std::vector<Owner> owners_;
  std::vector<Register> may_own_;  ///< the registers that some instruction may give an owner
  Owner arguments_;                ///< room for those of any launch
  Owner arena_;
  int64_t arena_bytes_ = 0;
  std::vector<KernelProfile> profile_;
  std::atomic<bool> cancelled_ = false;
  ThreadPool pool_;
};

}  // namespace supple::vm

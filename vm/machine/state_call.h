#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "vm/cuda/queue.h"
#include "vm/memory/memory.h"
#include "vm/memory/updates.h"
#include "vm/state/contents.h"

namespace supple::vm {

/// Lends a state to one call, which then changes it wholly or not at all.
///
/// A call appends beyond a tensor's end, or writes the next value to its spare buffer. Neither
/// shows until `commit`. What it overwrites within a tensor is saved first.
class StateCall {
 public:
  /// All five outlive this object. `device` is null on the CPU.
  StateCall(const Program& program, std::span<int64_t> values, std::span<Owner> owners,
            Memory& memory, cuda::Queue* device);

  /// Puts the function's tensors and their sizes in their registers. Those of the caller's inputs
  /// are bound by now.
  void begin(StateContents& state, const FunctionInfo& function);
  /// Where to compute the next value of that tensor.
  Held place(size_t tensor, int64_t bytes);
  /// As `vm::extend`, if `tensor` is the state's and that can be done in place. With `is_last_use`,
  /// the register that `tensor` is in may be its only holder.
  std::optional<Held> extend(int64_t address, const Owner& owner, int64_t bytes,
                             const std::byte* more, int64_t more_bytes, bool is_last_use);
  /// Applies `updates` where `tensor` lies, if all of it is the state's and only its one register
  /// holds it. Returns whether it did.
  bool overwrite(int64_t address, const Owner& owner, int64_t bytes, const Updates& updates);
  /// Moves each result that is not in place yet to the state's memory.
  void collect();

  // One of these two ends the call, once the device is idle and no register has an owner.
  void commit() noexcept;
  void roll_back();

 private:
  /// Its one lasting share keeps it from the pool.
  struct Lent : Block {
    size_t tensor = 0;
  };
  struct Progress {
    std::unique_ptr<Lent> lent;
    /// Whether the function takes it, and whether it gives its next value.
    bool is_read = false;
    bool is_written = false;
    bool is_extended = false;
    bool is_enlarged = false;
    bool is_placed = false;
    /// Whether the next value is in the spare buffer.
    bool is_replaced = false;
    /// Where the bytes that `undo` holds belong.
    std::optional<int64_t> undo_offset;
    /// Or else the size of the log of Updates that it holds.
    std::optional<int64_t> log_bytes;
    std::vector<int64_t> next_shape;
    int64_t next_bytes = 0;
  };
  /// A buffer that the state has outgrown, but that registers may still hold.
  struct Retired {
    StateStore::Buffer buffer;
    std::unique_ptr<Lent> lent;
  };

  /// The loan that a tensor starts at, if any.
  const Lent* loan_at(int64_t address, const Owner& owner) const;
  void start_from_zeros(const Port& port);
  /// Along that axis, if a caller's input gives it; otherwise -1.
  int64_t size_of_next_value(const Port& port, int64_t axis) const;
  void lend(size_t tensor, int64_t bytes);
  void enlarge(size_t tensor, int64_t kept_bytes, int64_t bytes);
  /// What `buffer` held is lost if it is too small.
  std::byte* reserve(StateStore::Buffer& buffer, int64_t bytes, int64_t capacity);
  StateStore::Buffer allocate(int64_t bytes);
  /// Frees what a failed call has made the state hold.
  void give_back_room(size_t tensor);
  void end();

  const Program& program_;
  std::span<int64_t> registers_;
  std::span<Owner> owners_;
  Memory& memory_;
  cuda::Queue* device_;
  std::vector<Progress> progress_;
  std::vector<Retired> retired_;

  // These are of the running call.
  StateContents* state_ = nullptr;
  const FunctionInfo* function_ = nullptr;
  std::span<StateValue> values_;
};

}  // namespace supple::vm

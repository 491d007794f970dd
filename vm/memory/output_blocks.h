#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace supple::vm {

/// Lends out the memory of large outputs, and lends a block again once its holders have let go of
/// it. From malloc, its pages might have to be faulted in anew, which can take longer than the
/// call.
class OutputBlocks {
 public:
  std::shared_ptr<void> allocate(int64_t bytes);
  /// Forgets the blocks of all but the last two calls that had any. A caller often still holds one
  /// call's outputs while it makes the next.
  void end_call();
  void release() { lent_.clear(); }
  /// Of the blocks that only this keeps alive.
  int64_t idle_bytes() const;

 private:
  struct Lent {
    std::shared_ptr<void> memory;
    int64_t capacity;
    int64_t call;

    bool is_idle() const { return memory.use_count() == 1; }
  };

  std::vector<Lent> lent_;
  int64_t calls_ = 0;
};

}  // namespace supple::vm

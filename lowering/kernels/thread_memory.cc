// Lays out a CPU kernel's large or symbolic local buffers in the block that each thread has.

#include "lowering/kernels/thread_memory.h"

#include "ir/ops/room.h"

namespace supple {

ThreadMemory ThreadMemory::of(const loops::Kernel& kernel) {
  // Small buffers may become registers, so they always stay on the stack.
  constexpr int64_t small_bytes = 4 << 10;
  int64_t stack_left = 256 << 10;
  ThreadMemory memory;
  for (int64_t i = 0; i < kernel.buffers.size(); ++i) {
    const loops::Buffer& buffer = kernel.buffers[i];
    if (buffer.role != loops::Buffer::Role::Local) continue;
    const int64_t bytes = buffer.type.bytes().constant().value_or(INT64_MAX);
    if (bytes <= std::max(stack_left, small_bytes)) {
      stack_left -= bytes;
    } else {
      memory.offsets[i] = memory.bytes;
      memory.bytes = memory.bytes + ops::aligned_bytes(buffer.type.bytes());
    }
  }
  return memory;
}

}  // namespace supple

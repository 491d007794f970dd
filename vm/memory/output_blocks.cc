#include "vm/memory/output_blocks.h"

#include <algorithm>

#include "support/tensor.h"

namespace supple::vm {
namespace {

/// malloc keeps the pages of smaller blocks.
constexpr int64_t least_lent_bytes = 128 << 10;

}  // namespace

std::shared_ptr<void> OutputBlocks::allocate(int64_t bytes) {
  if (bytes < least_lent_bytes) return allocate_aligned(bytes);
  const auto found = std::ranges::find_if(lent_, [&](const Lent& each) {
    return each.is_idle() && each.capacity >= bytes && each.capacity / 2 <= bytes;
  });
  if (found != lent_.end()) {
    // Unlike reading the count, lowering it waits for the writes of the thread that let go.
    std::shared_ptr<void>(found->memory).reset();
    found->call = calls_;
    return found->memory;
  }
  // So the old blocks don't add to the peak.
  std::erase_if(lent_, [](const Lent& each) { return each.is_idle(); });
  // The headroom serves outputs that grow a little at each call, as a KV cache does.
  const int64_t capacity = bytes + bytes / 16;
  return lent_.emplace_back(Lent{allocate_aligned(capacity), capacity, calls_}).memory;
}

void OutputBlocks::end_call() {
  if (std::ranges::count(lent_, calls_, &Lent::call) == 0) return;
  std::erase_if(lent_, [&](const Lent& each) { return each.call + 1 < calls_; });
  ++calls_;
}

int64_t OutputBlocks::idle_bytes() const {
  int64_t bytes = 0;
  for (const Lent& each : lent_) bytes += each.is_idle() ? each.capacity : 0;
  return bytes;
}

}  // namespace supple::vm

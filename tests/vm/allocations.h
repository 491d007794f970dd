#pragma once

#include <atomic>
#include <cstdint>

#include "vm/vm.h"

namespace supple {

/// Counted by the operators in allocations.cc, on all threads.
extern std::atomic<int64_t> allocations;
extern std::atomic<int64_t> deallocations;

/// How often `action` allocates. Raw blocks bypass `new`, so a change in what `vm` holds counts
/// too.
template <class Action>
int64_t allocations_of(const VM& vm, const Action& action) {
  const int64_t held = vm.memory_usage().held_bytes;
  const int64_t before = allocations;
  action();
  return allocations - before + (vm.memory_usage().held_bytes == held ? 0 : 1);
}

}  // namespace supple

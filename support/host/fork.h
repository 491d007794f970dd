#pragma once

#include <cstdint>
#include <mutex>

/// A forked child has only the thread that forked. Whatever the other threads had locked or half
/// changed stays so. State of one call or one compile is simply abandoned there. State that the
/// whole process shares, as in registries, LLVM or Z3, is changed only under a ForkDelay.
namespace supple {

/// Starts at 1, and goes up in the child at each fork.
uint64_t process_generation();

/// While one lives, a fork by another thread waits. So its scope must be short, and must not wait
/// for what a forking thread may hold, such as Python's GIL. Scopes may nest.
class ForkDelay {
 public:
  ForkDelay() { begin(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay() { end(); }

  static void begin();
  static void end();
};

/// A mutex that no child inherits locked, since holding it delays forks.
template <class Mutex = std::mutex>
class ForkSafe {
 public:
  void lock() {
    ForkDelay::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkDelay::end();
  }

 private:
  Mutex mutex_;
};

}  // namespace supple

#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "vm/format/program.h"

namespace supple::vm {

/// What a kernel returned: see KernelFunction.
struct KernelOutcome {
  int32_t status = 0;
  int32_t part = 0;
  std::array<int64_t, 2> details{};
};

/// Thread `t` has `bytes` from `start + t * bytes` on.
struct ThreadScratch {
  std::byte* start = nullptr;
  int64_t bytes = 0;
};

struct LaunchOptions {
  /// Into how many parts a long share may be cut.
  int most_pieces = 1;
  /// Whether each thread takes the parts of its share from the last to the first.
  bool backwards = false;
  ThreadScratch memory;
};

/// Runs one kernel at a time. The calling thread is worker 0.
///
/// Share s is offered to worker s, so a core meets the same data at each launch. The caller takes
/// back any share that has not been started when it finishes its own: it never waits for a worker
/// that is asleep, descheduled or missing. Where shares are cut, a thread that is done takes parts
/// from the far end of the others'.
class ThreadPool {
 public:
  /// Enough to even out the threads, and for the last part to still be in the cache.
  static constexpr int most_pieces = 16;

  /// The other threads start with the first launch that needs them, and again after a fork.
  /// During a long launch, the calling thread calls `poll` every few milliseconds. What that throws
  /// ends the launch, once the other threads have left the kernel too.
  explicit ThreadPool(int threads, std::function<void()> poll = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Runs `kernel` in as many parts as `work`, its cycles on one thread, is worth. If any fail,
  /// returns the outcome of the lowest of them.
  KernelOutcome launch(KernelFunction kernel, const int64_t* arguments, int64_t work,
                       const LaunchOptions& options = {});

 private:
  class Worker;
  class Share;
  class Stop;
  struct Job;

  void start_workers();
  KernelOutcome share_out(Job& job, int64_t work, const LaunchOptions& options);
  KernelOutcome await(const Worker& worker);

  int threads_;
  std::unique_ptr<Worker[]> workers_;  ///< for the shares from 1 on
  std::unique_ptr<Share[]> shares_;
  std::unique_ptr<Stop> stop_;
  uint64_t started_in_ = 0;  ///< the generation of the process that has their threads
};

}  // namespace supple::vm

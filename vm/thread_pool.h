#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "vm/program.h"

namespace supple::vm {

/// What a kernel returned: see KernelFunction.
struct KernelOutcome {
  int32_t status = 0;
  std::array<int64_t, 2> details{};
};

/// Runs the parts of one kernel at a time. The calling thread is worker 0.
///
/// Part p is offered to worker p, so a core meets the same data at each launch. The caller takes
/// back any part that has not been started when it finishes its own: it never waits for a worker
/// that is asleep, descheduled or missing.
class ThreadPool {
 public:
  /// The other threads start with the first launch that needs them, and again after a fork.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Runs `kernel` in as many parts as `work`, its cycles on one thread, is worth. If any fail,
  /// returns the outcome of the lowest of them.
  KernelOutcome launch(KernelFunction kernel, const int64_t* arguments, int64_t work);

 private:
  class Worker;

  void start_workers();

  int threads_;
  std::unique_ptr<Worker[]> workers_;  ///< for the parts from 1 on
  uint64_t started_in_ = 0;            ///< the generation of the process that has their threads
};

}  // namespace supple::vm

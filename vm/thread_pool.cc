#include "vm/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>

namespace supple::vm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A smaller part saves less than handing it over costs.
constexpr int64_t least_cycles_per_part = 4000;
/// After this long, a spinning thread offers its core to others between polls.
constexpr Clock::duration yield_after = 25us;
constexpr Clock::duration sleep_after = 200us;
constexpr size_t stack_bytes = 2 << 20;
/// Two cache lines, because processors fetch them in pairs.
constexpr size_t interference_bytes = 128;

/// Goes up in the child at each fork, which leaves all other threads behind.
std::atomic<uint64_t> process_generation = 1;

void count_forks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++process_generation; });
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

/// Polls `ready` until it holds or `patience` runs out, and returns whether it held.
template <class Condition>
bool spin_until(Condition ready, Clock::duration patience = Clock::duration::max()) {
  constexpr int polls_per_clock_reading = 64;
  std::optional<Clock::time_point> start;
  while (true) {
    for (int i = 0; i < polls_per_clock_reading; ++i) {
      if (ready()) return true;
      relax();
    }
    Clock::time_point now = Clock::now();
    if (!start) start = now;
    if (now - *start > patience) return false;
    if (now - *start > yield_after) sched_yield();
  }
}

// std::atomic::wait would share its bookkeeping with the whole process, across forks too.
void futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation | FUTEX_PRIVATE_FLAG, value, nullptr, nullptr, 0);
}

KernelOutcome run_part(KernelFunction kernel, const int64_t* arguments, int64_t part,
                       int64_t parts) {
  KernelOutcome outcome;
  outcome.status = kernel(arguments, part, parts, outcome.details.data());
  return outcome;
}

}  // namespace

/// A thread and its mailbox. The public functions are for the pool's caller.
class ThreadPool::Worker {
 public:
  /// If the system refuses a thread, this worker's parts all go back to the caller.
  void start(int part) {
    part_ = part;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    auto entry = [](void* self) -> void* {
      static_cast<Worker*>(self)->serve();
      return nullptr;
    };
    has_thread_ = pthread_create(&thread_, &attributes, entry, this) == 0;
    pthread_attr_destroy(&attributes);
  }

  void stop() {
    phase_ = Phase::Stopping;
    wake();
    if (has_thread_) pthread_join(thread_, nullptr);
  }

  void offer(KernelFunction kernel, const int64_t* arguments, int parts) {
    kernel_ = kernel;
    parts_ = parts;
    arguments_.store(arguments, std::memory_order_relaxed);
    phase_.store(Phase::Offered, std::memory_order_release);
    // Without a fence, this may miss a worker that is just falling asleep. That is harmless: the
    // caller takes the part back, and the next offer wakes the worker.
    if (asleep_.load(std::memory_order_relaxed)) wake();
  }

  /// Runs the offered part on this thread, unless the worker has started it.
  void take_back() {
    if (phase_.load(std::memory_order_relaxed) == Phase::Offered && claim(Phase::Idle)) run();
  }

  const KernelOutcome& await() const {
    spin_until([&] { return phase_.load(std::memory_order_acquire) == Phase::Idle; });
    return outcome_;
  }

 private:
  enum class Phase : uint8_t { Idle, Offered, Running, Stopping };

  bool claim(Phase next) {
    Phase expected = Phase::Offered;
    return phase_.compare_exchange_strong(expected, next, std::memory_order_acquire);
  }

  void run() {
    outcome_ = run_part(kernel_, arguments_.load(std::memory_order_relaxed), part_, parts_);
  }

  void serve() {
    Phase seen = Phase::Idle;
    auto has_news = [&] { return (seen = phase_.load(std::memory_order_relaxed)) != Phase::Idle; };
    while (seen != Phase::Stopping) {
      if (!spin_until(has_news, sleep_after)) {
        sleep();
        continue;
      }
      // The arguments travel between the caches while the claim does.
      __builtin_prefetch(arguments_.load(std::memory_order_relaxed));
      if (claim(Phase::Running)) {
        run();
        phase_.store(Phase::Idle, std::memory_order_release);
      }
    }
  }

  void sleep() {
    asleep_ = 1;
    if (phase_ == Phase::Idle) futex(asleep_, FUTEX_WAIT, 1);
    asleep_ = 0;
  }

  void wake() {
    asleep_ = 0;
    futex(asleep_, FUTEX_WAKE, 1);
  }

  // All that a launch exchanges lies in one cache line.
  alignas(interference_bytes) std::atomic<Phase> phase_ = Phase::Idle;
  int parts_ = 0;
  KernelFunction kernel_ = nullptr;
  std::atomic<const int64_t*> arguments_ = nullptr;
  KernelOutcome outcome_;

  alignas(interference_bytes) std::atomic<uint32_t> asleep_ = 0;
  int part_ = 0;
  bool has_thread_ = false;
  pthread_t thread_{};
};

ThreadPool::ThreadPool(int threads) : threads_(threads) { count_forks(); }

ThreadPool::~ThreadPool() {
  if (started_in_ != process_generation) return;
  for (int i = 0; i < threads_ - 1; ++i) workers_[i].stop();
}

void ThreadPool::start_workers() {
  workers_ = std::make_unique<Worker[]>(threads_ - 1);
  for (int i = 0; i < threads_ - 1; ++i) workers_[i].start(i + 1);
  started_in_ = process_generation;
}

KernelOutcome ThreadPool::launch(KernelFunction kernel, const int64_t* arguments, int64_t work) {
  auto parts = static_cast<int>(std::clamp<int64_t>(work / least_cycles_per_part, 1, threads_));
  if (parts == 1) return run_part(kernel, arguments, 0, 1);
  if (started_in_ != process_generation.load(std::memory_order_relaxed)) start_workers();

  std::span<Worker> helpers(workers_.get(), parts - 1);
  for (Worker& worker : helpers) worker.offer(kernel, arguments, parts);
  KernelOutcome result = run_part(kernel, arguments, 0, parts);
  for (Worker& worker : helpers) worker.take_back();
  for (const Worker& worker : helpers) {
    const KernelOutcome& outcome = worker.await();
    if (result.status == 0) result = outcome;
  }
  return result;
}

}  // namespace supple::vm

#include "vm/host/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <optional>
#include <utility>

#include "support/host/fork.h"

namespace supple::vm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A smaller part saves less than handing it over costs.
constexpr int64_t least_cycles_per_part = 4000;
/// Taking a further part of a share costs much less, but each call of a kernel starts cold.
constexpr int64_t least_cycles_per_piece = 8000;
/// A long part runs in slices of a few milliseconds, between which the launch can be stopped.
constexpr int64_t cycles_per_slice = 1 << 23;
/// A kernel multiplies its number of tasks by the number of a slice, which must not overflow.
constexpr int64_t most_slices = 1 << 20;
constexpr Clock::duration poll_while_waiting_after = 2ms;
/// After this long, a spinning thread offers its core to others between polls.
constexpr Clock::duration yield_after = 25us;
constexpr Clock::duration sleep_after = 200us;
constexpr size_t stack_bytes = 2 << 20;
/// Two cache lines, because processors fetch them in pairs.
constexpr size_t interference_bytes = 128;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

/// Polls `ready` until it holds or `patience` runs out, and returns whether it held.
template <class Condition>
bool spin_until(Condition ready, Clock::duration patience) {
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

void keep_first_failure(KernelOutcome& kept, const KernelOutcome& other) {
  if (other.status != 0 && (kept.status == 0 || other.part < kept.part)) kept = other;
}

}  // namespace

/// The pieces of one thread's share that nobody has taken.
class alignas(interference_bytes) ThreadPool::Share {
 public:
  void reset(int pieces) {
    left_.store({0, static_cast<int16_t>(pieces)}, std::memory_order_relaxed);
  }

  std::optional<int> take(bool from_the_end) {
    for (Range left = left_.load(std::memory_order_relaxed); left.begin < left.end;) {
      Range rest = left;
      const int piece = from_the_end ? --rest.end : rest.begin++;
      if (left_.compare_exchange_weak(left, rest, std::memory_order_relaxed)) return piece;
    }
    return std::nullopt;
  }

 private:
  struct alignas(int32_t) Range {
    int16_t begin;
    int16_t end;
  };
  std::atomic<Range> left_;
};

/// Whether the present launch is to end early. Only the pool's caller polls; workers read its
/// answer.
class alignas(interference_bytes) ThreadPool::Stop {
 public:
  /// A kernel gets one of the two below as `should_stop`.
  using Question = int32_t (*)(void* stop);

  explicit Stop(std::function<void()> poll) : poll_(std::move(poll)) {}

  bool is_possible() const { return poll_ != nullptr; }

  static int32_t ask_as_worker(void* stop) noexcept {
    return static_cast<Stop*>(stop)->requested_.load(std::memory_order_relaxed) ? 1 : 0;
  }

  static int32_t ask_as_caller(void* stop) noexcept {
    Stop& self = *static_cast<Stop*>(stop);
    try {
      if (self.poll_ && !self.reason_) self.poll_();
    } catch (...) {
      self.request(std::current_exception());
    }
    return ask_as_worker(stop);
  }

  void request(std::exception_ptr reason) {
    reason_ = std::move(reason);
    requested_.store(true, std::memory_order_relaxed);
  }

  /// For when no thread is in the kernel any more.
  void raise_if_requested() {
    if (!reason_) return;
    requested_.store(false, std::memory_order_relaxed);
    std::rethrow_exception(std::exchange(reason_, nullptr));
  }

 private:
  std::atomic<bool> requested_ = false;
  std::function<void()> poll_;
  std::exception_ptr reason_;
};

struct ThreadPool::Job {
  KernelFunction kernel = nullptr;
  const int64_t* arguments = nullptr;
  std::byte* memory = nullptr;  ///< the running thread's
  int16_t threads = 1;
  int8_t pieces = 1;
  bool backwards = false;
  int32_t slices = 0;  ///< of each part; 0 in a launch that is too short to need stopping

  KernelOutcome run(int thread, Share* shares, Stop* stop, Stop::Question should_stop) const {
    if (pieces == 1) return run_part(thread, stop, should_stop);
    KernelOutcome outcome;
    for (int i = 0; i < threads; ++i) {
      const int owner = (thread + i) % threads;
      while (const std::optional<int> piece = shares[owner].take(backwards == (i == 0))) {
        keep_first_failure(outcome, run_part(owner * pieces + *piece, stop, should_stop));
      }
    }
    return outcome;
  }

  /// A part's slices are the same tasks in the same order, so slicing changes no result.
  KernelOutcome run_part(int part, Stop* stop, Stop::Question should_stop) const {
    const int64_t count = std::max(slices, 1);
    for (int64_t slice = 0; slice < count && (slices == 0 || should_stop(stop) == 0); ++slice) {
      std::array details{reinterpret_cast<int64_t>(should_stop), reinterpret_cast<int64_t>(stop),
                         reinterpret_cast<int64_t>(memory)};
      const int32_t status =
          kernel(arguments, part * count + slice, count * threads * pieces, details.data());
      if (status != 0) return {status, part, {details[0], details[1]}};
    }
    return {};
  }
};

/// A thread and its mailbox. The public functions are for the pool's caller.
class ThreadPool::Worker {
 public:
  /// If the system refuses a thread, this worker's parts all go back to the caller.
  void start(int number, Share* shares, Stop* stop) {
    number_ = number;
    shares_ = shares;
    stop_ = stop;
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

  void offer(const Job& job, const ThreadScratch& memory) {
    job_ = job;
    job_.memory = memory.start + number_ * memory.bytes;
    phase_.store(Phase::Offered, std::memory_order_release);
    // Without a fence, this may miss a worker that is just falling asleep. That is harmless: the
    // caller takes the part back, and the next offer wakes the worker.
    if (asleep_.load(std::memory_order_relaxed)) wake();
  }

  /// Runs the offered part on this thread, unless the worker has started it.
  void take_back() {
    if (phase_.load(std::memory_order_relaxed) == Phase::Offered && claim(Phase::Idle))
      run(Stop::ask_as_caller);
  }

  bool is_idle() const { return phase_.load(std::memory_order_acquire) == Phase::Idle; }
  const KernelOutcome& outcome() const { return outcome_; }

 private:
  enum class Phase : uint8_t { Idle, Offered, Running, Stopping };

  bool claim(Phase next) {
    Phase expected = Phase::Offered;
    return phase_.compare_exchange_strong(expected, next, std::memory_order_acquire);
  }

  void run(Stop::Question should_stop) {
    outcome_ = job_.run(number_, shares_, stop_, should_stop);
  }

  void serve() {
    Phase seen = Phase::Idle;
    const int64_t* last_arguments = nullptr;
    auto has_news = [&] { return (seen = phase_.load(std::memory_order_relaxed)) != Phase::Idle; };
    while (seen != Phase::Stopping) {
      if (!spin_until(has_news, sleep_after)) {
        sleep();
        continue;
      }
      // The arguments are always in one place, and travel between the caches while the claim does.
      __builtin_prefetch(last_arguments);
      if (claim(Phase::Running)) {
        last_arguments = job_.arguments;
        run(Stop::ask_as_worker);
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
  Job job_;
  KernelOutcome outcome_;

  alignas(interference_bytes) std::atomic<uint32_t> asleep_ = 0;
  int number_ = 0;
  Share* shares_ = nullptr;
  Stop* stop_ = nullptr;
  bool has_thread_ = false;
  pthread_t thread_{};
};

ThreadPool::ThreadPool(int threads, std::function<void()> poll)
    : threads_(threads),
      shares_(std::make_unique<Share[]>(threads)),
      stop_(std::make_unique<Stop>(std::move(poll))) {}

ThreadPool::~ThreadPool() {
  if (started_in_ != process_generation()) return;
  for (int i = 0; i < threads_ - 1; ++i) workers_[i].stop();
}

void ThreadPool::start_workers() {
  workers_ = std::make_unique<Worker[]>(threads_ - 1);
  for (int i = 0; i < threads_ - 1; ++i) workers_[i].start(i + 1, shares_.get(), stop_.get());
  started_in_ = process_generation();
}

KernelOutcome ThreadPool::launch(KernelFunction kernel, const int64_t* arguments, int64_t work,
                                 const LaunchOptions& options) {
  Job job{kernel, arguments, options.memory.start};
  const KernelOutcome outcome = work < 2 * least_cycles_per_part
                                    ? job.run_part(0, stop_.get(), Stop::ask_as_caller)
                                    : share_out(job, work, options);
  stop_->raise_if_requested();
  return outcome;
}

KernelOutcome ThreadPool::share_out(Job& job, int64_t work, const LaunchOptions& options) {
  job.threads = static_cast<int16_t>(std::min<int64_t>(work / least_cycles_per_part, threads_));
  job.backwards = options.backwards;
  if (job.threads > 1 || job.backwards) {
    job.pieces = static_cast<int8_t>(
        std::clamp<int64_t>(work / job.threads / least_cycles_per_piece, 1, options.most_pieces));
  }
  if (work > job.threads * cycles_per_slice && stop_->is_possible()) {
    const int64_t in_all = std::min(work / cycles_per_slice, most_slices);
    job.slices = static_cast<int32_t>(in_all / job.threads / job.pieces + 1);
  }
  for (int i = 0; i < job.threads && job.pieces > 1; ++i) shares_[i].reset(job.pieces);
  if (job.threads > 1 && started_in_ != process_generation()) start_workers();

  std::span<Worker> helpers(workers_.get(), job.threads - 1);
  for (Worker& worker : helpers) worker.offer(job, options.memory);
  KernelOutcome result = job.run(0, shares_.get(), stop_.get(), Stop::ask_as_caller);
  for (Worker& worker : helpers) worker.take_back();
  for (const Worker& worker : helpers) keep_first_failure(result, await(worker));
  return result;
}

KernelOutcome ThreadPool::await(const Worker& worker) {
  while (!spin_until([&] { return worker.is_idle(); }, poll_while_waiting_after)) {
    Stop::ask_as_caller(stop_.get());
    if (started_in_ == process_generation()) continue;
    stop_->request(std::make_exception_ptr(
        Error("a signal handler forked during this call, so only the parent can finish it")));
    return {};
  }
  return worker.outcome();
}

}  // namespace supple::vm

#pragma once

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "python/gil.h"
#include "support/error.h"
#include "support/host/fork.h"
#include "support/interrupt.h"

namespace supple::python {

/// Releases the GIL while it lives. On the main thread, long work still runs Python's signal
/// handlers, and ends with what they raise: KeyboardInterrupt, for Ctrl-C. On a daemon thread, it
/// ends when the process exits.
class InterruptibleWork {
 public:
  /// Call it when the module is imported.
  static void find_main_thread() {
    const auto thread = nanobind::module_::import_("threading").attr("main_thread")();
    main_thread = nanobind::cast<uint64_t>(thread.attr("ident"));
    // In a child, Python makes the thread that forked the main one.
    pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  }

 private:
  static void poll() {
    if (WithoutGil::is_exiting()) fail("the process is exiting");
    if (PyThread_get_thread_ident() != main_thread) return;
    const WithGil gil;
    if (PyErr_CheckSignals() < 0) throw nanobind::python_error();
  }

  static inline uint64_t main_thread = 0;

  WithoutGil released_;
  InterruptScope polling_{poll};
};

/// A lock for which a thread waits in InterruptibleWork. In a forked child it is free.
class Turns {
 public:
  /// Made with the GIL, which it releases while it lives.
  class Held {
   public:
    /// For work that is too brief to be worth releasing the GIL, unless it has to wait.
    struct Briefly {};

    /// `what` names the locked thing, for a callback that would wait for its own thread.
    Held(Turns& turns, const char* what, std::optional<double> most_seconds = {})
        : turns_(turns.in_this_process()), generation_(turns.generation_) {
      take(what, most_seconds);
    }
    Held(Turns& turns, const char* what, Briefly /*unused*/)
        : turns_(turns.in_this_process()), generation_(turns.generation_) {
      if (!turns.mutex_.try_lock()) take(what, {});
    }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      if (generation_ != process_generation()) return;  // a callback has forked
      turns_.holder_.store({}, std::memory_order_relaxed);
      turns_.mutex_.unlock();
    }

    double seconds_waited() const { return waited_; }

   private:
    void take(const char* what, std::optional<double> most_seconds) {
      if (turns_.holder_.load(std::memory_order_relaxed) == std::this_thread::get_id())
        fail("a pass or a signal handler can't use {} while it interrupts that", what);
      work_.emplace();
      if (!turns_.mutex_.try_lock()) wait(what, most_seconds);
      turns_.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    }

    void wait(const char* what, std::optional<double> most_seconds) {
      using Seconds = std::chrono::duration<double>;
      const auto start = std::chrono::steady_clock::now();
      const double limit = most_seconds.value_or(INFINITY);
      while (true) {
        const bool got = turns_.mutex_.try_lock_for(Seconds(std::min(limit - waited_, 0.05)));
        waited_ = Seconds(std::chrono::steady_clock::now() - start).count();
        if (got && waited_ < limit) return;
        if (got) turns_.mutex_.unlock();
        if (waited_ >= limit)
          fail("the call exceeded its time limit of {} s while it waited for {}", limit, what);
        poll_interrupt();
      }
    }

    Turns& turns_;
    uint64_t generation_;
    std::optional<InterruptibleWork> work_;
    double waited_ = 0;
  };

 private:
  /// Needs the GIL. A thread that held the lock at a fork does not exist in the child.
  Turns& in_this_process() {
    if (generation_ != process_generation()) std::construct_at(this);
    return *this;
  }

  uint64_t generation_ = process_generation();
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
};

}  // namespace supple::python

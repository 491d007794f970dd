// Once the interpreter shuts down, Python before 3.14 ends a daemon thread that asks for the GIL
// with pthread_exit. That unwinds the stack, which aborts the process at the first destructor or
// `catch (...)`. So such a thread sleeps instead, until the process is gone.

#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "support/interrupt.h"

namespace supple::python {

/// Runs `action`, which may ask for the GIL, as all Python code does.
template <class Action>
auto sleeping_at_exit(const Action& action) {
  try {
    return action();
  } catch (abi::__forced_unwind&) {
    while (true) pause();
  }
}

/// Releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() { release(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { acquire(); }

  /// True once the interpreter is gone. Long work should end then.
  static bool is_exiting() { return exiting; }

  /// Call it when the module is imported.
  static void watch_process() {
    Py_AtExit(wait_for_others);
    pthread_atfork(nullptr, nullptr, [] { working = state != nullptr ? 1 : 0; });
  }

 private:
  friend class WithGil;

  static void release() {
    ++working;
    state = PyEval_SaveThread();
  }

  static void acquire() {
    --working;
    sleeping_at_exit([] { PyEval_RestoreThread(state); });
    state = nullptr;
  }

  /// The process is about to destroy static variables, such as LLVM's, which daemon threads may be
  /// using. The wait has a limit, because one of them may be reading from a pipe.
  static void wait_for_others() {
    using namespace std::chrono_literals;
    exiting = true;
    for (auto patience = 10000ms; working > 0 && patience > 0ms; patience -= 1ms)
      std::this_thread::sleep_for(1ms);
  }

  static inline thread_local PyThreadState* state = nullptr;
  static inline std::atomic<int> working = 0;
  static inline std::atomic<bool> exiting = false;
};

/// Takes the GIL back while it lives, within a WithoutGil of the same thread.
class WithGil {
 public:
  WithGil() { WithoutGil::acquire(); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { WithoutGil::release(); }

 private:
  /// Python sees to its own signals now. The work around this would ask for the GIL again.
  InterruptScope no_polling_{[] {}};
};

}  // namespace supple::python

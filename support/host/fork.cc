#include "support/host/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace supple {
namespace {

using namespace std::chrono_literals;

std::atomic<uint64_t> generation = 1;
/// Each thread with a ForkDelay holds it for reading, and a fork holds it for writing.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
std::atomic<int> waiting_forks = 0;
thread_local int depth = 0;

/// Threads whose delays overlap would hold a fork off for ever, so new delays let it go first. That
/// has a limit, because a thread that the fork waits for may in turn be waiting for this one.
void let_forks_go_first() {
  for (auto patience = 1000ms; waiting_forks > 0 && patience > 0ms; patience -= 1ms)
    std::this_thread::sleep_for(1ms);
}

void before_fork() {
  if (depth > 0) pthread_rwlock_unlock(&gate);
  ++waiting_forks;
  pthread_rwlock_wrlock(&gate);
}

void after_fork_in_parent() {
  pthread_rwlock_unlock(&gate);
  --waiting_forks;
  if (depth > 0) pthread_rwlock_rdlock(&gate);
}

void after_fork_in_child() {
  ++generation;
  pthread_rwlock_init(&gate, nullptr);
  waiting_forks = 0;
  if (depth > 0) pthread_rwlock_rdlock(&gate);
}

[[maybe_unused]] const int registered =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

uint64_t process_generation() { return generation.load(std::memory_order_relaxed); }

void ForkDelay::begin() {
  if (depth++ > 0) return;
  let_forks_go_first();
  pthread_rwlock_rdlock(&gate);
}

void ForkDelay::end() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

}  // namespace supple

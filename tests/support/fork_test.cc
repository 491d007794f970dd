#include "support/host/fork.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

#include "tests/support/child.h"

namespace supple {
namespace {

using namespace std::chrono_literals;

TEST(Fork, AChildIsOneGenerationOn) {
  const uint64_t parent = process_generation();
  EXPECT_TRUE(holds_in_a_child([&] { return process_generation() == parent + 1; }));
  EXPECT_EQ(process_generation(), parent);
}

TEST(Fork, WaitsForALockThatIsNeverFree) {
  ForkSafe<> mutex;
  bool half_changed = false;
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const std::scoped_lock lock(mutex);
        half_changed = true;
        std::this_thread::sleep_for(1ms);
        const ForkDelay nested;
        half_changed = false;
      }
    });
  }
  for (int round = 0; round < 10; ++round) {
    std::this_thread::sleep_for(2ms);
    EXPECT_TRUE(holds_in_a_child([&] {
      const std::scoped_lock lock(mutex);
      return !half_changed;
    }));
  }
}

TEST(Fork, AThreadDoesNotWaitForItsOwnDelay) {
  const ForkDelay delay;
  EXPECT_TRUE(holds_in_a_child([] { return holds_in_a_child([] { return true; }); }));
}

TEST(Fork, ADelayMayWaitForAnotherThreadsDelay) {
  std::atomic<bool> delaying = false;
  bool done = false;
  const std::jthread outer([&] {
    const ForkDelay delay;
    delaying = true;
    std::this_thread::sleep_for(50ms);
    std::jthread([&] {
      const ForkDelay inner;
      done = true;
    }).join();
  });
  while (!delaying) std::this_thread::yield();
  EXPECT_TRUE(holds_in_a_child([&] { return done; }));
}

}  // namespace
}  // namespace supple

#pragma once

#include <cstdint>
#include <functional>

namespace supple {

/// Counts steps of a few nanoseconds, and polls after many.
class Pacer {
 public:
  explicit Pacer(const std::function<void()>& poll) : poll_(poll) {}

  void count(int64_t steps = 1) {
    if ((left_ -= steps) >= 0) [[likely]]
      return;
    left_ = steps_per_poll;
    poll_();
  }

 private:
  static constexpr int64_t steps_per_poll = 1 << 17;

  const std::function<void()>& poll_;
  int64_t left_ = steps_per_poll;
};

}  // namespace supple

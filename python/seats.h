#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <list>
#include <optional>
#include <thread>

#include "python/interrupts.h"

namespace supple::python {

/// Numbered seats, for which callers wait in order of arrival. The GIL guards them.
///
/// This is not written in Python, where a signal handler may raise between any two steps, also in
/// a `finally`, and so leave a seat taken for good.
class Seats {
 public:
  explicit Seats(int count) : count_(count) {}
  Seats(const Seats&) = delete;
  Seats& operator=(const Seats&) = delete;

  /// Calls `action` with the number of the first free seat, which is taken until that ends. A
  /// signal handler that has interrupted its thread's own turn can't wait, and gets None.
  nanobind::object hold(nanobind::handle action) {
    const auto& callers = in_this_process();
    if (std::ranges::count(callers, std::this_thread::get_id(), &Caller::thread) > 0)
      return sleeping_at_exit([&] { return action(nanobind::none()); });
    const Visit visit(*this);
    const std::optional<int> seat = visit.wait();
    return sleeping_at_exit([&] { return action(seat); });
  }

  bool is_taken(int seat) { return std::ranges::count(in_this_process(), seat, &Caller::seat) > 0; }
  /// How many have a seat or wait for one.
  size_t callers() { return in_this_process().size(); }

 private:
  struct Caller {
    std::thread::id thread = std::this_thread::get_id();
    std::optional<int> seat;
    /// Only one that has to wait needs this.
    std::optional<std::promise<void>> seated;
  };

  class Visit {
   public:
    explicit Visit(Seats& seats)
        : seats_(seats), caller_(seats.callers_.emplace(seats.callers_.end(), Caller{})) {
      for (int seat = 0; seat < seats.count_ && !caller_->seat; ++seat) {
        if (!seats.is_taken(seat)) caller_->seat = seat;
      }
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      if (has_forked()) return;
      const std::optional<int> seat = caller_->seat;
      seats_.callers_.erase(caller_);
      const auto next =
          std::ranges::find_if(seats_.callers_, [](const Caller& each) { return !each.seat; });
      if (!seat || next == seats_.callers_.end()) return;
      next->seat = seat;
      if (next->seated) next->seated->set_value();
    }

    std::optional<int> wait() const {
      if (caller_->seat) return caller_->seat;
      const std::future<void> seated = caller_->seated.emplace().get_future();
      {
        const InterruptibleWork work;
        while (seated.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
          poll_interrupt();
          if (has_forked()) return std::nullopt;
        }
      }
      return caller_->seat;
    }

   private:
    /// A signal handler may fork.
    bool has_forked() const { return generation_ != process_generation(); }

    Seats& seats_;
    std::list<Caller>::iterator caller_;
    uint64_t generation_ = process_generation();
  };

  /// The threads that had seats at a fork do not exist in the child.
  std::list<Caller>& in_this_process() {
    if (generation_ != process_generation()) std::construct_at(this, int{count_});
    return callers_;
  }

  int count_;
  uint64_t generation_ = process_generation();
  std::list<Caller> callers_;
};

}  // namespace supple::python

#pragma once

#include <nanobind/nanobind.h>

#include "vm/vm.h"

namespace supple::python {

/// Python's `State`.
class SharedState {
 public:
  /// Claims it for one thread, also while that waits for a VM. Made and ended with the GIL.
  class Claim {
   public:
    explicit Claim(SharedState& shared);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { shared_.is_claimed_ = false; }

    State& state() const { return shared_.state_; }

   private:
    SharedState& shared_;
  };

  explicit SharedState(State state) : state_(std::move(state)) {}
  /// `initial` is None, or a mapping of names to arrays.
  SharedState(const VM& vm, nanobind::handle initial);

  std::vector<std::string> names() const { return state_.names(); }

 private:
  State state_;
  bool is_claimed_ = false;
};

void define_state(nanobind::module_& module);

}  // namespace supple::python

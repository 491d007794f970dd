#pragma once

#include <chrono>
#include <string>

#include "support/interrupt.h"

namespace supple::tools {

/// While it lives, and once that has been a while, one line of a terminal tells what is going on
/// and for how long. Nothing is written unless the standard error is a terminal.
class Progress {
 public:
  explicit Progress(std::string activity);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  void set_activity(std::string activity) { activity_ = std::move(activity); }
  /// Takes the line away, to make room for other output.
  static void erase();

 private:
  void show() const;

  std::string activity_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  InterruptScope polling_;
};

}  // namespace supple::tools

#include "tools/reports/progress.h"

#include <fmt/core.h>
#include <unistd.h>

namespace supple::tools {
namespace {

constexpr double quiet_seconds = 0.3;

size_t shown_width = 0;

}  // namespace

Progress::Progress(std::string activity)
    : activity_(std::move(activity)), polling_([this] { show(); }) {}

void Progress::erase() {
  if (shown_width > 0) fmt::print(stderr, "\r{:{}}\r", "", shown_width);
  shown_width = 0;
}

void Progress::show() const {
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start_;
  if (time.count() < quiet_seconds || isatty(STDERR_FILENO) == 0) return;
  const std::string line = fmt::format("{:5.1f} s  {}", time.count(), activity_);
  shown_width = std::max(shown_width, line.size());
  fmt::print(stderr, "\r{:{}}", line, shown_width);
}

}  // namespace supple::tools

#pragma once

#include <sys/wait.h>
#include <unistd.h>

namespace supple {

/// Whether `condition` returns true in a forked child, rather than false, crashing or hanging.
template <class Condition>
bool holds_in_a_child(const Condition& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    [&]() noexcept { _exit(condition() ? 0 : 1); }();
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace supple

// A function's static variable is locked while its first user initializes it, and a child that is
// forked just then would wait for it for ever. Supple's libraries are linked with --wrap for the
// three functions of the C++ ABI that work that lock, so every such initialization delays forks.

#include "support/host/fork.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" {

int __real___cxa_guard_acquire(int64_t* guard);
void __real___cxa_guard_release(int64_t* guard);
void __real___cxa_guard_abort(int64_t* guard);

int __wrap___cxa_guard_acquire(int64_t* guard) {
  supple::ForkDelay::begin();
  const int must_initialize = __real___cxa_guard_acquire(guard);
  if (must_initialize == 0) supple::ForkDelay::end();
  return must_initialize;
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  supple::ForkDelay::end();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  supple::ForkDelay::end();
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

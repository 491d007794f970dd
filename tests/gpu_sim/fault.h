#pragma once

#include <fmt/core.h>

#include <string>

#include "tests/gpu_sim/simulator.h"

namespace gpu_sim {

/// Thrown by work on the device, where it becomes the sticky error, and by driver calls, which
/// return its code.
struct Fault {
  CUresult code;
  std::string message;
};

template <class... Args>
[[noreturn, gnu::cold]] void fail(CUresult code, fmt::format_string<Args...> format,
                                  Args&&... args) {
  throw Fault{code, fmt::format(format, std::forward<Args>(args)...)};
}

template <class... Args>
[[noreturn, gnu::cold]] void invalid_ptx(fmt::format_string<Args...> format, Args&&... args) {
  fail(CUDA_ERROR_INVALID_PTX, format, std::forward<Args>(args)...);
}

inline SimCounters counters;

}  // namespace gpu_sim

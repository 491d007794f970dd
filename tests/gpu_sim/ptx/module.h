#pragma once

#include <map>
#include <string>

#include "tests/gpu_sim/device/kernel.h"

namespace gpu_sim {

/// PTX, decoded, with its variables in device memory.
class Module {
 public:
  /// Faults, quoting the line, on anything that it does not know. Versions and targets are written
  /// as 78 for 7.8 and 80 for sm_80.
  Module(std::string_view text, int newest_version, int newest_target);
  Module(const Module&) = delete;

  std::map<std::string, Kernel, std::less<>> kernels;

 private:
  struct Allocations : std::vector<uint64_t> {
    ~Allocations();
  };

  std::vector<std::string> lines_;
  Allocations allocations_;
};

}  // namespace gpu_sim

#pragma once

#include <atomic>
#include <cstdint>

namespace supple::vm {

/// A VM's memory limit, and the part of it that states take. States may outlive the VM, and any
/// thread may free one.
struct Budget {
  int64_t limit = INT64_MAX;
  std::atomic<int64_t> state_bytes = 0;
};

}  // namespace supple::vm

#include "vm/host/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <fstream>
#include <string>

namespace supple::vm {
namespace {

namespace fs = std::filesystem;

int cpus_in_affinity_mask() {
  // One cpu_set_t has room for 1024 CPUs, and the kernel refuses a mask that is too short.
  std::array<cpu_set_t, 16> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof(mask), mask.data());
}

/// A file that is absent, or says "max" or -1, sets no limit.
std::optional<int> quota_of_group(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "id:controllers:path". Version 2 names no controllers; in version 1, they also name
  // the folder.
  std::string id, controllers, group;
  while (getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, group)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    for (const fs::path& step : fs::path(group)) {
      folder /= step.relative_path();
      if (std::optional<int> quota = quota_of_group(folder)) {
        tightest = std::min(*quota, tightest.value_or(INT_MAX));
      }
    }
  }
  return tightest;
}

int usable_cpus() { return std::min(cpus_in_affinity_mask(), cpu_quota("/").value_or(INT_MAX)); }

}  // namespace supple::vm

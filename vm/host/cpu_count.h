#pragma once

#include <filesystem>
#include <optional>

namespace supple::vm {

/// How many threads this process can keep busy, given its affinity mask and CPU quota.
int usable_cpus();

/// The tightest quota of this process's control group and those above it, in CPUs, rounded up.
/// `root` is the folder that holds proc/ and sys/.
std::optional<int> cpu_quota(const std::filesystem::path& root);

}  // namespace supple::vm

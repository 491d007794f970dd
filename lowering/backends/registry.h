#pragma once

#include "lowering/compile.h"
#include "transforms/offload/partition.h"

namespace supple {

/// Those of the built-in back ends, and of the registered ones.
std::vector<std::string> backend_names();

/// Throws Error if the back end of that name is for another target than `target`.
void check_backend_target(const std::string& name, const std::string& target);

/// The back ends that the options name, or else the target's own. Throws Error for one that is
/// unknown, or is for another target.
OffloadOptions choose_backends(const CompileOptions& options);

}  // namespace supple

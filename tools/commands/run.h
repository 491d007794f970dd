#pragma once

#include "tools/commands/commands.h"
#include "tools/reports/profile.h"

namespace supple::tools {

/// Times the kernels as `bench --profile` does, and gives the means for one call.
CallProfile measure_kernels(const Executable& executable, const CallOptions& options);

}  // namespace supple::tools

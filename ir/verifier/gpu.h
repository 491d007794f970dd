#pragma once

#include "ir/kernel.h"

namespace supple {

/// Throws Error unless blocks, threads and their memory are used as a GPU allows, or not at all.
void verify_gpu_rules(const loops::Kernel& kernel);

}  // namespace supple

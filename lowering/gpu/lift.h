#pragma once

#include <optional>

#include "ir/kernel.h"
#include "ir/ops/core.h"
#include "transforms/analysis/access.h"

namespace supple::gpu {

/// What a kernel computes, without its loops. The sources are its inputs, each as one flat axis.
struct Lifted {
  ops::Compute compute;
  Sources sources;
};

/// Succeeds for a kernel whose loops either walk through all the outputs, each element for itself,
/// or accumulate with one associative function, in a variable or in the output's element.
std::optional<Lifted> lift(const loops::Kernel& kernel);

}  // namespace supple::gpu

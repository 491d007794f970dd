#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/kernel.h"

/// Loop-carried dependences.
namespace supple::loops {

/// A perfect loop nest: its loops without their bodies, and the guarded body of the innermost.
struct Band {
  std::vector<For> loops;
  Cond guard;
  Body body;
};

/// For each loop, the local buffers that are used only within it, and filled before they are read.
std::map<std::string, std::set<int64_t>> find_scratch(const Kernel& kernel);

/// Throws Error unless the band may be permuted so that its loop `places[i]` comes i-th. The
/// buffers in `scratch` carry nothing between iterations.
void check_reordering(const Kernel& kernel, const Band& band, const std::vector<size_t>& places,
                      const std::set<int64_t>& scratch);

}  // namespace supple::loops

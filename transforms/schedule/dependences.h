#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/kernel.h"

/// What one iteration of a loop needs from another.
namespace supple::loops {

/// Loops that lie directly within one another, without their bodies, and what they run.
struct Band {
  std::vector<For> loops;
  Cond guard;
  Body body;
};

/// For each loop, the local buffers that are used only within it, and filled before they are read.
std::map<std::string, std::set<int64_t>> find_scratch(const Kernel& kernel);

/// Throws Error unless the loops may take the order in which `places` lists their positions. What
/// the body leaves in `scratch` is of no use to another iteration.
void check_reordering(const Kernel& kernel, const Band& band, const std::vector<size_t>& places,
                      const std::set<int64_t>& scratch);

}  // namespace supple::loops

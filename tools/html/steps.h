#pragma once

#include <span>
#include <string>
#include <vector>

#include "vm/format/program.h"

/// What the steps of a function's outline stand for.
namespace supple::tools {

/// The model's nodes in an origin, each once. Fusion joins origins with commas, which their names
/// may hold too.
std::vector<std::string> nodes_in(const std::string& origin, std::span<const vm::ModelNode> known);

/// For each step, the positions of its kernels among the program's. A copy has none, and a launch
/// on a GPU may choose from several.
std::vector<std::vector<int32_t>> kernels_by_step(const vm::Program& program,
                                                  const vm::FunctionInfo& function);

}  // namespace supple::tools

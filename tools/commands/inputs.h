#pragma once

#include <map>
#include <span>
#include <string>

#include "tools/commands/commands.h"
#include "vm/format/program.h"

namespace supple::tools {

/// Reads the files that `options` names; a single file overrides the archive. Each tensor is
/// converted to its port's element type. That may round a float, and change nothing else.
std::map<std::string, Tensor> read_inputs(std::span<const vm::Port> ports,
                                          const CallOptions& options);

/// Throws Error unless `name` is a symbol of the inputs.
void check_symbol(std::span<const vm::Port> ports, const std::string& name);

/// Makes up the parameters that are missing: floats in [-1, 1), and 0 or 1 otherwise. A symbol
/// takes its size from `sizes`, else from the other inputs, else it is as near to 1 as its range
/// allows.
void add_random_inputs(const vm::FunctionInfo& function, std::map<std::string, int64_t> sizes,
                       std::map<std::string, Tensor>& inputs, uint32_t seed = 0);

}  // namespace supple::tools

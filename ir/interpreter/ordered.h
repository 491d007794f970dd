#pragma once

#include <optional>
#include <vector>

#include "ir/ops/ordered.h"

namespace supple::interpreter {

/// The results of an operator of ir/ops/ordered.h, Extend, Overwrite or RunBuiltin; nothing for any
/// other. Its attributes have no symbols.
std::optional<std::vector<Tensor>> run_ordered(const Op& op, const std::vector<Tensor>& args,
                                               BuiltinState& state);

}  // namespace supple::interpreter

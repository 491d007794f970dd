#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "vm/program.h"

namespace supple::vm {

/// Puts named inputs in the order of `ports`. Throws Error if a name is missing or unknown.
std::vector<Tensor> order_inputs(std::span<const Port> ports,
                                 const std::map<std::string, Tensor>& inputs);

/// Puts each input's address and sizes in their registers. Throws Error if one does not fit.
void bind_inputs(std::span<const Port> ports, std::span<const Tensor> inputs,
                 std::span<int64_t> registers);

}  // namespace supple::vm

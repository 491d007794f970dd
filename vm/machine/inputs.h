#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "vm/format/program.h"

namespace supple::vm {

/// Throws Error if an input or an output is a list or an optional.
void check_only_tensors(const FunctionInfo& function);

/// Refuses the input or output (`role`) of that name, which a program for the CPU can't reach.
[[noreturn]] void fail_not_on_host(std::string_view role, const std::string& name);

// Each of these throws an Error that says how the inputs differ from `ports`.

void check_input_count(std::span<const Port> ports, size_t count);
void check_input_names(std::span<const Port> ports, std::span<const std::string> names);

/// Puts named inputs in the order of `ports`.
std::vector<Tensor> order_inputs(std::span<const Port> ports,
                                 const std::map<std::string, Tensor>& inputs);

/// Puts each input's sizes in their registers, and -1 in those that only the state gives. It skips
/// the ports of arrays.
void bind_sizes(const FunctionInfo& function, std::span<const Tensor> inputs,
                std::span<int64_t> registers);
/// Then binds one more of `ports`.
void bind_shape(std::span<const Port> ports, const Port& port, DType dtype,
                std::span<const int64_t> shape, std::span<int64_t> registers);

}  // namespace supple::vm

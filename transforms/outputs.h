#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/module.h"

/// Ways to tell the compiler which results the caller does not read. Apply them before compiling.
namespace supple {

/// The function with only these results, in this order. Each is an output's name, which may have
/// `*` wildcards, and then perhaps an index as NumPy takes it, as in "logits[:, -1]". Throws Error
/// for one that matches no output, or does not fit it.
Function select_outputs(const Function& function, const std::vector<std::string>& wanted);
/// The same for each function that has one of these outputs. Those that feed the state stay.
Module select_outputs(Module module, const std::vector<std::string>& wanted);

/// The function with zeros in its results at the positions that its mask hides, so that those need
/// not be computed. If it finds no such positions, it changes nothing, and tells `warn`.
Function zero_masked_outputs(const Function& function,
                             const std::function<void(const std::string&)>& warn = {});

}  // namespace supple

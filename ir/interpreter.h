#pragma once

#include <vector>

#include "ir/function.h"

namespace supple {

/// Runs a function of any level without compiling it: the oracle for passes and back ends.
/// Throws Error where compiled code would fail.
std::vector<Tensor> interpret(const Function& function, const std::vector<Tensor>& inputs);
/// For a function that takes or gives arrays.
std::vector<Datum> interpret_data(const Function& function, const std::vector<Datum>& inputs);

/// The results of an operator that has stages, and no symbols in its attributes.
std::vector<Tensor> evaluate(const Op& op, const std::vector<Tensor>& args);

}  // namespace supple

#pragma once

#include <vector>

#include "frontends/onnx/model/signature.h"
#include "ir/function.h"

namespace supple::onnx {

/// Throws an Error that names the node if a constant holds an exported size that one of `changes`
/// replaces.
void refuse_held_sizes(const Model& model, const std::vector<Type>& inputs,
                       const std::vector<ChangedAxis>& changes);

/// The same graph for `inputs`, unless it holds a size. An axis that was exported as 1 is freed
/// even then, if the graph as written can't run at another size and provably keeps its rows apart.
Function convert_at_other_sizes(const Model& model, const std::vector<Type>& inputs,
                                const std::vector<ChangedAxis>& changes);

}  // namespace supple::onnx

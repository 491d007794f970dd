#pragma once

#include <vector>

#include "frontends/onnx/signature.h"

namespace supple::onnx {

/// The model, ready to be converted for `inputs` as the same graph at other sizes. Throws an Error
/// that names the node if a constant holds an exported size that one of `changes` replaces.
Model at_other_sizes(const Model& model, const std::vector<Type>& inputs,
                     const std::vector<ChangedAxis>& changes);

}  // namespace supple::onnx

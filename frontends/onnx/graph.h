#pragma once

#include <vector>

#include "frontends/onnx/model.h"
#include "ir/function.h"

namespace supple::onnx {

/// Throws one Error that lists every operator without a converter, in subgraphs too.
void refuse_unsupported_operators(const Model& model);

/// The main graph, for inputs of these types. All other types are inferred.
Function convert_model(const Model& model, const std::vector<TensorType>& inputs);

}  // namespace supple::onnx

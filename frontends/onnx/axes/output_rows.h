#pragma once

#include <vector>

#include "frontends/onnx/model/signature.h"
#include "ir/function.h"

namespace supple::onnx {

/// For each result of `row`, which is the model at a batch of 1, the axis along which the rows go.
/// `rows` is the batch in the signature. Throws Error if nothing shows it.
std::vector<int64_t> output_row_axes(const Model& model, const Signature& signature,
                                     const Function& row, const Dim& rows);

}  // namespace supple::onnx

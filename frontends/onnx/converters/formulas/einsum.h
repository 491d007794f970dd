#pragma once

#include <string>

#include "frontends/onnx/node.h"

namespace supple::onnx {

/// Einstein summation as in NumPy. It takes the operands from left to right, with a product of
/// matrices for each pair that shares a summed index.
Value emit_einsum(const std::string& equation, const Values& operands);

}  // namespace supple::onnx

#pragma once

#include <functional>
#include <string>

#include "frontends/onnx/signature.h"
#include "ir/function.h"

namespace supple::onnx {

using Warn = std::function<void(const std::string&)>;

/// Converts the model for a signature that may change sizes which were fixed at export. Exporters
/// fold such sizes into constants. So a new batch size gives the original applied to each row, or
/// an Error, and any other change gives a warning.
Function convert_with_changes(const Model& model, const Signature& signature, const Warn& warn);

}  // namespace supple::onnx

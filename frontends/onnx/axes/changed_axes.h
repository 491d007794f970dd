#pragma once

#include <functional>
#include <string>

#include "frontends/onnx/model/signature.h"
#include "ir/function.h"

namespace supple::onnx {

using Warn = std::function<void(const std::string&)>;

/// Converts the model for a signature that may change sizes which were fixed at export. Exporters
/// fold such sizes into constants. An axis that is named as a batch gives the original applied to
/// each row. Any other gives the same graph at the new size, or an Error if a constant holds the
/// old one and is not `trusted`.
Function convert_with_changes(const Model& model, const Signature& signature, bool trusted,
                              const Warn& warn);

}  // namespace supple::onnx

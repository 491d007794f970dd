#pragma once

#include "frontends/onnx/node.h"

namespace supple::onnx {

/// Resize from opset 11 on.
Value resize(Node& node);
/// Upsample, and Resize at opset 10.
Value upsample(Node& node);
/// Resize along one axis, at coordinates that the model has computed.
Value interpolate(Node& node);

}  // namespace supple::onnx

#pragma once

#include "frontends/onnx/node.h"

/// The converters of the operators that keep codes of a few bits in words.
namespace supple::onnx {

Value pack(Node& node);
Value unpack(Node& node);
Value dequantize_packed(Node& node);

}  // namespace supple::onnx

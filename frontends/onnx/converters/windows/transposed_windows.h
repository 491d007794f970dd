#pragma once

#include "frontends/onnx/node.h"

/// The operators that spread each element over a window of their result.
namespace supple::onnx {

Value conv_transpose(Node& node);
Value col2im(Node& node);
Value max_unpool(Node& node);

}  // namespace supple::onnx

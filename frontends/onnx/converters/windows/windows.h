#pragma once

#include <string>

#include "frontends/onnx/node.h"
#include "ir/ops/layers.h"

/// The attributes of the operators that slide a window over an image.
namespace supple::onnx {

/// An attribute with `count` numbers, each at least `least`, which is also their default.
Integers per_axis(Node& node, const std::string& name, size_t count, int64_t least);
std::string auto_pad(Node& node);
/// The spatial sizes of a convolution's weights, checked against "kernel_shape".
Shape window_of(Node& node, const Value& weights);
ops::Sliding sliding_of(Node& node, const Value& x, const Shape& window);

}  // namespace supple::onnx

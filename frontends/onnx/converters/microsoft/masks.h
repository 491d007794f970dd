#pragma once

#include "frontends/onnx/node.h"

/// The masks that ONNX Runtime's Attention and MultiHeadAttention have in common.
namespace supple::onnx {

/// Applies a bias, a mask of keys, and the node's mask_filter_value and unidirectional to scores of
/// (batch, heads, queries, keys). The queries are at the positions of the last keys.
Value masked_scores(Node& node, Value scores, const std::optional<Value>& mask,
                    const std::optional<Value>& bias);

}  // namespace supple::onnx

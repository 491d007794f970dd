#pragma once

#include "frontends/onnx/node.h"

/// The masks that ONNX Runtime's Attention and MultiHeadAttention have in common.
namespace supple::onnx {

/// Which keys mask_index lets each query see. It broadcasts to `scores`.
Value visible_keys(const Value& mask, const Value& scores);

/// Applies a bias, a mask of keys, and the node's mask_filter_value and unidirectional to scores of
/// (batch, heads, queries, keys). The queries are at the positions of the last keys.
Value masked_scores(Node& node, Value scores, const std::optional<Value>& mask,
                    const std::optional<Value>& bias);

}  // namespace supple::onnx

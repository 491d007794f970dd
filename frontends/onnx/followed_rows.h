#pragma once

#include "frontends/onnx/model.h"
#include "ir/block_builder.h"

namespace supple::onnx {

/// An input's axis that was exported as 1, and now has a symbol for its size.
struct FollowedAxis {
  Dim rows;
  /// Whether it is named as a batch or leads its input. Only then may it displace other axes of 1,
  /// or share a constant between its rows.
  bool is_batch_like;
};

/// The node's inputs, with the number of rows wherever the exporter wrote 1 for it. For one row
/// they are the same as before.
Vars with_rows(BlockBuilder& builder, const NodeRecord& node, Vars inputs,
               const FollowedAxis& axis);

}  // namespace supple::onnx

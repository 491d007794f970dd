#pragma once

#include "frontends/onnx/model.h"
#include "ir/block_builder.h"

namespace supple::onnx {

/// An input's axis that was exported as 1, and now has a symbol for its size.
struct FollowedAxis {
  enum class Role : uint8_t {
    /// It is followed only where no other axis of 1 is beside it.
    Inner,
    /// It leads its input, so it may also displace other axes of 1, and its rows may share a
    /// constant.
    Leading,
    /// It is named as a batch, so it may also keep its place among several axes of 1.
    Batch,
  };
  Dim rows;
  Role role;
};

/// The node's inputs, with the number of rows wherever the exporter wrote 1 for it. For one row
/// they are the same as before.
Vars with_rows(BlockBuilder& builder, const NodeRecord& node, Vars inputs,
               const FollowedAxis& axis);

}  // namespace supple::onnx

#pragma once

#include "ir/op.h"

namespace supple::ops {

/// Names the bytes that hold any one of `sizes`: the result is an empty tensor of shape (0, that
/// many). As an expression, the maximum of many unrelated sizes would cost a long search for a
/// simpler form wherever it was used.
struct RoomFor {
  static constexpr auto name = "room_for";
  Shape sizes;

  Attributes attributes() { return {{"sizes", &sizes}}; }
  std::vector<Type> infer(Definition& d) const {
    d.operands(0);
    return {TensorType{DType::U8, {0, d.fresh_size()}}};
  }
};

/// A size is only known not to be negative once its checks have passed, hence the 0.
inline Dim aligned_bytes(const Dim& bytes) {
  return ceil_div(max(bytes, 0), tensor_alignment) * tensor_alignment;
}

}  // namespace supple::ops

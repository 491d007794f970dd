#pragma once

#include "frontends/onnx/model.h"

namespace supple::onnx {

/// Follows int4, uint4, int2 and uint2 through a normalized graph, and sets each node's
/// `sub_byte_type`. The IR sees only i8 and u8, so an operator that would compute with such a value
/// as if it had 8 bits is refused here.
void infer_sub_byte_types(Graph& graph);

}  // namespace supple::onnx

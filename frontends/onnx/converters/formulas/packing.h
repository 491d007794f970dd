#pragma once

#include "frontends/onnx/node.h"

/// The converters of the operators that keep codes of a few bits in words.
namespace supple::onnx {

Value pack(Node& node);
Value unpack(Node& node);
Value dequantize_packed(Node& node);

/// The first `count` codes of each row of bytes, low bits first, as one u8 each. `bits` is 2, 4 or
/// 8. A constant gives a constant, so that the compiler sees the range of the codes.
Value unpacked_rows(Node& node, const Value& bytes, int64_t bits, const Dim& count);

}  // namespace supple::onnx

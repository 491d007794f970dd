#pragma once

#include "frontends/onnx/node.h"

/// What the converters of control flow and of sequences and optionals share.
namespace supple::onnx {

/// Throws Error unless the value is a sequence.
ArrayType sequence_type(const Value& value);
Value empty_sequence(BlockBuilder& builder);
Value append(const Value& sequence, const Value& element);
/// `index` counts from the front.
Value element_at(const Value& sequence, const Dim& index);
/// The elements along a new axis, whose position in the result may count from the end.
Value stack(const Value& sequence, int64_t axis);

bool is_optional(const Value& value);
/// An optional that holds a tensor or a sequence.
Value make_optional(const Value& value);
/// What an optional holds, which is checked. Anything else stands for itself.
Value unwrap_optional(const Value& value);

}  // namespace supple::onnx

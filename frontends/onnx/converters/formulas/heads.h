#pragma once

#include <string>

#include "frontends/formulas/attention.h"
#include "frontends/onnx/node.h"

/// What the attention operators do with tensors of (batch, heads, time, width).
namespace supple::onnx::formulas {

/// The attribute of that name, which must be there and be positive.
int64_t head_count(Node& node, const std::string& name);

/// `cap * tanh(scores / cap)`, or the scores themselves unless `cap` is positive.
Value soft_capped(const Value& scores, double cap);

/// The rows of a table of (positions, width) at `positions`, which may not be negative.
Value rows_at(const Value& table, const Value& positions);

using frontends::Masking;
using frontends::Rotation;

}  // namespace supple::onnx::formulas

#pragma once

#include "frontends/onnx/node.h"

/// What ONNX's normalizations share with those of ONNX Runtime.
namespace supple::onnx::formulas {

/// The input at that position, as one value for each position of the last axis of `x`.
Value row_vector(Node& node, size_t position, const Value& x);
Value plus_optional_row(Node& node, size_t position, const Value& x);

/// The first input, in the precision that stash_type asks for or a higher one.
Value stashed(Node& node);
/// `1 / sqrt(mean(x * x) + epsilon)`. It keeps the axes, with size 1.
Value inverse_rms(const Value& x, const Integers& axes, double epsilon);
/// The result of RMSNormalization, and then the inverse RMS that it used.
Values rms_norm(Node& node);

}  // namespace supple::onnx::formulas

#pragma once

#include <optional>

#include "frontends/onnx/node.h"

/// What the converters of quantized operators are composed of. A real number is
/// `(code - zero_point) * scale`, and the scale and the zero point are its *parameters*.
namespace supple::onnx::formulas {

/// Shapes a parameter so that it broadcasts to `x`. A vector lies along `axis`.
Value spread(const Value& parameter, const Value& x, int64_t axis);
/// Repeats each element of a parameter for the `block` neighbours in `x` that share it.
Value spread_blocks(const Value& parameter, const Value& x, int64_t axis, int64_t block);

/// Rounds multiples of the scale and adds the zero point, whose type the result saturates to.
Value to_codes(const Value& steps, const Value& zero_point);
/// The real numbers, in f32 or wider. Vectors of parameters lie along `axis`.
Value dequantized(const Value& codes, const Value& scale, const std::optional<Value>& zero_point,
                  int64_t axis);
/// `x` after a round trip through DynamicQuantizeLinear.
Value dynamically_quantized(const Value& x);

/// Input `codes` less input `zero_point`, if there is one, in i32.
Value centred(Node& node, size_t codes, size_t zero_point, int64_t axis);

}  // namespace supple::onnx::formulas

#pragma once

#include "ir/op.h"

/// Quantization: a real number is `(code - zero_point) * scale`, where the code is a small integer.
/// A GEMM or convolution of dequantized tensors reads their codes; see `narrow_products`.
namespace supple::ops {

/// (codes, scale, zero point): the real numbers, in the scale's type. The scale and the zero point
/// broadcast to the codes, except that `block` neighbours along `axis` share each of theirs.
struct Dequantize {
  static constexpr auto name = "dequantize";
  int64_t axis = -1;
  int64_t block = 1;

  Attributes attributes() { return {{"axis", &axis}, {"block", &block}}; }
  Operand define(Definition& d, const Operand& codes, const Operand& scale,
                 const Operand& zero_point) const;
};

/// (x): i8 codes from -127 to 127 with a zero point of 0, and a scale for each `block` neighbours
/// along the last axis. A block of 0 is the whole axis. The scales have the rank of `x`.
struct QuantizeRows {
  static constexpr auto name = "quantize_rows";
  int64_t block = 0;

  Attributes attributes() { return {{"block", &block}}; }
  std::vector<Operand> define(Definition& d, const Operand& x) const;
};

/// (x): u8 codes, and the scalar scale and zero point that span all of `x` and 0, as in ONNX's
/// DynamicQuantizeLinear.
struct QuantizeTensor {
  static constexpr auto name = "quantize_tensor";

  std::vector<Operand> define(Definition& d, const Operand& x) const;
};

}  // namespace supple::ops

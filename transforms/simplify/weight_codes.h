#pragma once

#include <cstdint>

#include "support/tensor.h"

/// Rounds f32 weights to the arguments of `dequantize`. A row holds the weights of one output.
namespace supple {

struct WeightCodes {
  /// (rows, depth), of i8 or u8.
  Tensor codes;
  /// (rows, blocks)
  Tensor scales;
  /// A scalar of the codes' type.
  Tensor zero_point;
};

/// Finite f32 weights of the shape (..., rows, depth), or (..., depth, rows) if they are
/// transposed.
struct WeightRows {
  Tensor weights;
  bool is_transposed = false;

  int64_t depth() const { return weights.shape().end()[is_transposed ? -2 : -1]; }
  /// Over all matrices.
  int64_t count() const { return weights.size() / depth(); }
};

/// Codes from -127 to 127, with a scale for each row.
WeightCodes round_to_int8(const WeightRows& rows);
/// Codes from 0 to 15 around a zero point of 8, with a scale for each `block` of a row. The block
/// is a multiple of 4 that divides the depth. The scales may be negative, and are exact in bf16.
WeightCodes round_to_int4(const WeightRows& rows, int64_t block);

/// Whether `table`, a matrix of any float type, has just these rows.
bool has_rows(const Tensor& table, const WeightRows& rows);

}  // namespace supple

#pragma once

#include "frontends/onnx/converters/formulas/tabulation.h"

/// What the operators that read an image between its pixels have in common.
namespace supple::onnx {

/// The pixels that each coordinate along one axis is made of, on a new last axis.
struct Taps {
  /// Whole numbers, of the coordinates' type. They may lie outside the image.
  Value positions;
  Value weights;

  /// The weights of the positions outside `[0, size)` become 0.
  Taps without_outside(const Dim& size) const;
};

/// The positions as i64, each moved to the nearest one in `[0, size)`.
Value clamped_positions(const Value& positions, const Dim& size);

/// Gives the weight of a pixel at a distance that is not negative.
using Filter = std::function<Value(const Value& distance)>;
Value linear_filter(const Value& distance);
/// Keys' cubic convolution.
Filter cubic_filter(double coefficient);

/// The `count` pixels around each coordinate.
Taps taps_around(const Value& coordinates, const Dim& count, const Filter& filter);

/// `weight * pixel`, but 0 for a weight of 0 even if the pixel is not finite.
Expr weighted(const Expr& weight, const Expr& pixel);

}  // namespace supple::onnx

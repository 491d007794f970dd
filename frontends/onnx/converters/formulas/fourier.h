#pragma once

#include "frontends/onnx/node.h"

namespace supple::onnx {

struct FourierTransform {
  int64_t axis;
  /// The signal is cut to this length, or padded with zeros.
  Dim length;
  bool inverse = false;
  /// The spectrum has only its first `length / 2 + 1` bins, since the signal is real.
  bool one_sided = false;
};

/// The discrete Fourier transform, in O(n log n) time and O(n) memory for every length. It is
/// computed in f64.
/// The last axis of `x` holds the real part, and perhaps the imaginary one.
Value fourier(const Value& x, FourierTransform how);

}  // namespace supple::onnx

#pragma once

#include <vector>

#include "frontends/value.h"

namespace supple::frontends {

/// Each list has a number for each spatial axis. Strides and dilations are positive.
struct TransposedSliding {
  /// The part of the full transposed convolution that is the result.
  struct Crop {
    Shape starts;
    Shape sizes;
  };

  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Crop crop;
};

/// `weights` is (input channels, output channels / groups, window...).
Value conv_transpose(const Value& x, const Value& weights, const TransposedSliding& sliding,
                     int64_t groups);

}  // namespace supple::frontends

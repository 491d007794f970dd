#pragma once

#include "ir/op.h"

/// Products, convolution, pooling and batch norm. Images are (batch, channel, spatial axes...).
namespace supple::ops {

/// (..., m, k) by (..., k, n). The leading axes broadcast.
struct MatMul {
  static constexpr auto name = "matmul";

  Operand define(Definition& d, const Operand& a, const Operand& b) const;
};

/// How a window slides along each spatial axis. An empty list means 1s, or no padding.
struct Sliding {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Shape pad_before;
  Shape pad_after;

  Attributes attributes() {
    return {{"strides", &strides},
            {"dilations", &dilations},
            {"pad_before", &pad_before},
            {"pad_after", &pad_after}};
  }
};

/// (image, weights of shape (output channels, input channels / groups, window...))
struct Conv {
  static constexpr auto name = "conv";
  Sliding sliding;
  int64_t groups = 1;

  Attributes attributes();
  Operand define(Definition& d, const Operand& x, const Operand& weights) const;
};

struct Pooling {
  std::vector<int64_t> window;
  Sliding sliding;
  /// Whether a last window that overhangs the padding counts. It must start before that padding.
  bool ceil_mode = false;

  Attributes attributes();
};

struct MaxPool {
  static constexpr auto name = "max_pool";
  Pooling pooling;

  Attributes attributes() { return pooling.attributes(); }
  Operand define(Definition& d, const Operand& x) const;
};

struct AveragePool {
  static constexpr auto name = "average_pool";
  Pooling pooling;
  /// Whether padding counts in the divisor. An overhang never does.
  bool count_padding = false;

  Attributes attributes();
  Operand define(Definition& d, const Operand& x) const;
};

/// (x, scale, bias, mean, variance), the last four per channel: the form used for inference.
struct BatchNorm {
  static constexpr auto name = "batch_norm";
  double epsilon = 1e-5;

  Attributes attributes() { return {{"epsilon", &epsilon}}; }
  Operand define(Definition& d, const Operand& x, const Operand& scale, const Operand& bias,
                 const Operand& mean, const Operand& variance) const;
};

}  // namespace supple::ops

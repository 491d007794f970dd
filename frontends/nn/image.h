#pragma once

#include <optional>
#include <vector>

#include "frontends/nn/module.h"

/// Layers for inputs of shape (batch, channels, length) or (batch, channels, height, width).
namespace supple::nn {

/// A number for each axis of an image. One number stands for both.
struct Size2d {
  Size2d(int64_t both) : Size2d(both, both) {}  // NOLINT(google-explicit-constructor)
  Size2d(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height;
  int64_t width;
};

template <class Size>
struct ConvOptions {
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};
using Conv1dOptions = ConvOptions<int64_t>;
using Conv2dOptions = ConvOptions<Size2d>;

/// "weight" has the shape (out, in / groups, kernel...), and "bias" the shape (out).
template <class Size>
class Conv : public Module {
 public:
  Conv(int64_t in_channels, int64_t out_channels, Size kernel,
       const ConvOptions<Size>& options = {});
  using Module::forward;
  Value forward(Value x) const override;

 private:
  ConvOptions<Size> options_;
  Parameter weight_;
  std::optional<Parameter> bias_;
};
using Conv1d = Conv<int64_t>;
using Conv2d = Conv<Size2d>;

template <class Size>
struct ConvTransposeOptions {
  Size stride = 1;
  /// Cuts that many positions off each end of the result.
  Size padding = 0;
  /// Adds that many to its far end. It must be less than the stride or the dilation.
  Size output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Size dilation = 1;
};

/// "weight" has the shape (in, out / groups, kernel...), and "bias" the shape (out).
template <class Size>
class ConvTranspose : public Module {
 public:
  ConvTranspose(int64_t in_channels, int64_t out_channels, Size kernel,
                const ConvTransposeOptions<Size>& options = {});
  using Module::forward;
  Value forward(Value x) const override;

 private:
  ConvTransposeOptions<Size> options_;
  Parameter weight_;
  std::optional<Parameter> bias_;
};
using ConvTranspose1d = ConvTranspose<int64_t>;
using ConvTranspose2d = ConvTranspose<Size2d>;

template <class Size>
struct MaxPoolOptions {
  std::optional<Size> stride = {};  ///< by default the kernel's size
  Size padding = 0;
  Size dilation = 1;
  bool ceil_mode = false;
};

template <class Size>
class MaxPool : public Module {
 public:
  explicit MaxPool(Size kernel, const MaxPoolOptions<Size>& options = {})
      : kernel_(kernel), options_(options) {}
  using Module::forward;
  Value forward(Value x) const override;

 private:
  Size kernel_;
  MaxPoolOptions<Size> options_;
};
using MaxPool1d = MaxPool<int64_t>;
using MaxPool2d = MaxPool<Size2d>;

template <class Size>
struct AvgPoolOptions {
  std::optional<Size> stride = {};  ///< by default the kernel's size
  Size padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

template <class Size>
class AvgPool : public Module {
 public:
  explicit AvgPool(Size kernel, const AvgPoolOptions<Size>& options = {})
      : kernel_(kernel), options_(options) {}
  using Module::forward;
  Value forward(Value x) const override;

 private:
  Size kernel_;
  AvgPoolOptions<Size> options_;
};
using AvgPool1d = AvgPool<int64_t>;
using AvgPool2d = AvgPool<Size2d>;

/// Averages an input of any size down to the size `output`.
template <class Size>
class AdaptiveAvgPool : public Module {
 public:
  explicit AdaptiveAvgPool(Size output) : output_(output) {}
  using Module::forward;
  Value forward(Value x) const override;

 private:
  Size output_;
};
using AdaptiveAvgPool1d = AdaptiveAvgPool<int64_t>;
using AdaptiveAvgPool2d = AdaptiveAvgPool<Size2d>;

}  // namespace supple::nn

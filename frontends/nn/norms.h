#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "frontends/nn/module.h"

namespace supple::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

/// Normalizes over the last axes, which have the sizes `shape`, as "weight" and "bias" do.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(std::vector<int64_t> shape, const LayerNormOptions& options = {});
  explicit LayerNorm(std::initializer_list<int64_t> shape, const LayerNormOptions& options = {})
      : LayerNorm(std::vector(shape), options) {}
  explicit LayerNorm(int64_t width, const LayerNormOptions& options = {})
      : LayerNorm(std::vector{width}, options) {}
  using Module::forward;
  Value forward(Value x) const override;

 private:
  std::vector<int64_t> shape_;
  double epsilon_;
  std::optional<Parameter> weight_;
  std::optional<Parameter> bias_;
};

struct RMSNormOptions {
  /// By default the machine epsilon of f32, or of f64 for such an input.
  std::optional<double> eps = {};
  bool elementwise_affine = true;
};

/// Divides by the root of the mean square over the last axes, which have the sizes `shape`, as
/// "weight" does.
class RMSNorm : public Module {
 public:
  explicit RMSNorm(std::vector<int64_t> shape, const RMSNormOptions& options = {});
  explicit RMSNorm(std::initializer_list<int64_t> shape, const RMSNormOptions& options = {})
      : RMSNorm(std::vector(shape), options) {}
  explicit RMSNorm(int64_t width, const RMSNormOptions& options = {})
      : RMSNorm(std::vector{width}, options) {}
  using Module::forward;
  Value forward(Value x) const override;

 private:
  std::vector<int64_t> shape_;
  std::optional<double> epsilon_;
  std::optional<Parameter> weight_;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// Normalizes each group of channels of (batch, channels, ...). "weight" and "bias" have a value
/// for each channel.
class GroupNorm : public Module {
 public:
  GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options = {});
  using Module::forward;
  Value forward(Value x) const override;

 private:
  int64_t groups_;
  int64_t channels_;
  double epsilon_;
  std::optional<Parameter> weight_;
  std::optional<Parameter> bias_;
};

struct BatchNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// The form for inference, along axis 1 of an input of any rank. It has "weight", "bias",
/// "running_mean" and "running_var".
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t channels, const BatchNormOptions& options = {});
  using Module::forward;
  Value forward(Value x) const override;

 private:
  double epsilon_;
  std::optional<Parameter> weight_;
  std::optional<Parameter> bias_;
  Parameter mean_;
  Parameter variance_;
};
using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;

}  // namespace supple::nn

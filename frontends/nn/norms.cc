#include "frontends/nn/norms.h"

#include <cfloat>

#include "frontends/nn/building.h"
#include "ir/ops/layers.h"

namespace supple::nn {
namespace {

std::vector<int64_t> axes_after(int64_t first, const Value& x) {
  std::vector<int64_t> axes = frontends::Axes().of(x);
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

/// The last axes of `x`, which must have these sizes.
std::vector<int64_t> normalized_axes(const Value& x, const std::vector<int64_t>& sizes) {
  Shape expected = x.shape();
  expected.resize(std::max(expected.size(), sizes.size()));
  std::ranges::copy(sizes, expected.end() - std::ssize(sizes));
  x.expect_shape("the input", expected);
  return axes_after(x.rank() - std::ssize(sizes), x);
}

Value by_root_mean_square(const Value& x, const std::vector<int64_t>& axes, double epsilon) {
  return x * rsqrt(mean(x * x, axes, {.keep_axes = true}) + epsilon);
}

Value standardized(const Value& x, const std::vector<int64_t>& axes, double epsilon) {
  return by_root_mean_square(x - mean(x, axes, {.keep_axes = true}), axes, epsilon);
}

}  // namespace

LayerNorm::LayerNorm(std::vector<int64_t> shape, const LayerNormOptions& options)
    : shape_(std::move(shape)), epsilon_(options.eps) {
  if (shape_.empty()) fail("LayerNorm: the shape is empty");
  if (!options.elementwise_affine) return;
  weight_ = add_parameter("weight", filled(shape_, 1));
  if (options.bias) bias_ = add_parameter("bias", filled(shape_, 0));
}

Value LayerNorm::forward(Value x) const {
  x = standardized(x, normalized_axes(x, shape_), epsilon_);
  if (weight_) x *= *weight_;
  return bias_ ? x + *bias_ : x;
}

RMSNorm::RMSNorm(std::vector<int64_t> shape, const RMSNormOptions& options)
    : shape_(std::move(shape)), epsilon_(options.eps) {
  if (shape_.empty()) fail("RMSNorm: the shape is empty");
  if (options.elementwise_affine) weight_ = add_parameter("weight", filled(shape_, 1));
}

Value RMSNorm::forward(Value x) const {
  const double epsilon = epsilon_.value_or(x.dtype() == DType::F64 ? DBL_EPSILON : FLT_EPSILON);
  x = by_root_mean_square(x, normalized_axes(x, shape_), epsilon);
  return weight_ ? x * *weight_ : x;
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options)
    : groups_(groups), channels_(channels), epsilon_(options.eps) {
  if (groups < 1 || channels < 1 || channels % groups != 0)
    fail("GroupNorm: {} channels don't divide into {} groups", channels, groups);
  if (!options.affine) return;
  weight_ = add_parameter("weight", filled({channels}, 1));
  bias_ = add_parameter("bias", filled({channels}, 0));
}

Value GroupNorm::forward(Value x) const {
  if (x.rank() < 2) fail("the layer takes (batch, channels, ...), not {}", x.type());
  BlockBuilder& builder = x.builder();
  builder.check(eq(x.dim(1), channels_), "the input has {} channels, not {}",
                {x.dim(1), channels_});
  Shape shape = x.shape();
  shape[1] = channels_ / groups_;
  shape.insert(shape.begin() + 1, groups_);
  const Value grouped = x.reshape(shape);
  x = standardized(grouped, axes_after(2, grouped), epsilon_).reshape(x.shape());
  if (weight_) x *= weight_->in(builder).per_channel_of(x);
  return bias_ ? x + bias_->in(builder).per_channel_of(x) : x;
}

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options)
    : epsilon_(options.eps),
      weight_(options.affine ? std::optional(add_parameter("weight", filled({channels}, 1)))
                             : std::nullopt),
      bias_(options.affine ? std::optional(add_parameter("bias", filled({channels}, 0)))
                           : std::nullopt),
      mean_(add_parameter("running_mean", filled({channels}, 0))),
      variance_(add_parameter("running_var", filled({channels}, 1))) {}

Value BatchNorm::forward(Value x) const {
  BlockBuilder& builder = x.builder();
  const auto value_or = [&](const std::optional<Parameter>& parameter, float neutral) {
    return parameter ? parameter->in(builder)
                     : Value::constant(builder, filled(mean_.value().shape(), neutral));
  };
  return Value::emit(ops::BatchNorm{epsilon_}, {x, value_or(weight_, 1), value_or(bias_, 0),
                                                mean_.in(builder), variance_.in(builder)});
}

}  // namespace supple::nn

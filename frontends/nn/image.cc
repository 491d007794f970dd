#include "frontends/nn/image.h"

#include "frontends/formulas/conv_transpose.h"
#include "frontends/nn/building.h"
#include "ir/expr_rewrite.h"
#include "ir/ops.h"

namespace supple::nn {
namespace {

using Sizes = std::vector<int64_t>;

Sizes per_axis(int64_t size) { return {size}; }
Sizes per_axis(Size2d size) { return {size.height, size.width}; }

int64_t fan_in_of(const Sizes& filters) {
  return *element_count({filters.begin() + 1, filters.end()}).constant();
}

template <class Size>
ops::Sliding sliding_of(Size stride, Size padding, Size dilation = 1) {
  const Sizes sizes = per_axis(padding);
  if (std::ranges::min(sizes) < 0) fail("the padding is negative");
  const Shape pad(sizes.begin(), sizes.end());
  return {per_axis(stride), per_axis(dilation), pad, pad};
}

/// The input, which must have a batch, channels and `axes` more.
Value image_input(const Value& x, const Sizes& axes) {
  if (x.rank() != 2 + std::ssize(axes)) {
    fail("the layer takes (batch, channels, {}), not {}",
         axes.size() == 1 ? "length" : "height, width", x.type());
  }
  return x;
}

/// Filters of (`whole`, `grouped` / groups, kernel...).
Tensor initial_filters(int64_t whole, int64_t grouped, Sizes shape, int64_t groups) {
  if (groups < 1 || whole % groups != 0 || grouped % groups != 0)
    fail("{} and {} channels don't both divide into {} groups", whole, grouped, groups);
  shape.insert(shape.begin(), {whole, grouped / groups});
  return initial(shape, fan_in_of(shape));
}

Value plus_bias(const Value& y, const std::optional<Parameter>& bias) {
  return bias ? y + bias->in(y.builder()).per_channel_of(y) : y;
}

/// Bin `i` of `bins` reaches from `i * size / bins`, rounded down, to the next bin's start, rounded
/// up.
Value average_into_bins(const Value& x, int64_t axis, int64_t bins) {
  if (bins == 1) return x.apply(ops::ReduceMean{{.axes = {axis}, .keep_axes = true}});
  const auto define = [&](Definition& d, const std::vector<Operand>& in) {
    const Dim size = in[0].shape[axis];
    Shape shape = in[0].shape;
    shape[axis] = bins;
    return d.tabulate(shape, [&](const Index& at) {
      const Dim start = at[axis] * size / bins;
      const Dim end = ceil_div((at[axis] + 1) * size, bins);
      const Expr total = d.sum({ceil_div(size, bins) + 1}, [&](const Index& k) {
        Index from = at;
        from[axis] = start + k[0];
        return guard(lt(from[axis], end) && lt(from[axis], size), in[0](from),
                     literal(x.dtype(), 0));
      });
      return total / cast(x.dtype(), index_value(end - start));
    });
  };
  return {x.builder(), x.builder().compute({x.var()}, define)};
}

}  // namespace

template <class Size>
Conv<Size>::Conv(int64_t in_channels, int64_t out_channels, Size kernel,
                 const ConvOptions<Size>& options)
    : options_(options),
      weight_(add_parameter(
          "weight", initial_filters(out_channels, in_channels, per_axis(kernel), options.groups))) {
  if (std::ranges::min(per_axis(options.padding)) < 0) fail("the padding is negative");
  const int64_t fan_in = fan_in_of(weight_.value().shape());
  if (options.bias) bias_ = add_parameter("bias", initial({out_channels}, fan_in));
}

template <class Size>
Value Conv<Size>::forward(Value x) const {
  const ops::Conv conv{sliding_of(options_.stride, options_.padding, options_.dilation),
                       options_.groups};
  return plus_bias(x.apply(conv, weight_.in(x.builder())), bias_);
}

template <class Size>
ConvTranspose<Size>::ConvTranspose(int64_t in_channels, int64_t out_channels, Size kernel,
                                   const ConvTransposeOptions<Size>& options)
    : options_(options),
      weight_(add_parameter(
          "weight", initial_filters(in_channels, out_channels, per_axis(kernel), options.groups))) {
  for (size_t axis = 0; axis < per_axis(kernel).size(); ++axis) {
    positive("kernel_size", per_axis(kernel)[axis]);
    const int64_t stride = positive("stride", per_axis(options.stride)[axis]);
    const int64_t dilation = positive("dilation", per_axis(options.dilation)[axis]);
    const int64_t extra = per_axis(options.output_padding)[axis];
    if (per_axis(options.padding)[axis] < 0 || extra < 0) fail("the padding is negative");
    if (extra >= std::max(stride, dilation))
      fail("output_padding is {}, but must be less than the stride or the dilation", extra);
  }
  const int64_t fan_in = fan_in_of(weight_.value().shape());
  if (options.bias) bias_ = add_parameter("bias", initial({out_channels}, fan_in));
}

template <class Size>
Value ConvTranspose<Size>::forward(Value x) const {
  frontends::TransposedSliding sliding{per_axis(options_.stride), per_axis(options_.dilation)};
  x = image_input(x, sliding.strides);
  const Value weights = weight_.in(x.builder());
  for (int64_t axis = 0; axis < x.rank() - 2; ++axis) {
    const Dim padding = per_axis(options_.padding)[axis];
    const Dim span = (weights.dim(2 + axis) - 1) * sliding.dilations[axis] + 1;
    const Dim size = (x.dim(2 + axis) - 1) * sliding.strides[axis] + span - 2 * padding +
                     per_axis(options_.output_padding)[axis];
    x.builder().check(ge(size, 0), "the output would have the size {}", {size});
    sliding.crop.starts.push_back(padding);
    sliding.crop.sizes.push_back(size);
  }
  return plus_bias(conv_transpose(x, weights, sliding, options_.groups), bias_);
}

template <class Size>
Value MaxPool<Size>::forward(Value x) const {
  const ops::Pooling pooling{
      per_axis(kernel_),
      sliding_of(options_.stride.value_or(kernel_), options_.padding, options_.dilation),
      options_.ceil_mode};
  return image_input(x, pooling.window).apply(ops::MaxPool{pooling});
}

template <class Size>
Value AvgPool<Size>::forward(Value x) const {
  const ops::Pooling pooling{per_axis(kernel_),
                             sliding_of(options_.stride.value_or(kernel_), options_.padding),
                             options_.ceil_mode};
  const ops::AveragePool average{pooling, options_.count_include_pad};
  return image_input(x, pooling.window).apply(average);
}

template <class Size>
Value AdaptiveAvgPool<Size>::forward(Value x) const {
  const Sizes bins = per_axis(output_);
  if (std::ranges::min(bins) < 1) fail("the output's size must be at least 1");
  x = image_input(x, bins);
  for (int64_t i = 0; i < std::ssize(bins); ++i) x = average_into_bins(x, 2 + i, bins[i]);
  return x;
}

template class Conv<int64_t>;
template class Conv<Size2d>;
template class ConvTranspose<int64_t>;
template class ConvTranspose<Size2d>;
template class MaxPool<int64_t>;
template class MaxPool<Size2d>;
template class AvgPool<int64_t>;
template class AvgPool<Size2d>;
template class AdaptiveAvgPool<int64_t>;
template class AdaptiveAvgPool<Size2d>;

}  // namespace supple::nn

#include "frontends/onnx/transposed_windows.h"

#include "frontends/onnx/tabulation.h"
#include "frontends/onnx/windows.h"

namespace supple::onnx {
namespace {

/// The part of the full transposed convolution that is the result, along each spatial axis.
struct Crop {
  Shape starts;
  Shape sizes;
};

Crop crop_of(Node& node, const Value& x, const Shape& spans, const Integers& strides) {
  const int64_t axes = std::ssize(spans);
  const Integers pads = per_axis(node, "pads", 2 * axes, 0);
  const Integers extra = per_axis(node, "output_padding", axes, 0);
  const std::string mode = auto_pad(node);
  const Integers wanted = node.attribute<Integers>("output_shape").value_or(Integers{});
  // Some exporters list the batch and the channels too.
  if (!wanted.empty() && wanted.size() != axes && wanted.size() != axes + 2) {
    fail("\"output_shape\" has {} values, not {}", wanted.size(), axes);
  }
  Crop crop;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Dim full = (x.dim(2 + axis) - 1) * strides[axis] + spans[axis] + extra[axis];
    if (wanted.empty() && !mode.starts_with("SAME")) {
      crop.starts.emplace_back(pads[axis]);
      crop.sizes.push_back(full - pads[axis] - pads[axes + axis]);
      continue;
    }
    const Dim size = wanted.empty() ? x.dim(2 + axis) * strides[axis] : wanted.end()[axis - axes];
    const Dim total = max(full - size, 0);
    crop.starts.push_back(mode == "SAME_UPPER" ? total / 2 : total - total / 2);
    crop.sizes.push_back(size);
  }
  return crop;
}

}  // namespace

// The result's positions that are equal modulo the stride, a phase, all use the same taps. So each
// phase is a plain convolution with those taps, and one Conv has all phases as its channels.
Value conv_transpose(Node& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  const Shape window = window_of(node, weights);
  const int64_t axes = std::ssize(window);
  if (x.rank() != weights.rank()) fail("{} can't be convolved with {}", x.type(), weights.type());
  const int64_t groups = node.integer("group", 1);
  if (groups < 1) fail("there are {} groups", groups);
  node.builder().check(eq(x.dim(1), weights.dim(0)) && eq(weights.dim(0) % groups, 0),
                       "the image has {} channels, but the weights have {} in {} groups",
                       {x.dim(1), weights.dim(0), groups});
  const Integers strides = per_axis(node, "strides", axes, 1);
  const Integers dilations = per_axis(node, "dilations", axes, 1);
  Shape spans;
  for (int64_t axis = 0; axis < axes; ++axis) {
    spans.push_back((window[axis] - 1) * dilations[axis] + 1);
  }
  const Crop crop = crop_of(node, x, spans, strides);

  ops::Sliding sliding;
  Shape taps;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t stride = strides[axis];
    const int64_t dilation = stride == 1 ? dilations[axis] : 1;
    const Dim first = crop.starts[axis] / stride;
    const Dim last = max((crop.starts[axis] + crop.sizes[axis] - 1) / stride, first);
    taps.push_back(stride == 1 ? window[axis] : ceil_div(spans[axis], stride));
    sliding.dilations.push_back(dilation);
    sliding.pad_before.push_back((taps.back() - 1) * dilation - first);
    sliding.pad_after.push_back(last + 1 - x.dim(2 + axis));
  }

  const Dim depth = weights.dim(0) / groups;
  const Dim per_group = weights.dim(1);
  const Shape channels = joined({{groups}, {strides.begin(), strides.end()}, {per_group}});
  const auto phase_weight = [&](Definition&, const Operands& in, const Index& at) {
    Index source{at[0] * depth + at[axes + 2], at[axes + 1]};
    Cond exists;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Dim back = taps[axis] - 1 - at[axes + 3 + axis];
      const Dim reach = at[1 + axis] + back * strides[axis] * sliding.dilations[axis];
      exists = exists && eq(reach % dilations[axis], 0) && lt(reach, spans[axis]);
      source.push_back(reach / dilations[axis]);
    }
    return guard(exists, in[0](source), literal(in[0].dtype, 0));
  };
  const Value phase_weights = tabulated({weights}, joined({channels, {depth}, taps}), phase_weight)
                                  .reshape(joined({{element_count(channels), depth}, taps}));
  const Value phases = x.apply(ops::Conv{sliding, groups}, phase_weights);

  const auto interleave = [&](Definition&, const Operands& in, const Index& at) {
    Index channel{at[1]};
    Index position;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Dim full = at[3 + axis] + crop.starts[axis];
      channel.push_back(full % strides[axis]);
      position.push_back(full / strides[axis] - crop.starts[axis] / strides[axis]);
    }
    channel.push_back(at[2]);
    return in[0](joined({{at[0], flat_offset(channel, channels)}, position}));
  };
  const Value y =
      tabulated({phases}, joined({{x.dim(0), groups, per_group}, crop.sizes}), interleave)
          .reshape(joined({{x.dim(0), groups * per_group}, crop.sizes}));
  const std::optional<Value> bias = node.optional_input(2);
  return bias ? y + bias->per_channel_of(y) : y;
}

Value col2im(Node& node) {
  const Value x = node.input(0);
  if (x.rank() != 3) fail("{} is not (batch, channel and tap, position)", x.type());
  node.input(2).expect_shape("block_shape", node.input(1).shape());
  const Shape image = elements_of(node.input(1));
  const Shape window = elements_of(node.input(2));
  const size_t axes = image.size();
  const Integers strides = per_axis(node, "strides", axes, 1);
  const Integers dilations = per_axis(node, "dilations", axes, 1);
  const Integers pads = per_axis(node, "pads", 2 * axes, 0);
  Shape positions;
  for (size_t axis = 0; axis < axes; ++axis) {
    const Dim padded = pads[axis] + image[axis] + pads[axes + axis];
    const Dim span = (window[axis] - 1) * dilations[axis] + 1;
    node.builder().check(ge(window[axis], 1) && le(span, padded),
                         "a block of size {} does not fit {}", {window[axis], padded});
    positions.push_back((padded - span) / strides[axis] + 1);
  }
  const Dim taps = element_count(window);
  const Dim channels = x.dim(1) / taps;
  node.builder().check(eq(x.dim(1) % taps, 0) && eq(x.dim(2), element_count(positions)),
                       "the input has {} rows and {} columns, but there are {} taps and {} blocks",
                       {x.dim(1), x.dim(2), taps, element_count(positions)});
  const auto element = [&](Definition& d, const Operands& in, const Index& at) {
    return d.sum(window, [&](const Index& tap) {
      Index block;
      Cond exists;
      for (size_t axis = 0; axis < axes; ++axis) {
        const Dim start = at[2 + axis] + pads[axis] - tap[axis] * dilations[axis];
        block.push_back(start / strides[axis]);
        exists = exists && ge(start, 0) && eq(start % strides[axis], 0) &&
                 lt(block.back(), positions[axis]);
      }
      const Index source{at[0], at[1] * taps + flat_offset(tap, window),
                         flat_offset(block, positions)};
      return guard(exists, in[0](source), literal(in[0].dtype, 0));
    });
  };
  return tabulated({x}, joined({{x.dim(0), channels}, image}), element);
}

Value max_unpool(Node& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  indices.expect_shape("the tensor of indices", x.shape());
  if (x.rank() < 3) fail("{} has no spatial axes", x.type());
  const int64_t axes = x.rank() - 2;
  const Integers window = per_axis(node, "kernel_shape", axes, 1);
  const Integers strides = per_axis(node, "strides", axes, 1);
  const Integers pads = per_axis(node, "pads", 2 * axes, 0);
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < axes; ++axis) {
    shape[2 + axis] =
        (x.dim(2 + axis) - 1) * strides[axis] + window[axis] - pads[axis] - pads[axes + axis];
  }
  if (const auto wanted = node.optional_input(2)) {
    wanted->expect_shape("output_shape", {x.rank()});
    shape = elements_of(*wanted);
  }
  const Shape flat{element_count(x.shape())};
  const Value zeros = x.scalar(0).expand(shape).reshape({element_count(shape)});
  return scatter_along(zeros, indices.reshape(flat), x.reshape(flat), 0).reshape(shape);
}

}  // namespace supple::onnx

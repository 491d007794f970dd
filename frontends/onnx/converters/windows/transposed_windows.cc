#include "frontends/onnx/converters/windows/transposed_windows.h"

#include "frontends/formulas/conv_transpose.h"
#include "frontends/onnx/converters/formulas/tabulation.h"
#include "frontends/onnx/converters/windows/windows.h"

namespace supple::onnx {
namespace {

using Crop = frontends::TransposedSliding::Crop;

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

Value conv_transpose(Node& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  const Shape window = window_of(node, weights);
  const int64_t axes = std::ssize(window);
  if (x.rank() != weights.rank()) fail("{} can't be convolved with {}", x.type(), weights.type());
  const Integers strides = per_axis(node, "strides", axes, 1);
  const Integers dilations = per_axis(node, "dilations", axes, 1);
  Shape spans;
  for (int64_t axis = 0; axis < axes; ++axis) {
    spans.push_back((window[axis] - 1) * dilations[axis] + 1);
  }
  const Value y = conv_transpose(x, weights, {strides, dilations, crop_of(node, x, spans, strides)},
                                 node.integer("group", 1));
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

// Products, convolution, pooling and normalization.

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

constexpr float default_epsilon = 1e-5F;

Value matmul(Node& node) { return frontends::matmul(node.input(0), node.input(1)); }

/// An integer product may have a fractional factor.
Value scaled(const Value& x, double factor) {
  if (factor == 1 || is_float(x.dtype())) return x * factor;
  return (x.cast(DType::F64) * factor).cast(x.dtype());
}

Value transposed_if(bool wanted, const Value& x) {
  if (!wanted || x.rank() < 2) return x;
  Integers order = axes_between(0, x.rank());
  std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return x.transpose(order);
}

Value gemm(Node& node) {
  const Value a = transposed_if(node.flag("transA"), node.input(0));
  const Value b = transposed_if(node.flag("transB"), node.input(1));
  if (b.rank() != 2) fail("B must be a matrix, but is {}", b.type());
  Value product = scaled(frontends::matmul(a, b), node.real("alpha", 1));
  const std::optional<Value> c = node.optional_input(2);
  const double beta = node.real("beta", 1);
  if (!c || beta == 0) return product;
  Value sum = product + scaled(*c, beta);
  sum.expect_shape("the sum with C", product.shape());
  return sum;
}

/// An attribute with `count` numbers, each at least `least`, which is also their default.
Integers per_axis(Node& node, const std::string& name, size_t count, int64_t least) {
  Integers numbers = node.attribute<Integers>(name).value_or(Integers{});
  if (numbers.empty()) numbers.assign(count, least);
  if (numbers.size() != count) fail("\"{}\" has {} values, not {}", name, numbers.size(), count);
  for (const int64_t number : numbers) {
    if (number < least) fail("\"{}\" holds {}, which is less than {}", name, number, least);
  }
  return numbers;
}

std::string auto_pad(Node& node) {
  if (node.attribute<std::string>("auto_pad") == "") return "NOTSET";
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

ops::Sliding sliding_of(Node& node, const Value& x, const Shape& window) {
  const size_t axes = window.size();
  if (axes == 0 || x.rank() != axes + 2) {
    fail("the window {} does not fit the input {}", to_string(window), x.type());
  }
  ops::Sliding sliding{per_axis(node, "strides", axes, 1), per_axis(node, "dilations", axes, 1)};
  const Integers pads = per_axis(node, "pads", 2 * axes, 0);
  const std::string mode = auto_pad(node);
  if (mode != "NOTSET" && std::ranges::max(pads) > 0) fail("it has both auto_pad and pads");
  for (int64_t axis = 0; axis < axes; ++axis) {
    Dim before = pads[axis];
    Dim after = pads[axes + axis];
    if (mode.starts_with("SAME")) {
      // As much as the last window, which starts within the input, overhangs.
      const Dim reach = (window[axis] - 1) * sliding.dilations[axis];
      const Dim total = max(reach - (x.dim(2 + axis) - 1) % sliding.strides[axis], 0);
      before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    }
    sliding.pad_before.push_back(before);
    sliding.pad_after.push_back(after);
  }
  return sliding;
}

Value conv(Node& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  if (weights.rank() < 3) fail("the weights {} have no spatial axes", weights.type());
  if (const auto window = node.attribute<Integers>("kernel_shape")) {
    Shape expected{weights.dim(0), weights.dim(1)};
    expected.insert(expected.end(), window->begin(), window->end());
    weights.expect_shape("for this kernel_shape, the weight tensor", expected);
  }
  const Shape sizes = weights.shape();
  const ops::Sliding sliding = sliding_of(node, x, {sizes.begin() + 2, sizes.end()});
  const Value y = x.apply(ops::Conv{sliding, node.integer("group", 1)}, weights);
  const std::optional<Value> bias = node.optional_input(2);
  return bias ? y + bias->per_channel_of(y) : y;
}

ops::Pooling pooling_of(Node& node) {
  const Integers window = required(node.attribute<Integers>("kernel_shape"), "kernel_shape");
  return {window, sliding_of(node, node.input(0), {window.begin(), window.end()}),
          node.flag("ceil_mode") && !auto_pad(node).starts_with("SAME")};
}

Value max_pool(Node& node) {
  node.ignore("storage_order");  // of the second output
  return node.input(0).apply(ops::MaxPool{pooling_of(node)});
}

Value average_pool(Node& node) {
  const Value x = node.input(0);
  const ops::AveragePool op{pooling_of(node), node.flag("count_include_pad")};
  return x.widened().apply(op).cast(x.dtype());
}

struct Standardized {
  Value value;
  Value mean;
  Value variance;
  Value inverse_deviation;
};

/// Gives `x` mean 0 and variance 1 over `axes`.
Standardized standardize(Node& node, const Value& x, const Integers& axes) {
  const ops::ReduceMean average{{axes, true}};
  const Value mean = x.apply(average);
  const Value centred = x - mean;
  const Value variance = (centred * centred).apply(average);
  const Value deviation = (variance + node.real("epsilon", default_epsilon)).apply(ops::Sqrt{});
  const Value inverse = x.scalar(1) / deviation;
  return {centred * inverse, mean, variance, inverse};
}

/// Applies inputs 1 and 2, which are per channel, and gives the type of input 0.
Value scale_and_shift(Node& node, const Value& x) {
  const Value scale = node.input(1).cast(x.dtype()).per_channel_of(x);
  const Value bias = node.input(2).cast(x.dtype()).per_channel_of(x);
  return (x * scale + bias).cast(node.input(0).dtype());
}

/// Uses the batch's own statistics. Networks that standardize their weights do so in inference too.
Values training_batch_norm(Node& node, double momentum) {
  const Value x = node.input(0).widened();
  Integers axes = axes_between(0, x.rank());
  axes.erase(axes.begin() + x.checked_axis(1));
  const Standardized standard = standardize(node, x, axes);
  const auto running = [&](const Value& old, const Value& current) {
    return old * momentum + current.reshape(old.shape()).cast(old.dtype()) * (1 - momentum);
  };
  return {scale_and_shift(node, standard.value), running(node.input(3), standard.mean),
          running(node.input(4), standard.variance)};
}

Values batch_norm(Node& node) {
  if (!node.flag("spatial", true)) fail("spatial = 0 is not supported");
  const double momentum = node.real("momentum", 0.9);
  // Before opset 14, it was the further outputs that asked for training.
  if (node.flag("training_mode", node.opset() < 14 && node.has_output(1))) {
    return training_batch_norm(node, momentum);
  }
  const Value x = node.input(0).widened();
  Vars args{x.var()};
  while (args.size() < 5) args.push_back(node.input(args.size()).cast(x.dtype()).var());
  const ops::BatchNorm op{node.real("epsilon", default_epsilon)};
  return {Value(node.builder(), node.builder().emit(op, args)).cast(node.input(0).dtype())};
}

Values layer_norm(Node& node) {
  const Value x = node.input(0);
  const DType stash = dtype_numbered(node.integer("stash_type", 1));
  const int64_t axis = x.checked_axis(node.integer("axis", -1));
  const Value wide = stash == DType::F64 ? x.cast(stash) : x.widened();
  const Standardized standard = standardize(node, wide, axes_between(axis, x.rank()));
  Value y = standard.value * node.input(1).cast(wide.dtype());
  if (const auto bias = node.optional_input(2)) y = y + bias->cast(wide.dtype());
  y.expect_shape("with scale and bias, the result", x.shape());
  return {y.cast(x.dtype()), standard.mean.cast(stash), standard.inverse_deviation.cast(stash)};
}

Value instance_norm(Node& node) {
  const Value x = node.input(0);
  if (x.rank() < 3) fail("{} has no spatial axes", x.type());
  return scale_and_shift(node, standardize(node, x.widened(), axes_between(2, x.rank())).value);
}

const Converter table[] = {
    {"AveragePool", 1, average_pool},
    {"BatchNormalization", 7, batch_norm},
    {"Conv", 1, conv},
    {"Gemm", 7, gemm},
    {"InstanceNormalization", 6, instance_norm},
    {"LayerNormalization", 17, layer_norm},
    {"MatMul", 1, matmul},
    {"MaxPool", 1, max_pool},
};

}  // namespace

std::span<const Converter> layer_converters() { return table; }

}  // namespace supple::onnx

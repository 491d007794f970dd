// Products, convolution, pooling and normalization.

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/tabulation.h"
#include "frontends/onnx/converters/windows/transposed_windows.h"
#include "frontends/onnx/converters/windows/windows.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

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
  const Value a = transposed_if(node.flag("transA"), node.input(0).widened());
  const Value b = transposed_if(node.flag("transB"), node.input(1).widened());
  if (b.rank() != 2) fail("B must be a matrix, but is {}", b.type());
  Value product = scaled(frontends::matmul(a, b), node.real("alpha", 1));
  const std::optional<Value> c = node.optional_input(2);
  const double beta = node.real("beta", 1);
  const Value sum = !c || beta == 0 ? product : product + scaled(c->widened(), beta);
  sum.expect_shape("the sum with C", product.shape());
  return sum.cast(node.input(0).dtype());
}

Value conv(Node& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  const ops::Sliding sliding = sliding_of(node, x, window_of(node, weights));
  const Value y = x.apply(ops::Conv{sliding, node.integer("group", 1)}, weights);
  const std::optional<Value> bias = node.optional_input(2);
  return bias ? y + bias->per_channel_of(y) : y;
}

ops::Pooling pooling_of(Node& node) {
  const Integers window = required(node.attribute<Integers>("kernel_shape"), "kernel_shape");
  return {window, sliding_of(node, node.input(0), {window.begin(), window.end()}),
          node.flag("ceil_mode") && !auto_pad(node).starts_with("SAME")};
}

/// Combines `term` of the spatial positions of `image` that lie in the window of element `at`.
Expr reduce_window(Definition& d, Fn combiner, const ops::Pooling& pooling, const Operand& image,
                   const Index& at, const std::function<Expr(const Index&)>& term) {
  const ops::Sliding& sliding = pooling.sliding;
  return d.reduce(combiner, {pooling.window.begin(), pooling.window.end()}, [&](const Index& tap) {
    Index position;
    Cond inside;
    for (size_t i = 0; i < tap.size(); ++i) {
      position.push_back(at[2 + i] * sliding.strides[i] - sliding.pad_before[i] +
                         tap[i] * sliding.dilations[i]);
      inside = inside && ge(position[i], 0) && lt(position[i], image.shape[2 + i]);
    }
    const Expr value = term(position);
    return guard(inside, value, simple_reducer(combiner, value.dtype()).identities[0]);
  });
}

/// The offset in `x` of the first element of each window that has the window's largest value.
Value offsets_of_maxima(const Value& x, const Value& maxima, const ops::Pooling& pooling,
                        bool column_major) {
  const Shape sizes = axes_from(x.shape(), 2);
  const auto element = [&](Definition& d, const Operands& in, const Index& at) {
    Expr first = reduce_window(d, Fn::Min, pooling, in[0], at, [&](const Index& position) {
      const Expr value = in[0](joined({{at[0], at[1]}, position}));
      const Expr is_nan = call(Fn::Not, {call(Fn::Equal, {value, value})});
      return where(call(Fn::Or, {call(Fn::Equal, {value, in[1](at)}), is_nan}),
                   index_value(flat_offset(position, sizes)), highest(DType::I64));
    });
    if (column_major) {
      Expr reversed = index_value(0);
      for (size_t axis = sizes.size(); axis-- > 0;) {
        const Expr size = index_value(sizes[axis]);
        reversed = reversed * size + call(Fn::Remainder, {first, size});
        first = first / size;
      }
      first = reversed;
    }
    return index_value((at[0] * x.dim(1) + at[1]) * element_count(sizes)) + first;
  };
  return tabulated({x, maxima}, maxima.shape(), element);
}

Values max_pool(Node& node) {
  const Value x = node.input(0);
  const ops::Pooling pooling = pooling_of(node);
  const bool column_major = node.flag("storage_order");
  const Value y = x.apply(ops::MaxPool{pooling});
  if (!node.has_output(1)) return {y};
  return {y, offsets_of_maxima(x, y, pooling, column_major)};
}

/// The p-norms of the groups of input 0's elements that `add_up` adds.
Value norms(Node& node, const std::function<Value(const Value&)>& add_up) {
  const auto p = static_cast<double>(node.integer("p", 2));
  if (p < 1) fail("p is {}", p);
  const Value x = node.input(0).widened().apply(ops::Abs{});
  const Value y =
      p == 2 ? add_up(x * x).apply(ops::Sqrt{})
             : add_up(x.apply(ops::Power{}, x.scalar(p))).apply(ops::Power{}, x.scalar(1 / p));
  return y.cast(node.input(0).dtype());
}

Value lp_pool(Node& node) {
  const ops::Pooling pooling = pooling_of(node);
  return norms(node, [&](const Value& powers) {
    const Definition plain = node.builder().define(ops::MaxPool{pooling}, {powers.var()});
    for (const Requirement& needed : plain.requirements()) {
      node.builder().check(needed.condition, needed.message, needed.values);
    }
    return tabulated({powers}, sizes_of(plain.result_types()[0]),
                     [&](Definition& d, const Operands& in, const Index& at) {
                       return reduce_window(d, Fn::Add, pooling, in[0], at,
                                            [&](const Index& place) {
                                              return in[0](joined({{at[0], at[1]}, place}));
                                            });
                     });
  });
}

Value global_lp_pool(Node& node) {
  return norms(node, [](const Value& powers) {
    return powers.apply(ops::ReduceSum{{axes_between(2, powers.rank()), true}});
  });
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
  const bool spatial = node.flag("spatial", true);
  const double momentum = node.real("momentum", 0.9);
  // Before opset 14, it was the further outputs that asked for training.
  if (node.flag("training_mode", node.opset() < 14 && node.has_output(1))) {
    if (!spatial) fail("spatial = 0 is not supported in training");
    return training_batch_norm(node, momentum);
  }
  const Value x = node.input(0).widened();
  // Without "spatial", each element of an image has statistics of its own, as a channel would.
  const Dim features = element_count(axes_from(x.shape(), std::min<int64_t>(x.rank(), 1)));
  Vars args{(spatial ? x : x.reshape({x.dim(0), features})).var()};
  while (args.size() < 5) {
    const Value statistic = node.input(args.size()).cast(x.dtype());
    args.push_back((spatial ? statistic : statistic.reshape({features})).var());
  }
  const ops::BatchNorm op{node.real("epsilon", default_epsilon)};
  const Value y(node.builder(), node.builder().emit(op, args));
  return {y.reshape(x.shape()).cast(node.input(0).dtype())};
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

constexpr auto window_limit = "The window must fit in the padded input.";

const Converter layer_table[] = {
    {"AveragePool", 1, average_pool, window_limit},
    {"BatchNormalization", 7, batch_norm,
     "Training mode has no saved mean or variance outputs, and needs `spatial = 1`."},
    {"Col2Im", 18, col2im, "The length of `image_shape` must be known when compiling."},
    {"Conv", 1, conv, window_limit},
    {"ConvTranspose", 1, conv_transpose},
    {"Gemm", 7, gemm},
    {"GlobalLpPool", 2, global_lp_pool},
    {"InstanceNormalization", 6, instance_norm},
    {"LayerNormalization", 1, layer_norm},  // ONNX Runtime writes it into older opsets too
    {"LpPool", 2, lp_pool, window_limit},
    {"MatMul", 1, matmul},
    {"MaxPool", 1, max_pool, window_limit},
    {"MaxUnpool", 9, max_unpool},
};

}  // namespace

std::span<const Converter> layer_converters() { return layer_table; }

}  // namespace supple::onnx

#include "frontends/onnx/converters/windows/resize.h"

#include <algorithm>
#include <cmath>

#include "frontends/onnx/converters/windows/interpolation.h"
#include "ir/ops/indexing.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/reduction.h"

namespace supple::onnx {
namespace {

struct Method {
  std::string mode;
  std::string transformation;
  /// A nearest_mode, or "inward" for the rule before opset 11: down to enlarge, and up to shrink.
  std::string rounding;
  double cubic_coefficient = 0;
  bool exclude_outside = false;
  bool antialias = false;
  double extrapolation = 0;

  bool crops() const { return transformation == "tf_crop_and_resize"; }
};

/// What happens to one axis.
struct Stretch {
  int64_t axis;
  Dim size;
  /// An f32 scalar.
  Value scale;
  /// For cropping: the start and the end, as fractions of the axis.
  Values region = {};
};

/// Looks through Concat, so that the elements which are known stay so beside those which aren't.
Values scalars_of(const Value& list) {
  BlockBuilder& builder = list.builder();
  Values scalars;
  const Binding* concat = builder.producer<ops::Concat>(list.var());
  Vars parts{list.var()};
  if (concat != nullptr && std::ranges::all_of(concat->args, [&](const Var& part) {
        return static_shape(builder.shape_of(part)).has_value();
      })) {
    parts = concat->args;
  }
  for (const Var& var : parts) {
    const Value part(builder, var);
    const std::optional<int64_t> count = part.dim(0).constant();
    if (!count) fail("the length of {} must be known when compiling", part.type());
    for (int64_t i = 0; i < *count; ++i) scalars.push_back(part.take(0, i));
  }
  return scalars;
}

Values scalars_of(const Value& list, const std::string& name, int64_t count) {
  list.expect_shape(name, {count});
  return scalars_of(list);
}

std::optional<int64_t> whole_constant(const Value& scale) {
  constexpr double most_exact = 1 << 24;
  const std::optional<Tensor> known = scale.builder().constant_value(scale.var());
  if (!known) return std::nullopt;
  const double value = known->float_at(0);
  if (value < 1 || value > most_exact || value != std::floor(value)) return std::nullopt;
  return static_cast<int64_t>(value);
}

/// A scalar, rounded down if it is a float.
Dim read_size(const Value& number) {
  const Value whole = is_float(number.dtype()) ? number.apply(ops::Floor{}) : number;
  const Dim size = number.builder().read_integer(whole.cast(DType::I64).var());
  number.builder().check(ge(size, 0), "the size {} is negative", {size});
  return size;
}

std::vector<Stretch> stretches_by_scales(const Value& x, const Integers& axes, const Value& list) {
  const Values scales = scalars_of(list.cast(DType::F32), "scales", std::ssize(axes));
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim old = x.dim(axes[i]);
    const Value is_valid = (scales[i] > 0).apply(ops::And{}, scales[i] < INFINITY);
    x.builder().check(x.builder().read_condition(is_valid.var()),
                      "the scale of axis {} must be finite and above 0", {axes[i]});
    const std::optional<int64_t> factor = whole_constant(scales[i]);
    const Dim size = factor ? old * *factor : read_size(scales[i] * scales[i].scalar(old));
    stretches.push_back({axes[i], size, scales[i]});
  }
  return stretches;
}

std::vector<Stretch> stretches_by_sizes(const Value& x, const Integers& axes, const Value& list,
                                        const std::string& policy) {
  const Values sizes = scalars_of(list, "sizes", std::ssize(axes));
  const Value one = list.scalar(1).cast(DType::F32);
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim old = x.dim(axes[i]);
    const Dim size = read_size(sizes[i]);
    const Value scale = size == old ? one : one.scalar(size) / one.scalar(max(old, 1));
    stretches.push_back({axes[i], size, scale});
  }
  if (policy == "stretch" || axes.empty()) return stretches;

  const Op choose = policy == "not_larger" ? Op(ops::Minimum{}) : Op(ops::Maximum{});
  Value scale = stretches[0].scale;
  for (const Stretch& stretch : stretches) scale = scale.apply(choose, stretch.scale);
  for (Stretch& stretch : stretches) {
    stretch.scale = scale;
    stretch.size = read_size(scale * scale.scalar(x.dim(stretch.axis)) + 0.5);
  }
  return stretches;
}

/// Where each position of the result lies in the input. The order of operations is the
/// specification's, since it decides which pixel is the nearest.
Value coordinates_of(const Method& method, const Stretch& stretch, const Dim& old, DType dtype) {
  const Value scale = stretch.scale.cast(dtype);
  const Value x = frontends::arange(scale.builder(), stretch.size).cast(dtype);
  const Value length = x.scalar(stretch.size);
  const Value old_length = x.scalar(old);
  const std::string& name = method.transformation;
  if (name == "asymmetric") return x / scale;
  if (name == "align_corners") {
    return where(length > 1, x * (old_length - 1) / (length - 1), x.scalar(0));
  }
  if (method.crops()) {
    const Value start = stretch.region[0].cast(dtype);
    const Value end = stretch.region[1].cast(dtype);
    const Value span = old_length - 1;
    return where(length > 1, start * span + x * (end - start) * span / (length - 1),
                 (start + end) * 0.5 * span);
  }
  const Value centres = (x + 0.5) / scale;
  if (name == "tf_half_pixel_for_nn") {
    return where(scale.apply(ops::Equal{}, x.scalar(1)), x, centres);
  }
  if (name == "pytorch_half_pixel") return where(length > 1, centres - 0.5, x.scalar(0));
  if (name == "half_pixel_symmetric") {
    return old_length / 2 * (1 - length / (scale * old_length)) + centres - 0.5;
  }
  return centres - 0.5;
}

Value rounded(const Value& x, const std::string& rounding, const Value& scale) {
  const Value down = x.apply(ops::Floor{});
  const Value up = x.apply(ops::Ceil{});
  if (rounding == "round_prefer_floor") return where(x - down > 0.5, up, down);
  if (rounding == "round_prefer_ceil") return where(x - down < 0.5, down, up);
  if (rounding == "inward") return where(scale < 1, up, down);
  return rounding == "floor" ? down : up;
}

Taps taps_of(const Method& method, const Value& coordinates, const Value& scale, const Dim& old) {
  const bool cubic = method.mode == "cubic";
  const Filter filter = cubic ? cubic_filter(method.cubic_coefficient) : linear_filter;
  const int64_t radius = cubic ? 2 : 1;
  const auto widened_taps = [&] {
    const Value shrink =
        scale.cast(coordinates.dtype()).apply(ops::Minimum{}, coordinates.scalar(1));
    // A scale of 0 makes an empty result, which needs no taps.
    const Value reach = where(shrink > 0, shrink.scalar(radius) / shrink, shrink.scalar(0));
    return taps_around(coordinates, 2 * read_size(reach.apply(ops::Ceil{})),
                       [&](const Value& distance) { return filter(distance * shrink); });
  };
  Taps taps = method.antialias ? widened_taps() : taps_around(coordinates, 2 * radius, filter);
  if (method.exclude_outside) taps = taps.without_outside(old);
  if (method.exclude_outside || method.antialias) {
    taps.weights =
        taps.weights / taps.weights.apply(ops::ReduceSum{{{.axes = {1}, .keep_axes = true}}});
  }
  return taps;
}

Value interpolate_along(const Value& x, int64_t axis, const Taps& taps) {
  constexpr int64_t most_unrolled = 4;
  const Dim count = taps.weights.dim(1);
  return tabulated({x, clamped_positions(taps.positions, x.dim(axis)), taps.weights},
                   with_axis(x.shape(), axis, taps.weights.dim(0)),
                   [&](Definition& d, const Operands& in, const Index& at) {
                     const auto term = [&](const Index& tap) {
                       const Index row{at[axis], tap[0]};
                       return d.lookup(in[1](row), in[0].shape[axis], [&](const Dim& position) {
                         return weighted(in[2](row), in[0](with_axis(at, axis, position)));
                       });
                     };
                     const int64_t terms = count.constant().value_or(0);
                     if (terms == 0 || terms > most_unrolled) return d.sum({count}, term);
                     Expr total = term({0});
                     for (int64_t tap = 1; tap < terms; ++tap) total = total + term({tap});
                     return total;
                   });
}

Value resize_axis(const Value& x, const Method& method, const Stretch& stretch) {
  const int64_t axis = stretch.axis;
  const Dim old = x.dim(axis);
  const bool nearest = method.mode == "nearest";
  const std::optional<int64_t> factor = whole_constant(stretch.scale);
  if (factor == 1 && !method.crops()) return x;
  if (factor && nearest && method.transformation == "asymmetric" && stretch.size == old * *factor &&
      (method.rounding == "floor" || method.rounding == "inward")) {
    return tabulated({x}, with_axis(x.shape(), axis, stretch.size),
                     [&](Definition&, const Operands& in, const Index& at) {
                       return in[0](with_axis(at, axis, at[axis] / *factor));
                     });
  }
  const Value coordinates = coordinates_of(method, stretch, old, nearest ? DType::F32 : x.dtype());
  const Value y =
      nearest
          ? x.apply(ops::Gather{axis},
                    clamped_positions(rounded(coordinates, method.rounding, stretch.scale), old))
          : interpolate_along(x, axis, taps_of(method, coordinates, stretch.scale, old));
  if (!method.crops()) return y;
  const Value outside =
      (coordinates < 0).apply(ops::Or{}, coordinates.scalar(old - 1) < coordinates);
  const Value fill = is_float(y.dtype())
                         ? y.scalar(method.extrapolation)
                         : frontends::full(y.builder(), {}, method.extrapolation).cast(y.dtype());
  return where(outside.reshape(with_axis(Shape(x.rank(), 1), axis, stretch.size)), fill, y);
}

Value resize_axes(const Value& x, const Method& method, const std::vector<Stretch>& stretches) {
  const DType dtype = x.dtype();
  const bool blends = method.mode != "nearest";
  const bool needs_f64 = dtype != DType::F32 && size_of(dtype) >= 4;
  Value y = blends ? x.cast(needs_f64 ? DType::F64 : DType::F32) : x;
  for (const Stretch& stretch : stretches) y = resize_axis(y, method, stretch);
  return (blends && !is_float(dtype) ? y.apply(ops::Round{}) : y).cast(dtype);
}

/// Before opset 13, an input was left out by being empty.
std::optional<Value> filled_input(Node& node, size_t position) {
  const std::optional<Value> list = node.optional_input(position);
  return list && element_count(list->shape()) != 0 ? list : std::nullopt;
}

}  // namespace

Value resize(Node& node) {
  const Value x = node.input(0);
  const Method method{
      node.choice("mode", {"nearest", "linear", "cubic"}),
      node.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.real("cubic_coeff_a", -0.75),
      node.flag("exclude_outside"),
      node.flag("antialias"),
      node.real("extrapolation_value", 0)};
  const Integers axes =
      checked_axes(node.attribute<Integers>("axes").value_or(axes_between(0, x.rank())), x.rank());
  const std::string policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::optional<Value> roi = filled_input(node, 1);
  const std::optional<Value> scales = filled_input(node, 2);
  const std::optional<Value> sizes = filled_input(node, 3);
  if (sizes && scales) scales->expect_shape("beside sizes, scales", {0});
  std::vector<Stretch> stretches = sizes ? stretches_by_sizes(x, axes, *sizes, policy)
                                         : stretches_by_scales(x, axes, required(scales, "scales"));
  if (method.crops()) {
    const Values bounds = scalars_of(required(roi, "roi"), "roi", 2 * std::ssize(axes));
    for (size_t i = 0; i < axes.size(); ++i) {
      stretches[i].region = {bounds[i], bounds[axes.size() + i]};
    }
  }
  return resize_axes(x, method, stretches);
}

Value interpolate(Node& node) {
  const Value x = node.input(0);
  const int64_t axis = x.checked_axis(node.integer("axis", -1));
  const Value coordinates = node.input(1);
  if (coordinates.rank() != 1) fail("the coordinates are {}, not a vector", coordinates.type());
  const std::optional<Value> scale = node.optional_input(2);
  const Method method{.mode = node.choice("mode", {"linear", "cubic"}),
                      .cubic_coefficient = node.real("cubic_coeff_a", -0.75),
                      .exclude_outside = scale.has_value(),
                      .antialias = scale.has_value()};
  const Taps taps = taps_of(method, coordinates, scale.value_or(x.scalar(1)), x.dim(axis));
  return interpolate_along(x.cast(coordinates.dtype()), axis, taps).cast(x.dtype());
}

Value upsample(Node& node) {
  const Value x = node.input(0);
  const Method method{node.choice("mode", {"nearest", "linear"}), "asymmetric", "inward"};
  const auto listed = node.attribute<std::vector<double>>("scales");
  const Value scales =
      listed ? node.constant(Tensor::of({std::ssize(*listed)}, *listed)) : node.input(1);
  return resize_axes(x, method, stretches_by_scales(x, axes_between(0, x.rank()), scales));
}

}  // namespace supple::onnx

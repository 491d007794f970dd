// The operators that read an image at coordinates, or within boxes.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/windows/interpolation.h"
#include "frontends/onnx/converters/windows/resize.h"
#include "frontends/onnx/converters/windows/windows.h"
#include "ir/ops/pointwise.h"

namespace supple::onnx {
namespace {

Value at_least(const Value& x, double low) { return x.apply(ops::Maximum{}, x.scalar(low)); }

Value within(const Value& x, const Dim& high) {
  return at_least(x.apply(ops::Minimum{}, x.scalar(high)), 0);
}

/// The samples of RoiAlign along one axis.
struct BinSamples {
  /// Indexed by box, bin, sample and tap.
  Value positions;
  Value weights;
  /// How many samples each box has in a bin.
  Value counts;
};

/// `start` and `length` are columns, with a row for each box.
BinSamples sample_bins(const Value& start, const Value& length, int64_t bins, int64_t ratio,
                       const Dim& size) {
  BlockBuilder& builder = start.builder();
  const Value bin_size = length / static_cast<double>(bins);
  const Value counts = ratio > 0 ? start.scalar(ratio).expand(start.shape())
                                 : at_least(bin_size.apply(ops::Ceil{}), 0);
  const Dim most = ratio > 0 ? Dim(ratio) : upper_bound_of(counts.cast(DType::I64));
  const Value bin = frontends::arange(builder, bins).cast(start.dtype());
  const Value sample = frontends::arange(builder, most).cast(start.dtype());
  const Value x =
      (start + bin * bin_size).unsqueeze(2) + ((sample + 0.5) * bin_size / counts).unsqueeze(1);
  const Value outside = (x < -1).apply(ops::Or{}, x.scalar(size) < x);
  const Taps taps = taps_around(within(x, size - 1), 2, linear_filter);
  return {clamped_positions(taps.positions, size),
          where(outside.unsqueeze(3), x.scalar(0), taps.weights),
          counts.cast(DType::I64).reshape({start.dim(0)})};
}

Value roi_align(Node& node) {
  const Value x = node.input(0).widened();
  const Value batches = node.input(2);
  if (x.rank() != 4) fail("{} is not an image with two spatial axes", x.type());
  const Dim boxes = node.input(1).dim(0);
  node.input(1).expect_shape("rois", {boxes, 4});
  batches.expect_shape("batch_indices", {boxes});
  const bool average = node.choice("mode", {"avg", "max"}) == "avg";
  const bool shifted =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value corners =
      node.input(1).cast(x.dtype()) * node.real("spatial_scale", 1) - (shifted ? 0.5 : 0);
  const int64_t ratio = node.integer("sampling_ratio", 0);
  const auto samples_along = [&](int64_t axis, const std::string& name) {
    const int64_t bins = node.integer(name, 1);
    if (bins < 1) fail("{} is {}", name, bins);
    const Value start = corners.slice(1, 3 - axis, 1);
    const Value length = corners.slice(1, 5 - axis, 1) - start;
    return sample_bins(start, shifted ? length : at_least(length, 1), bins, ratio, x.dim(axis));
  };
  const BinSamples rows = samples_along(2, "output_height");
  const BinSamples columns = samples_along(3, "output_width");

  const auto element = [&](Definition& d, const Operands& in, const Index& at) {
    const Operand& image = in[0];
    const Expr row_count = in[4]({at[0]});
    const Expr column_count = in[7]({at[0]});
    const Expr zero = literal(image.dtype, 0);
    const Expr total = d.lookup(in[1]({at[0]}), image.shape[0], [&](const Dim& batch) {
      const Shape extents{in[2].shape[2], 2, in[5].shape[2], 2};
      return d.reduce(average ? Fn::Add : Fn::Max, extents, [&](const Index& k) {
        const Index row{at[0], at[2], k[0], k[1]};
        const Index column{at[0], at[3], k[2], k[3]};
        const Expr pixel = lookup_all(
            d, {in[2](row), in[5](column)}, axes_from(image.shape, 2),
            [&](const Index& position) { return image(joined({{batch, at[1]}, position})); });
        Expr term = in[3](row) * in[6](column) * pixel;
        if (ratio > 0) return term;
        const Expr used = call(Fn::And, {call(Fn::Less, {index_value(k[0]), row_count}),
                                         call(Fn::Less, {index_value(k[2]), column_count})});
        return where(used, term, average ? zero : lowest(image.dtype));
      });
    });
    const Expr count = cast(image.dtype, row_count * column_count);
    return where(call(Fn::Less, {zero, count}), average ? total / count : total, zero);
  };
  return tabulated({x, batches, rows.positions, rows.weights, rows.counts, columns.positions,
                    columns.weights, columns.counts},
                   {boxes, x.dim(1), rows.weights.dim(1), columns.weights.dim(1)}, element)
      .cast(node.input(0).dtype());
}

Value round_half_away(const Value& x) {
  const Value magnitude = (x.apply(ops::Abs{}) + 0.5).apply(ops::Floor{});
  return where(x < 0, -magnitude, magnitude);
}

Value max_roi_pool(Node& node) {
  const Value x = node.input(0);
  const Value rois = node.input(1).widened();
  if (x.rank() != 4) fail("{} is not an image with two spatial axes", x.type());
  rois.expect_shape("rois", {rois.dim(0), 5});
  const Integers bins = per_axis(node, "pooled_shape", 2, 1);
  const Value corners = round_half_away(rois.slice(1, 1, 4) * node.real("spatial_scale", 1));

  // For each axis, the start and the length of each box's bins.
  Values args{x, rois.take(1, 0).cast(DType::I64)};
  Shape window;
  for (const int64_t axis : {0, 1}) {
    const Value start = corners.slice(1, 1 - axis, 1);
    const Value length = at_least(corners.slice(1, 3 - axis, 1) - start + 1, 1);
    const Value bin_size = length / static_cast<double>(bins[axis]);
    const Value bin = frontends::arange(node.builder(), bins[axis]).cast(start.dtype());
    const auto edge = [&](const Value& number, const Op& rounding) {
      return within(((number * bin_size).apply(rounding) + start).cast(DType::I64),
                    x.dim(2 + axis));
    };
    const Value first = edge(bin, ops::Floor{});
    args.insert(args.end(), {first, edge(bin + 1, ops::Ceil{}) - first});
    window.push_back(upper_bound_of(args.back()));
  }
  const auto element = [&](Definition& d, const Operands& in, const Index& at) {
    const Index row{at[0], at[2]};
    const Index column{at[0], at[3]};
    const auto holds = [&](const Index& k) {
      return call(Fn::And, {call(Fn::Less, {index_value(k[0]), in[3](row)}),
                            call(Fn::Less, {index_value(k[1]), in[5](column)})});
    };
    const Shape& sizes = in[0].shape;
    const Expr largest = d.reduce(Fn::Max, window, [&](const Index& k) {
      const auto position = [&](const Expr& first, const Dim& step) {
        return where(holds(k), first + index_value(step), index_value(0));
      };
      const Expr pixel = lookup_all(
          d, {in[1]({at[0]}), position(in[2](row), k[0]), position(in[4](column), k[1])},
          {sizes[0], sizes[2], sizes[3]},
          [&](const Index& found) { return in[0]({found[0], at[1], found[1], found[2]}); });
      return where(holds(k), pixel, lowest(x.dtype()));
    });
    return where(holds({0, 0}), largest, literal(x.dtype(), 0));
  };
  return tabulated(args, {rois.dim(0), x.dim(1), bins[0], bins[1]}, element);
}

/// Element `at` of the result blends pixels of channel `at[1]` of image `at[0]`. It does so by one
/// Taps for each spatial axis, all of which are read at `place(at)`.
Value blend(const Value& image, const std::vector<Taps>& taps, const Shape& shape,
            const std::function<Index(const Index&)>& place) {
  Values args{image};
  Shape counts;
  for (const Taps& each : taps) {
    const Dim size = image.dim(2 + std::ssize(counts));
    args.insert(args.end(), {clamped_positions(each.positions, size), each.weights});
    counts.push_back(each.weights.dim(-1));
  }
  return tabulated(args, shape, [&](Definition& d, const Operands& in, const Index& at) {
    return d.sum(counts, [&](const Index& k) {
      std::vector<Expr> positions;
      Expr weight;
      for (size_t axis = 0; axis < k.size(); ++axis) {
        const Index tap = joined({place(at), {k[axis]}});
        positions.push_back(in[1 + 2 * axis](tap));
        weight = weight ? weight * in[2 + 2 * axis](tap) : in[2 + 2 * axis](tap);
      }
      return weighted(weight,
                      lookup_all(d, positions, axes_from(in[0].shape, 2), [&](const Index& found) {
                        return in[0](joined({{at[0], at[1]}, found}));
                      }));
    });
  });
}

/// Mirrors positions into an axis, at the centres of its end pixels or at their outer edges.
Value reflected(const Value& positions, const Dim& size, bool at_centres) {
  const double low = at_centres ? 0 : -0.5;
  const Value period = positions.scalar(2 * (at_centres ? max(size - 1, 1) : size));
  const Value phase = (positions - low).apply(ops::Abs{}).apply(ops::Remainder{}, period);
  return phase.apply(ops::Minimum{}, period - phase) + low;
}

Value grid_sample(Node& node) {
  const DType dtype = node.input(0).dtype();
  const Value x = is_float(dtype) ? node.input(0).widened() : node.input(0).cast(DType::F64);
  const Value grid = node.input(1).widened();
  const int64_t axes = x.rank() - 2;
  if (axes < 1 || grid.rank() != x.rank()) fail("{} can't sample {}", grid.type(), x.type());
  const Shape sizes = axes_from(grid.shape(), 1, 1 + axes);
  grid.expect_shape("the grid", joined({{x.dim(0)}, sizes, {axes}}));
  const std::string mode = node.opset() < 20
                               ? node.choice("mode", {"bilinear", "nearest", "bicubic"})
                               : node.choice("mode", {"linear", "nearest", "cubic"});
  const std::string padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = node.flag("align_corners");

  std::vector<Taps> all;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Dim size = x.dim(2 + axis);
    const Value shifted = grid.take(-1, axes - 1 - axis) + 1;
    const Value length = shifted.scalar(size);
    Value at = aligned ? shifted / 2 * (length - 1) : (shifted * length - 1) / 2;
    const bool cubic = mode.ends_with("cubic");
    if (padding == "border" && !cubic) at = within(at, size - 1);
    Taps taps = mode == "nearest" ? taps_around(at.apply(ops::Round{}), 1, linear_filter)
                : cubic           ? taps_around(at, 4, cubic_filter(-0.75))
                                  : taps_around(at, 2, linear_filter);
    if (padding == "zeros") taps = taps.without_outside(size);
    if (padding == "reflection") taps.positions = reflected(taps.positions, size, aligned);
    all.push_back({taps.positions, taps.weights.cast(x.dtype())});
  }
  return blend(x, all, joined({{x.dim(0), x.dim(1)}, sizes}),
               [](const Index& at) { return joined({{at[0]}, axes_from(at, 2)}); })
      .cast(dtype);
}

Value affine_grid(Node& node) {
  const Value theta = node.input(0).widened();
  const Value size = node.input(1);
  if (const auto axes = theta.dim(1).constant()) size.expect_shape("size", {*axes + 2});
  const Shape image = elements_of(size);
  const int64_t axes = std::ssize(image) - 2;
  if (axes < 1) fail("size has only {} values", image.size());
  theta.expect_shape("theta", {image[0], axes, axes + 1});
  const bool aligned = node.flag("align_corners");
  const Shape shape = joined({{theta.dim(0)}, axes_from(image, 2), {axes}});
  const auto element = [&](Definition&, const Operands& in, const Index& at) {
    const auto real = [&](const Dim& whole) { return cast(in[0].dtype, index_value(whole)); };
    Expr total = in[0]({at[0], at.back(), axes});
    for (int64_t column = 0; column < axes; ++column) {
      const int64_t axis = axes - column;
      const Dim& length = shape[axis];
      const Expr fraction = aligned ? real(2 * at[axis]) / real(max(length - 1, 1))
                                    : real(2 * at[axis] + 1) / real(length);
      total = total + in[0]({at[0], at.back(), column}) * (fraction - real(1));
    }
    return total;
  };
  return tabulated({theta}, shape, element).cast(node.input(0).dtype());
}

/// Gathers each window's pixels, so that the rest is a product of matrices.
Value deform_conv(Node& node) {
  const Value x = node.input(0).widened();
  const Value weights = node.input(1).widened();
  const Shape window = window_of(node, weights);
  const int64_t axes = std::ssize(window);
  const ops::Sliding sliding = sliding_of(node, x, window);
  const int64_t groups = node.integer("group", 1);
  const int64_t offset_groups = node.integer("offset_group", 1);
  const Shape plain = x.apply(ops::Conv{sliding, groups}, weights).shape();
  const Shape sizes = axes_from(plain, 2);
  const Dim batch = x.dim(0);
  const Dim taps = element_count(window);
  if (offset_groups < 1) fail("offset_group is {}", offset_groups);
  node.builder().check(eq(x.dim(1) % offset_groups, 0), "{} channels don't divide into {} groups",
                       {x.dim(1), offset_groups});
  const Value offsets = node.input(2).widened();
  offsets.expect_shape("offset", joined({{batch, offset_groups * taps * axes}, sizes}));

  const Shape places = joined({{batch, offset_groups}, window, sizes});
  std::vector<Taps> all;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Value coordinates =
        tabulated({offsets}, places, [&](Definition&, const Operands& in, const Index& at) {
          const Index tap = axes_from(at, 2, 2 + axes);
          const Index position = axes_from(at, 2 + axes);
          const Dim channel = (at[1] * taps + flat_offset(tap, window)) * axes + axis;
          const Dim regular = position[axis] * sliding.strides[axis] - sliding.pad_before[axis] +
                              tap[axis] * sliding.dilations[axis];
          return cast(in[0].dtype, index_value(regular)) +
                 in[0](joined({{at[0], channel}, position}));
        });
    all.push_back(taps_around(coordinates, 2, linear_filter).without_outside(x.dim(2 + axis)));
  }
  if (const auto mask = node.optional_input(4)) {
    mask->expect_shape("mask", joined({{batch, offset_groups * taps}, sizes}));
    all[0].weights = all[0].weights * mask->widened().reshape(joined({places, {1}}));
  }
  const Dim per_offset_group = x.dim(1) / offset_groups;
  const Value columns = blend(x, all, with_axis(places, 1, x.dim(1)), [&](const Index& at) {
    return with_axis(at, 1, offset_groups == 1 ? 0 : at[1] / per_offset_group);
  });
  const Dim depth = weights.dim(1) * taps;
  Value y = frontends::matmul(weights.reshape({groups, plain[1] / groups, depth}),
                              columns.reshape({batch, groups, depth, element_count(sizes)}))
                .reshape(plain);
  if (const auto bias = node.optional_input(3)) y = y + bias->widened().per_channel_of(y);
  return y.cast(node.input(0).dtype());
}

const Converter image_table[] = {
    {"AffineGrid", 20, affine_grid, "The number of spatial axes must be known when compiling."},
    {"DeformConv", 19, deform_conv},
    {"GridSample", 16, grid_sample},
    {"MaxRoiPool", 1, max_roi_pool},
    {"Resize", 10, upsample},
    {"Resize", 11, resize, "Interpolated integers are rounded; ONNX Runtime truncates them."},
    {"RoiAlign", 10, roi_align},
    {"Upsample", 7, upsample},
    {"supple.Interpolate", 1, interpolate,
     "Supple's own: Resize along `axis`, at the coordinates in the second input. An optional third "
     "input is the scale for antialiasing."},
};

}  // namespace

std::span<const Converter> image_converters() { return image_table; }

}  // namespace supple::onnx

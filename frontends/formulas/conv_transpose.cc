// The result's positions that are equal modulo the stride, a phase, all use the same taps. So each
// phase is a plain convolution with those taps. Phases whose taps lie alike are the channels of one
// Conv. Others don't share it: a weight of 0 for a missing tap would turn an infinity into NaN.

#include "frontends/formulas/conv_transpose.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "frontends/formulas/tabulation.h"
#include "ir/ops/layers.h"

namespace supple::frontends {
namespace {

constexpr size_t most_convolutions = 64;
constexpr int64_t most_phases = 1 << 16;

using Crop = TransposedSliding::Crop;

struct Geometry {
  int64_t groups;
  Shape window;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Crop crop;
};

/// Consecutive phases along one axis, whose taps meet the same positions of the input.
struct Run {
  int64_t first;
  int64_t count;
  Dim taps;
  /// How far back in the input the nearest tap lies, and how far apart the taps are.
  int64_t nearest;
  int64_t spacing;
};

/// A run along each axis.
using Block = std::vector<Run>;

/// Leaves out the phases without taps. Gives none if they can't be listed.
std::vector<Run> runs_of(const Dim& window, int64_t stride, int64_t dilation) {
  if (stride == 1) return {{0, 1, window, 0, dilation}};
  const int64_t period = stride / std::gcd(stride, dilation);
  const int64_t phases = std::min(window.constant().value_or(0), period);
  if (phases > most_phases) return {};
  std::vector<Run> runs;
  for (int64_t tap = 0; tap < phases; ++tap) {
    // The window's span has been computed, so this does not overflow.
    const int64_t reach = tap * dilation;
    const Run run{reach % stride, 1, ceil_div(window - tap, period), reach / stride,
                  dilation / std::gcd(stride, dilation)};
    if (!runs.empty() && runs.back().first + runs.back().count == run.first &&
        runs.back().taps == run.taps && runs.back().nearest == run.nearest) {
      ++runs.back().count;
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

/// Gives none if they can't be listed, or are too many.
std::vector<Block> blocks_of(const Geometry& g) {
  std::vector<Block> blocks(1);
  for (size_t axis = 0; axis < g.window.size(); ++axis) {
    const std::vector<Run> runs = runs_of(g.window[axis], g.strides[axis], g.dilations[axis]);
    if (blocks.size() * runs.size() > most_convolutions) return {};
    for (const Block& block : std::exchange(blocks, {})) {
      for (const Run& run : runs) blocks.emplace_back(block).push_back(run);
    }
  }
  return blocks;
}

/// The group, the phase along each axis, and the channel within the group.
Shape channels_of(const Geometry& g, const Block& block, const Value& weights) {
  Shape channels{g.groups};
  for (const Run& run : block) channels.emplace_back(run.count);
  channels.push_back(weights.dim(1));
  return channels;
}

Value convolve_block(const Geometry& g, const Block& block, const Value& x, const Value& weights) {
  const int64_t axes = std::ssize(block);
  ops::Sliding sliding;
  Shape taps;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Run& run = block[axis];
    const Dim& start = g.crop.starts[axis];
    const Dim first = start / g.strides[axis];
    const Dim last = max((start + g.crop.sizes[axis] - 1) / g.strides[axis], first);
    taps.push_back(run.taps);
    sliding.dilations.push_back(run.spacing);
    sliding.pad_before.push_back(run.nearest + (run.taps - 1) * run.spacing - first);
    sliding.pad_after.push_back(last + 1 - x.dim(2 + axis) - run.nearest);
  }
  const Dim depth = weights.dim(0) / g.groups;
  const Shape channels = channels_of(g, block, weights);
  const auto weight = [&](Definition&, const Operands& in, const Index& at) {
    Index source{at[0] * depth + at[axes + 2], at[axes + 1]};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Run& run = block[axis];
      const Dim back = run.nearest + (run.taps - 1 - at[axes + 3 + axis]) * run.spacing;
      source.push_back((run.first + at[1 + axis] + back * g.strides[axis]) / g.dilations[axis]);
    }
    return in[0](source);
  };
  return x.apply(ops::Conv{sliding, g.groups},
                 tabulated({weights}, joined({channels, {depth}, taps}), weight)
                     .reshape(joined({{element_count(channels), depth}, taps})));
}

// The results of these two have an axis for the group.

Value by_phases(const Geometry& g, const std::vector<Block>& blocks, const Value& x,
                const Value& weights) {
  Values parts;
  for (const Block& block : blocks) parts.push_back(convolve_block(g, block, x, weights));
  const auto interleave = [&](Definition&, const Operands& in, const Index& at) {
    Expr element = literal(x.dtype(), 0);
    for (size_t i = 0; i < blocks.size(); ++i) {
      Index channel{at[1]};
      Index position;
      Cond within;
      for (size_t axis = 0; axis < g.window.size(); ++axis) {
        const Run& run = blocks[i][axis];
        const int64_t stride = g.strides[axis];
        const Dim full = at[3 + axis] + g.crop.starts[axis];
        channel.push_back(full % stride - run.first);
        position.push_back(full / stride - g.crop.starts[axis] / stride);
        if (run.first > 0) within = within && ge(channel.back(), 0);
        if (run.first + run.count < stride) within = within && lt(channel.back(), run.count);
      }
      channel.push_back(at[2]);
      const Dim offset = flat_offset(channel, channels_of(g, blocks[i], weights));
      element = guard(within, in[i](joined({{at[0], offset}, position})), element);
    }
    return element;
  };
  return tabulated(parts, joined({{x.dim(0), g.groups, weights.dim(1)}, g.crop.sizes}), interleave);
}

/// Far slower, but for any window.
Value by_taps(const Geometry& g, const Value& x, const Value& weights) {
  const Dim depth = weights.dim(0) / g.groups;
  const auto element = [&](Definition& d, const Operands& in, const Index& at) {
    return d.sum(joined({{depth}, g.window}), [&](const Index& k) {
      const Dim channel = at[1] * depth + k[0];
      Index source{at[0], channel};
      Cond exists;
      for (size_t axis = 0; axis < g.window.size(); ++axis) {
        const Dim start = at[3 + axis] + g.crop.starts[axis] - k[1 + axis] * g.dilations[axis];
        source.push_back(start / g.strides[axis]);
        exists = exists && ge(start, 0) && eq(start % g.strides[axis], 0) &&
                 lt(source.back(), in[0].shape[2 + axis]);
      }
      const Expr product = in[0](source) * in[1](joined({{channel, at[2]}, axes_from(k, 1)}));
      return guard(exists, product, literal(in[0].dtype, 0));
    });
  };
  const Shape shape = joined({{x.dim(0), g.groups, weights.dim(1)}, g.crop.sizes});
  return tabulated({x, weights}, shape, element);
}

/// The phases' convolutions pad with zeros, which would turn an infinite weight into NaN.
Cond are_finite(const Value& weights) {
  BlockBuilder& builder = weights.builder();
  if (!is_float(weights.dtype())) return Cond(true);
  if (const auto known = builder.constant_value(weights.var())) {
    int64_t finite = 0;
    while (finite < known->size() && std::isfinite(known->float_at(finite))) ++finite;
    return Cond(finite == known->size());
  }
  return builder.read_condition(min(abs(weights) < HUGE_VAL));
}

}  // namespace

Value conv_transpose(const Value& x, const Value& weights, const TransposedSliding& sliding,
                     int64_t groups) {
  if (x.rank() != weights.rank()) fail("{} can't be convolved with {}", x.type(), weights.type());
  if (groups < 1) fail("there are {} groups", groups);
  BlockBuilder& builder = x.builder();
  builder.check(eq(x.dim(1), weights.dim(0)) && eq(weights.dim(0) % groups, 0),
                "the image has {} channels, but the weights have {} in {} groups",
                {x.dim(1), weights.dim(0), groups});
  const Geometry g{groups, axes_from(weights.shape(), 2), sliding.strides, sliding.dilations,
                   sliding.crop};
  const std::vector<Block> blocks = blocks_of(g);
  const Vars grouped = builder.if_else(
      blocks.empty() ? Cond(false) : are_finite(weights),
      [&] { return Vars{by_phases(g, blocks, x, weights)}; },
      [&] { return Vars{by_taps(g, x, weights)}; });
  return Value(builder, grouped[0])
      .reshape(joined({{x.dim(0), groups * weights.dim(1)}, g.crop.sizes}));
}

}  // namespace supple::frontends

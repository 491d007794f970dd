// Makes vectors run along the axis before a very short last one, such as an image's three colours.
//
//   y[i, c] = x[c, i], c < 3   =>   vector i:  y[3i] = x[0, i],  y[3i + 1] = x[1, i],  ...
//
// An axis that interleaves a few rows, as after upsampling, is first split in two. It applies where
// all loads then have a small stride. It costs storing the lanes one by one.

#include "lowering/cpu/short_axis.h"

#include <algorithm>

namespace supple::cpu {
namespace {

constexpr int64_t longest_unrolled_axis = 4;
constexpr size_t most_unrolled_nodes = 400;

bool has_small_strides(const Exprs& values, const Dim& lane, int64_t most) {
  return std::ranges::all_of(post_order(values), [&](const Expr& node) {
    if (node.kind() == Expr::Kind::Reduce)
      return element_count(node.extents()).constant().value_or(INT64_MAX) <= longest_unrolled_axis;
    if (node.kind() != Expr::Kind::Load) return node.kind() != Expr::Kind::Lookup;
    const std::optional<Dim> stride = node.index()[0].coefficient_of(lane.name());
    return stride && Analyzer().bounds(*stride).high.value_or(INT64_MAX) <= most;
  });
}

/// Replaces the nest's values by a copy for each of `count` positions that `at` gives along its
/// last axis. Gives nothing, and changes nothing, if the loads don't then suit vectors along
/// `lane`.
Shape try_unrolling(Nest& nest, int64_t count, const Dim& lane,
                    const std::function<Dim(int64_t)>& at) {
  Exprs values;
  Shape places;
  for (int64_t i = 0; i < count; ++i) {
    const Substitution here{{nest.axes.back().name(), at(i)}};
    std::ranges::copy(substitute(nest.values, here), std::back_inserter(values));
    places.push_back(nest.place.index()[0].substitute(here));
  }
  if (post_order(values).size() > most_unrolled_nodes ||
      !has_small_strides(values, lane, longest_unrolled_axis)) {
    return {};
  }
  nest.values = values;
  return places;
}

}  // namespace

Shape unroll_short_axis(Nest& nest, int64_t lanes) {
  Shape own{nest.place.index()[0]};
  if (nest.axes.empty() || lanes == 1) return own;
  const Dim last = nest.axes.back();
  const int64_t extent = nest.extents.back().constant().value_or(INT64_MAX);
  if (extent > 1 && extent <= std::min(lanes - 1, longest_unrolled_axis)) {
    if (nest.axes.size() < 2 || nest.extents.end()[-2].constant().value_or(lanes) < lanes)
      return own;
    Shape places = try_unrolling(nest, extent, nest.axes.end()[-2], [](int64_t i) { return i; });
    if (places.empty()) return own;
    nest.axes.pop_back();
    nest.extents.pop_back();
    return places;
  }
  const Exprs reads = nodes_of_kind(nest.values, Expr::Kind::Load);
  const auto is_regular = [&](const Expr& read) {
    return read.index()[0].coefficient_of(last.name()).has_value();
  };
  if (std::ranges::all_of(reads, is_regular)) return own;
  for (int64_t period = 2; period <= longest_unrolled_axis; ++period) {
    if (nest.extents.back() % period != 0) continue;
    Shape places = try_unrolling(nest, period, last, [&](int64_t i) { return last * period + i; });
    if (places.empty()) continue;
    nest.extents.back() = nest.extents.back() / period;
    return places;
  }
  return own;
}

}  // namespace supple::cpu

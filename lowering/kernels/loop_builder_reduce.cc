// How LoopBuilder lowers reductions.

#include <algorithm>

#include "lowering/kernels/loop_builder.h"

namespace supple {
namespace {

/// Windows up to this size are unrolled.
constexpr int64_t most_unrolled_taps = 25;
/// A shorter axis is not worth a vector and the steps that combine its lanes.
constexpr int64_t least_vector_extent = 6;
/// A reduction of so few operations waits for its totals, unless it takes several vectors at a
/// time.
constexpr int64_t most_nodes_to_repeat = 4;
constexpr int64_t vectors_per_step = 4;

Exprs values_at(const Expr& reduction, const Index& at) {
  Substitution indices;
  for (size_t i = 0; i < at.size(); ++i) indices[reduction.bound()[i].name()] = at[i];
  return substitute(Exprs(reduction.values().begin(), reduction.values().end()), indices);
}

}  // namespace

std::optional<size_t> contiguous_reduced_axis(const Expr& reduction) {
  const Exprs reads = nodes_of_kind({reduction}, Expr::Kind::Load);
  std::optional<size_t> best;
  int64_t most = 0;
  for (size_t axis = 0; axis < reduction.bound().size(); ++axis) {
    if (reduction.extents()[axis].constant().value_or(INT64_MAX) < least_vector_extent) continue;
    const bool bounds_inner_loop = std::ranges::any_of(
        nodes_of_kind(reduction.operands(), Expr::Kind::Reduce), [&](const Expr& inner) {
          return element_count(inner.extents()).uses(reduction.bound()[axis].name());
        });
    if (bounds_inner_loop) continue;
    const int64_t contiguous = std::ranges::count_if(reads, [&](const Expr& read) {
      auto stride = read.index()[0].coefficient_of(reduction.bound()[axis].name());
      return stride && *stride != 0 && Analyzer().bounds(*stride).high == 1;
    });
    if (contiguous > 0 && contiguous >= most) {
      best = axis;
      most = contiguous;
    }
  }
  return best;
}

Exprs LoopBuilder::lower_reduction(const Expr& reduction) {
  auto axis = contiguous_reduced_axis(reduction);
  const bool across_lanes = axis && lanes_ > 1 && !scopes_.back().in_vector;
  return across_lanes ? reduce_across_lanes(reduction, *axis) : reduce_in_order(reduction);
}

/// Declares the combined values, so that assigning one of them can't disturb the others.
Exprs LoopBuilder::combine(const Expr& reduction, const Exprs& lefts, const Exprs& rights) {
  std::unordered_map<Expr, Expr> sides;
  for (size_t i = 0; i < lefts.size(); ++i) {
    sides[left(lefts[i].dtype(), i)] = lefts[i];
    sides[right(rights[i].dtype(), i)] = rights[i];
  }
  Exprs combined = replace(Exprs(reduction.combiners().begin(), reduction.combiners().end()),
                           [&](const Expr& node) { return sides[node]; });
  for (Expr& value : combined) value = declare(value);
  return combined;
}

Exprs LoopBuilder::reduce_in_order(const Expr& reduction) {
  Exprs totals;
  for (const Expr& identity : reduction.identities()) totals.push_back(declare(lower(identity)));
  const bool small =
      element_count(reduction.extents()).constant().value_or(INT64_MAX) <= most_unrolled_taps &&
      static_shape(reduction.extents()) &&
      nodes_of_kind(reduction.operands(), Expr::Kind::Reduce).empty();
  nest(small ? Kind::Unrolled : Kind::Serial, "k", reduction.extents(), [&](const Index& at) {
    Exprs values = values_at(reduction, at);
    for (Expr& value : values) value = lower(value);
    const Exprs combined = combine(reduction, totals, values);
    for (size_t i = 0; i < totals.size(); ++i) assign(totals[i], combined[i]);
  });
  return totals;
}

Exprs LoopBuilder::reduce_across_lanes(const Expr& reduction, size_t axis) {
  std::vector<int64_t> partials;
  for (const Expr& identity : reduction.identities()) {
    partials.push_back(local("partial", identity.dtype(), lanes_));
    const Expr start = lower(identity);
    vector_loop(lanes_, lanes_, [&](const Dim& lane) { store(partials.back(), lane, start); });
  }
  auto partials_at = [&](const Dim& lane) {
    Exprs values;
    for (const int64_t partial : partials) values.push_back(declare(read(partial, lane)));
    return values;
  };
  auto accumulate = [&](const Dim& lane, const Exprs& values) {
    const Exprs combined = combine(reduction, partials_at(lane), values);
    for (size_t i = 0; i < partials.size(); ++i) store(partials[i], lane, combined[i]);
  };

  const Exprs nodes = post_order({reduction.values().begin(), reduction.values().end()});
  const bool is_short = std::ranges::count_if(nodes, [&](const Expr& node) {
                          return node.uses(reduction.bound()[axis]);
                        }) <= most_nodes_to_repeat;
  // The instructions of an exponential wait for each other, unless two are interleaved.
  const bool has_exponential = std::ranges::any_of(nodes, [&](const Expr& node) {
    return node.is(Fn::Exp) && node.uses(reduction.bound()[axis]);
  });
  std::vector<int64_t> step_sizes{1};
  if (is_short || has_exponential) step_sizes = {is_short ? vectors_per_step : 2, 1};
  Shape outer = reduction.extents();
  const Dim extent = std::exchange(outer[axis], 1);
  nest(Kind::Serial, "k", outer, [&](Index at) {
    // Combining several vectors first keeps each addition from waiting for the last.
    auto step = [&](const Dim& start, int64_t vectors, const Dim& count) {
      if (count == 0) return;
      vector_loop(count, lanes_, [&](const Dim& lane) {
        std::vector<Exprs> terms;
        for (int64_t i = 0; i < vectors; ++i) {
          at[axis] = start + i * lanes_ + lane;
          for (Expr& value : terms.emplace_back(values_at(reduction, at))) value = lower(value);
        }
        for (size_t i = 0; i + 1 < terms.size(); i += 2)
          terms.push_back(combine(reduction, terms[i], terms[i + 1]));
        accumulate(lane, terms.back());
      });
    };
    Dim done = 0;
    for (const int64_t vectors : step_sizes) {
      const int64_t width = vectors * lanes_;
      const Dim steps = (extent - done) / width;
      if (steps == 0) continue;
      loop(Kind::Serial, "k", steps,
           [&](const Dim& k) { step(done + k * width, vectors, lanes_); });
      done = extent / width * width;
    }
    step(done, 1, extent % lanes_);
  });
  for (int64_t half = lanes_ / 2; half >= 1; half /= 2) {
    vector_loop(half, half, [&](const Dim& lane) { accumulate(lane, partials_at(lane + half)); });
  }
  return partials_at(0);
}

}  // namespace supple

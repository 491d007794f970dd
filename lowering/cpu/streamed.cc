// The CPU's schedule for a reduction down the columns of a matrix, which it reads row by row.
//
//   y[i, j] = sum(k, a[i, k] * b[k, j])   =>   parallel chunk of columns:
//                                                for k in steps of a few rows:
//                                                  vector j:  load b[k.., j] once
//                                                    for i:  totals[i, j] += a[i, k..] * b[k.., j]
//
// It applies to one reduction whose loads are contiguous along the result's last axis: a few rows
// times a matrix that is not packed, or a mean over the positions of a channels-last image. Walking
// down each vector of columns instead would use a fraction of each page that it touches. It costs a
// load and a store of the totals for each step.

#include <algorithm>

#include "lowering/cpu/schedules.h"
#include "lowering/kernels/compose.h"
#include "lowering/kernels/nest.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// Two vectors of each stay in registers.
constexpr int64_t rows_per_step = 6;
/// Totals are gathered piece by piece, since one running sum would round away more and more.
constexpr int64_t rows_per_piece = 160 * rows_per_step;
constexpr int64_t least_streamed_terms = 16;
/// Memory is fastest in runs of a page. Threads can share a narrower matrix only in shorter
/// ones.
constexpr int64_t long_chunk = 1024;
constexpr int64_t short_chunk = 256;

Cond is_long_and_wide(const Nest& nest) {
  const Expr sum = nodes_of_kind(nest.values, Expr::Kind::Reduce)[0];
  const Dim& columns = nest.extents.back();
  // Short columns are in the cache anyway, unless they are very many.
  return ge(columns, short_loop) &&
         (ge(sum.extents().back(), least_streamed_terms) || ge(columns, long_chunk));
}

/// The load that streams, or null if the nest is not such a reduction.
Expr find_stream(const Nest& nest) {
  const Exprs reductions = nodes_of_kind(nest.values, Expr::Kind::Reduce);
  if (reductions.size() != 1 || nest.axes.empty() || is_long_and_wide(nest) == Cond(false))
    return {};
  const Expr& sum = reductions[0];
  if (!sum.simple_combiner() || is_conditional(sum, nest.values) ||
      !nodes_of_kind({sum}, Expr::Kind::Guard).empty() ||
      !nodes_of_kind({sum}, Expr::Kind::Lookup).empty() ||
      sum.extents().back().constant().value_or(INT64_MAX) < least_streamed_terms ||
      !std::ranges::all_of(nest.axes, [&](const Dim& axis) { return sum.uses(axis); })) {
    return {};
  }
  Expr stream;
  for (const Expr& read : nodes_of_kind({sum}, Expr::Kind::Load)) {
    const std::optional<Dim> stride = read.index()[0].coefficient_of(nest.axes.back().name());
    if (stride != Dim(0) && stride != Dim(1)) return {};
    if (stride == Dim(1) && read.uses(sum.bound().back())) stream = read;
  }
  return stream;
}

class StreamedSchedule {
 public:
  StreamedSchedule(LoopBuilder& b, const Nest& nest, const Expr& stream, int64_t lanes)
      : b_(b),
        nest_(nest),
        stream_(stream),
        sum_(nodes_of_kind(nest.values, Expr::Kind::Reduce)[0]),
        width_(2 * lanes),
        chunk_(select(lt(nest.extents.back(), 2 * long_chunk), short_chunk, long_chunk)) {
    for (size_t axis = 0; axis + 1 < nest.axes.size(); ++axis) {
      if (!stream.uses(nest.axes[axis])) row_axis_ = axis;
    }
    for (int64_t* buffer : {&piece_, &totals_})
      *buffer = b_.local("totals", sum_.dtype(), (row_axis_ ? most_streamed_rows : 1) * pitch());
  }

  void build() {
    Shape tasks = nest_.extents;
    tasks.back() = ceil_div(tasks.back(), chunk_);
    if (row_axis_) tasks[*row_axis_] = ceil_div(tasks[*row_axis_], most_streamed_rows);
    b_.nest(Kind::Parallel, "task", tasks, [&](const Index& task) {
      corner_ = task;
      corner_.back() = task.back() * chunk_;
      columns_ = b_.let("columns", min(nest_.extents.back() - corner_.back(), chunk_));
      if (row_axis_) {
        const Dim& first = corner_[*row_axis_] = task[*row_axis_] * most_streamed_rows;
        rows_ = b_.let("rows", min(nest_.extents[*row_axis_] - first, most_streamed_rows));
      }
      clear(totals_);
      Shape pieces = sum_.extents();
      pieces.back() = ceil_div(pieces.back(), rows_per_piece);
      b_.nest(Kind::Serial, "k", pieces, [&](const Index& at) { add_piece(at); });
      each_total([&](const Dim& total, const Substitution& at) {
        const Expr result = b_.read(totals_, total);
        const Exprs values =
            replace(nest_.values, [&](const Expr& node) { return node == sum_ ? result : Expr(); });
        b_.store_outputs(nest_.place.index()[0].substitute(at), substitute(values, at));
      });
    });
  }

 private:
  /// Rows a power of two apart would compete for the same sets of the cache.
  int64_t pitch() const { return chunk_.constant().value_or(long_chunk) + width_; }

  Expr combine(const Expr& a, const Expr& b) const { return call(*sum_.simple_combiner(), {a, b}); }

  void each_total(const std::function<void(const Dim&, const Substitution&)>& body,
                  const std::function<void(const Substitution&)>& before_rows = {}) {
    b_.vector_loop(columns_, width_, [&](const Dim& column) {
      Substitution at;
      for (size_t axis = 0; axis < corner_.size(); ++axis)
        at[nest_.axes[axis].name()] = corner_[axis];
      at[nest_.axes.back().name()] = corner_.back() + column;
      if (before_rows) before_rows(at);
      b_.loop(Kind::Serial, "r", rows_, [&](const Dim& row) {
        if (row_axis_) at[nest_.axes[*row_axis_].name()] = corner_[*row_axis_] + row;
        body(row * pitch() + column, at);
      });
    });
  }

  void clear(int64_t buffer) {
    each_total([&](const Dim& total, const Substitution& /*at*/) {
      b_.store(buffer, total,
               buffer == totals_
                   ? b_.lower(sum_.identities()[0])
                   : simple_reducer(*sum_.simple_combiner(), sum_.dtype()).identities[0]);
    });
  }

  void add_piece(Index k) {
    const Dim first = k.back() * rows_per_piece;
    const Dim count = b_.let("count", min(sum_.extents().back() - first, rows_per_piece));
    clear(piece_);
    b_.loop(Kind::Serial, "k", count / rows_per_step, [&](const Dim& step) {
      k.back() = first + step * rows_per_step;
      add_rows(k, rows_per_step);
    });
    b_.loop(Kind::Serial, "k", count % rows_per_step, [&](const Dim& row) {
      k.back() = first + count / rows_per_step * rows_per_step + row;
      add_rows(k, 1);
    });
    each_total([&](const Dim& total, const Substitution& /*at*/) {
      b_.store(totals_, total, combine(b_.read(totals_, total), b_.read(piece_, total)));
    });
  }

  void add_rows(const Index& k, int64_t count) {
    const auto in_row = [&](const Expr& value, Substitution at, int64_t row) {
      for (size_t i = 0; i < k.size(); ++i) at[sum_.bound()[i].name()] = k[i];
      at[sum_.bound().back().name()] = k.back() + row;
      return substitute(value, at);
    };
    // The hardware is slow to pick up each run.
    const auto prefetch = [&](const Substitution& at) {
      for (int64_t row = 0; row < count; ++row) {
        b_.append(loops::Prefetch{stream_.source(),
                                  in_row(stream_, at, row + 2 * rows_per_step).index()[0]});
      }
    };
    each_total(
        [&](const Dim& total, const Substitution& at) {
          Expr terms = in_row(sum_.values()[0], at, 0);
          for (int64_t row = 1; row < count; ++row)
            terms = combine(terms, in_row(sum_.values()[0], at, row));
          b_.store(piece_, total, combine(b_.read(piece_, total), b_.lower(terms)));
        },
        prefetch);
  }

  LoopBuilder& b_;
  const Nest& nest_;
  Expr stream_;
  Expr sum_;
  int64_t width_;
  Dim chunk_;
  /// An axis whose positions share the streamed elements.
  std::optional<size_t> row_axis_;
  int64_t piece_ = 0;
  int64_t totals_ = 0;

  Index corner_;
  Dim columns_;
  Dim rows_ = 1;
};

}  // namespace

std::optional<Cond> when_streaming_pays(const ops::Compute& compute, const Sources& sources) {
  const Nest nest = Nest::of(compute, sources, Placement::all_of(compute.shape));
  return find_stream(nest) ? std::optional(is_long_and_wide(nest)) : std::nullopt;
}

std::optional<loops::Kernel> schedule_streamed(const ops::Compute& compute, const Sources& sources,
                                               const Placement& placement, const Target& target) {
  if (nodes_of_kind(compute.values, Expr::Kind::Reduce).size() != 1) return std::nullopt;
  const int64_t lanes = count_lanes(compute.values, target);
  const Nest nest = Nest::of(compute, sources, placement);
  const Expr stream = find_stream(nest);
  if (!stream || lanes == 1) return std::nullopt;
  LoopBuilder b(sources, placement.whole, compute.values, lanes);
  StreamedSchedule(b, nest, stream, lanes).build();
  return either(!is_long_and_wide(nest), schedule_loop_nest(compute, sources, placement, target),
                b.finish("streamed", count_cycles(compute)));
}

}  // namespace supple::cpu

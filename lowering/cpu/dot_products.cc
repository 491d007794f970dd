// The CPU's schedule for a GEMM or convolution with very few columns, as in a model's last layer.
//
//   y[i, j] = sum(k, a[i, k] * b[j, k])   =>   parallel block of rows:
//                                                vector k:  partial[i, j] += a[i, k] * b[j, k]
//                                                y[i, j] = the sum of partial[i, j]'s lanes
//
// A contraction's vectors run along N, and most of their lanes would be idle. This applies where N
// is at most half a vector, and K is long enough to repay adding up the lanes of each result.

#include "lowering/cpu/dot_products.h"

#include <algorithm>

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// Adding up one vector's lanes and storing the result takes as long as this many multiply-adds.
constexpr int64_t cost_of_result = 10;
constexpr int64_t most_dot_rows = 8;
/// One running sum of more terms would round away too much. Other schedules sum in pieces.
constexpr int64_t most_terms_per_lane = 4096;

Shape sizes_along(const std::vector<int64_t>& axes, const Shape& shape) {
  Shape sizes;
  for (const int64_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

class DotSchedule {
 public:
  DotSchedule(const ops::Compute& compute, const DotProducts& dots, const Sources& sources,
              const Placement& placement, const Target& target)
      : compute_(compute),
        dots_(dots),
        sources_(sources),
        placement_(placement),
        lanes_(count_lanes(compute.values, target)),
        column_extents_(sizes_along(dots.column_axes, compute.shape)),
        columns_(*element_count(column_extents_).constant()),
        height_(std::min((target.vector_registers - 4) / columns_, most_dot_rows)),
        b_(sources, placement.whole, compute.values, lanes_),
        partials_(b_.local("partial", dots.sum.dtype(), height_ * columns_ * lanes_)),
        results_(b_.local("results", dots.sum.dtype(), height_ * columns_)) {}

  loops::Kernel build() {
    const Dim& rows = compute_.shape[dots_.row_axis];
    Shape tasks = compute_.shape;
    tasks[dots_.row_axis] = ceil_div(rows, height_);
    for (const int64_t axis : dots_.column_axes) tasks[axis] = 1;
    b_.nest(Kind::Parallel, "task", tasks, [&](const Index& task) {
      task_ = task;
      const Dim first = task[dots_.row_axis] * height_;
      // Rows past the end repeat the last, and are not stored.
      Index block;
      for (int64_t r = 0; r < height_; ++r)
        block.push_back(b_.let("row", min(first + r, rows - 1)));
      multiply(block);
      add_up_lanes();
      b_.nest(Kind::Serial, "r", {min(rows - first, height_), columns_},
              [&](const Index& i) { finish(first + i[0], i[1], i[0] * columns_ + i[1]); });
    });
    return b_.finish(fmt::format("dot products {}x{}", height_, columns_), count_cycles(compute_));
  }

 private:
  Substitution at(const Dim& row, const Dim& column) const {
    Index index = task_;
    index[dots_.row_axis] = row;
    const Index within = unflatten(column, column_extents_);
    for (size_t i = 0; i < within.size(); ++i) index[dots_.column_axes[i]] = within[i];
    return at_index(index);
  }

  void each_partial(int64_t width, const std::function<void(const Dim&)>& body) {
    b_.loop(Kind::Unrolled, "v", height_ * columns_, [&](const Dim& v) {
      b_.vector_loop(width, width, [&](const Dim& lane) { body(v * lanes_ + lane); });
    });
  }

  void multiply(const Index& block) {
    const Expr& sum = dots_.sum;
    each_partial(lanes_, [&](const Dim& i) { b_.store(partials_, i, literal(sum.dtype(), 0)); });
    Shape outer = sum.extents();
    const int64_t length = *std::exchange(outer[dots_.inner], 1).constant();
    b_.nest(Kind::Serial, "k", outer, [&](Index k) {
      const auto placed = [&](const Expr& value, const Dim& row, const Dim& column) {
        Substitution here = at(row, column);
        for (size_t i = 0; i < k.size(); ++i) here[sum.bound()[i].name()] = k[i];
        return flatten_loads({substitute(value, here)}, sources_)[0];
      };
      std::vector<int64_t> runs;
      for (const Dim& row : block) {
        const Expr start = placed(dots_.product.rows, row, 0);
        const Expr read = placed(load_in(dots_.product.rows), row, 0);
        const Cond valid = start.kind() == Expr::Kind::Guard
                               ? start.condition()
                               : Cond(start.kind() == Expr::Kind::Load);
        runs.push_back(b_.window(read.source(), read.index()[0], length, valid));
      }
      const auto step = [&](const Dim& first, int64_t count) {
        b_.vector_loop(count, lanes_, [&](const Dim& lane) {
          k[dots_.inner] = first + lane;
          for (int64_t i = 0; i < height_ * columns_; ++i) {
            const Expr weight = b_.lower(placed(dots_.product.columns, 0, i % columns_));
            const Expr input = cast(sum.dtype(), b_.read(runs[i / columns_], first + lane));
            b_.store(partials_, i * lanes_ + lane,
                     b_.read(partials_, i * lanes_ + lane) + input * weight);
          }
        });
      };
      b_.loop(Kind::Serial, "k", length / lanes_, [&](const Dim& v) { step(v * lanes_, lanes_); });
      if (length % lanes_ != 0) step(length / lanes_ * lanes_, length % lanes_);
    });
  }

  void add_up_lanes() {
    for (int64_t half = lanes_ / 2; half >= 1; half /= 2) {
      each_partial(half, [&](const Dim& i) {
        b_.store(partials_, i, b_.read(partials_, i) + b_.read(partials_, i + half));
      });
    }
    for (int64_t i = 0; i < height_ * columns_; ++i)
      b_.store(results_, i, b_.read(partials_, i * lanes_));
  }

  void finish(const Dim& row, const Dim& column, const Dim& result) {
    const Exprs values = replace(compute_.values, [&](const Expr& node) {
      if (node == dots_.sum) return b_.read(results_, result);
      return node.kind() == Expr::Kind::Load ? flatten_loads({node}, sources_)[0] : Expr();
    });
    b_.store_outputs(placement_.offset().substitute(at(row, column)),
                     substitute(values, at(row, column)));
  }

  const ops::Compute& compute_;
  const DotProducts& dots_;
  const Sources& sources_;
  const Placement& placement_;
  int64_t lanes_;
  Shape column_extents_;
  int64_t columns_;
  int64_t height_;
  LoopBuilder b_;
  int64_t partials_;
  int64_t results_;
  Index task_;
};

}  // namespace

std::optional<DotProducts> match_dot_products(const ops::Compute& compute, const Sources& sources,
                                              const Target& target) {
  const Exprs sums = nodes_of_kind(compute.values, Expr::Kind::Reduce);
  if (sums.size() != 1 || sums[0].dtype() != DType::F32 || is_conditional(sums[0], compute.values))
    return std::nullopt;
  const Expr& sum = sums[0];
  const auto product = match_product(sum, sources);
  if (!product || !product->term.is(Fn::Multiply) || !static_shape(sum.extents()) ||
      !is_float(product->rows.dtype()) ||
      product->columns != cast(DType::F32, load_in(product->columns)) ||
      product->term != cast(DType::F32, product->rows) * product->columns) {
    return std::nullopt;
  }
  const int64_t lanes = count_lanes(compute.values, target);
  const auto inner = std::ranges::find_if(sum.bound(), [&](const Dim& index) {
    return stride_of(load_in(product->rows), index, sources) == Dim(1) &&
           !product->rows.condition().uses(index.name());
  });
  if (inner == sum.bound().end()) return std::nullopt;
  DotProducts dots{sum, *product, static_cast<size_t>(inner - sum.bound().begin()), -1};
  for (int64_t axis = 0; axis < std::ssize(compute.shape); ++axis) {
    if (compute.shape[axis] == 1) continue;
    if (!product->rows.uses(axis_symbol(axis))) {
      dots.column_axes.push_back(axis);
    } else if (!product->columns.uses(axis_symbol(axis))) {
      dots.row_axis = axis;
    }
  }
  const int64_t columns =
      element_count(sizes_along(dots.column_axes, compute.shape)).constant().value_or(0);
  const int64_t length = *sum.extents()[dots.inner].constant();
  const int64_t terms = *element_count(sum.extents()).constant();
  if (dots.row_axis < 0 || columns < 1 || columns > lanes / 2 || length < lanes)
    return std::nullopt;
  const int64_t steps = terms / length * ((length + lanes - 1) / lanes);
  const bool pays = columns == 1 || columns * (steps + cost_of_result) * 5 < terms * 4;
  return pays && steps <= most_terms_per_lane ? std::optional(dots) : std::nullopt;
}

std::optional<loops::Kernel> schedule_dot_products(const ops::Compute& compute,
                                                   const Sources& sources,
                                                   const Placement& placement,
                                                   const Target& target) {
  const auto dots = match_dot_products(compute, sources, target);
  if (!dots || stride_of(load_in(dots->product.columns), dots->sum.bound()[dots->inner], sources) !=
                   Dim(1)) {
    return std::nullopt;
  }
  return DotSchedule(compute, *dots, sources, placement, target).build();
}

}  // namespace supple::cpu

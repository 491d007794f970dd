// The CPU's schedule for elementwise work that reads a tensor across the order of its memory.
//
//   y[i, j] = f(x[j, i])   =>   parallel tile:
//                                 for j:  vector i:  held[j, i] = x[j, i]
//                                 for i:  vector j:  y[i, j] = f(held[j, i])
//
// Both tensors are then met in whole cache lines, and only the tile is read with a stride. Where
// short runs stay together, as when B is packed into panels, the tile needs no copy. It applies to
// computes without reductions, and costs the copy.

#include <algorithm>

#include "lowering/cpu/schedules.h"
#include "lowering/kernels/nest.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

constexpr int64_t tile_side = 64;
/// More runs than this at a time are more than the hardware prefetches.
constexpr int64_t most_runs_read = 16;
constexpr int64_t longest_run = 64;
constexpr size_t most_held_tiles = 4;
constexpr size_t most_unrolled_square_nodes = 128;

std::optional<Dim> flat_stride(const Expr& read, const Dim& axis) {
  return read.index()[0].coefficient_of(axis.name());
}

/// Whether neighbours along the axis may lie more than `near` elements apart.
bool is_far(const Expr& read, const Dim& axis, int64_t near) {
  const std::optional<Dim> stride = flat_stride(read, axis);
  if (!stride) return true;
  const Interval bounds = Analyzer().bounds(*stride);
  return bounds.high.value_or(INT64_MAX) > near || bounds.low.value_or(INT64_MIN) < -near;
}

/// The loads, and the guards that choose among loads and literals, that `accepts` in every load.
/// Others under a guard or a lookup may not be evaluated ahead of it.
Exprs find_moves(const Exprs& values, const std::function<bool(const Expr&)>& accepts) {
  Exprs moves;
  replace(values, [&](const Expr& node) {
    if (node.kind() == Expr::Kind::Apply) return Expr();
    const Exprs reads = nodes_of_kind({node}, Expr::Kind::Load);
    if (!reads.empty() && std::ranges::all_of(reads, accepts) &&
        nodes_of_kind({node}, Expr::Kind::Lookup).empty()) {
      moves.push_back(node);
    }
    return node;
  });
  return moves;
}

/// Cuts two axes of a nest into tiles, which threads share.
class Tiles {
 public:
  Tiles(LoopBuilder& b, const Nest& nest) : b_(b), nest_(nest) {}

  /// `body` gets the number of positions along each of the two.
  void each(std::array<size_t, 2> axes, std::array<int64_t, 2> sides,
            const std::function<void(const Dim&, const Dim&)>& body) {
    axes_ = axes;
    Shape tasks(nest_.extents.begin(), nest_.extents.begin() + axes[1] + 1);
    for (const int i : {0, 1}) tasks[axes[i]] = ceil_div(tasks[axes[i]], sides[i]);
    b_.nest(Kind::Parallel, "tile", tasks, [&](const Index& task) {
      corner_ = task;
      std::array<Dim, 2> counts;
      for (const int i : {0, 1}) {
        const Dim& start = corner_[axes[i]] = task[axes[i]] * sides[i];
        counts[i] = b_.let("count", min(nest_.extents[axes[i]] - start, sides[i]));
      }
      body(counts[0], counts[1]);
    });
  }

  const Dim& second_start() const { return corner_[axes_[1]]; }
  Cond is_last_along_second() const {
    return ge(second_start() + tile_side, nest_.extents[axes_[1]]);
  }

  Substitution at(const Dim& first, const Dim& second) const {
    Index index = corner_;
    index[axes_[0]] = index[axes_[0]] + first;
    index[axes_[1]] = index[axes_[1]] + second;
    Substitution named;
    for (size_t axis = 0; axis < index.size(); ++axis) named[nest_.axes[axis].name()] = index[axis];
    return named;
  }

 private:
  LoopBuilder& b_;
  const Nest& nest_;
  std::array<size_t, 2> axes_{};
  Index corner_;
};

void store_at(LoopBuilder& b, const Nest& nest, const Exprs& values, const Substitution& at) {
  b.store_outputs(nest.place.index()[0].substitute(at), substitute(values, at));
}

/// For reads that are contiguous along `across`.
bool emit_through_tiles(LoopBuilder& b, const Nest& nest, size_t across, int64_t lanes) {
  const size_t last = nest.axes.size() - 1;
  const Exprs moves = find_moves(nest.values, [&](const Expr& read) {
    return is_far(read, nest.axes[last], lanes / 2) &&
           flat_stride(read, nest.axes[across]) == Dim(1);
  });
  if (moves.empty() || moves.size() > most_held_tiles ||
      nest.extents[across].constant().value_or(lanes) < lanes) {
    return false;
  }
  // Rows a power of two apart would compete for the same sets of the cache.
  const int64_t pitch = tile_side + lanes;
  std::vector<int64_t> held;
  for (const Expr& move : moves) held.push_back(b.local("held", move.dtype(), tile_side * pitch));
  Tiles tiles(b, nest);
  const auto through_copy = [&](const Dim& rows, const Dim& columns) {
    // No hardware prefetcher follows so many short runs. Each half fetches for the one after it.
    const auto prefetch_run = [&](const Expr& access, const auto& at_element) {
      const int64_t line = cache_line_bytes / size_of(access.dtype());
      for (int64_t element = 0; element < tile_side; element += line)
        b.append(
            loops::Prefetch{access.source(), access.index()[0].substitute(at_element(element))});
    };
    const Cond ends_row = tiles.is_last_along_second();
    const Dim next_i = b.let("next", select(ends_row, tile_side, 0));
    const Dim next_j = b.let_signed("next", select(ends_row, -tiles.second_start(), tile_side));
    b.loop(Kind::Serial, "j", columns, [&](const Dim& j) {
      prefetch_run(nest.place, [&](int64_t element) { return tiles.at(j, element); });
      b.loop(Kind::Vector, "i", rows, [&](const Dim& i) {
        for (size_t k = 0; k < moves.size(); ++k)
          b.store(held[k], j * pitch + i, b.lower(substitute(moves[k], tiles.at(i, j))));
      });
    });
    const auto store = [&](const Dim& i, const Dim& j) {
      const Exprs values = replace(nest.values, [&](const Expr& node) {
        const size_t k = std::ranges::find(moves, node) - moves.begin();
        return k < moves.size() ? b.read(held[k], j * pitch + i) : Expr();
      });
      store_at(b, nest, values, tiles.at(i, j));
    };
    const auto prefetch_next = [&](const Dim& j) {
      const Exprs reads = nodes_of_kind(moves, Expr::Kind::Load);
      if (reads.size() == 1)
        prefetch_run(reads[0], [&](int64_t i) { return tiles.at(next_i + i, next_j + j); });
    };
    // A whole square is transposed in registers, which takes a copy of the code for each row.
    const bool has_squares = post_order(nest.values).size() * lanes <= most_unrolled_square_nodes;
    const Dim across_squares = has_squares ? columns / lanes : 0;
    if (has_squares) {
      b.loop(Kind::Serial, "i", rows / lanes, [&](const Dim& i) {
        b.loop(Kind::Serial, "j", across_squares, [&](const Dim& j) {
          for (int64_t run = 0; run < lanes; run += tile_side / lanes)
            prefetch_next(i * lanes + j + run);
          for (int64_t row = 0; row < lanes; ++row) {
            b.vector_loop(lanes, lanes,
                          [&](const Dim& lane) { store(i * lanes + row, j * lanes + lane); });
          }
        });
      });
    }
    b.loop(Kind::Serial, "i", rows, [&](const Dim& i) {
      if (!has_squares) prefetch_next(i);
      const Dim done =
          b.let("done", select(lt(i, rows / lanes * lanes), across_squares * lanes, 0));
      b.loop(Kind::Vector, "j", columns - done, [&](const Dim& j) { store(i, done + j); });
    });
  };
  tiles.each({across, last}, {tile_side, tile_side}, [&](const Dim& rows, const Dim& columns) {
    // Where one axis turns out short, vectors run along the other, with a small stride.
    const auto along_columns = [&] {
      b.loop(Kind::Serial, "i", rows, [&](const Dim& i) {
        b.loop(Kind::Vector, "j", columns,
               [&](const Dim& j) { store_at(b, nest, nest.values, tiles.at(i, j)); });
      });
    };
    const auto along_rows = [&] {
      b.loop(Kind::Serial, "j", columns, [&](const Dim& j) {
        b.loop(Kind::Vector, "i", rows,
               [&](const Dim& i) { store_at(b, nest, nest.values, tiles.at(i, j)); });
      });
    };
    const auto is_short = [&](const Dim& extent) {
      // Only a lone symbol may be an image's colours. Anything else would add code for nothing.
      return extent.is_symbol() ? le(extent, lanes / 2) : Cond(false);
    };
    b.branch(is_short(nest.extents[across]), along_columns, [&] {
      b.branch(is_short(nest.extents[last]), along_rows, [&] { through_copy(rows, columns); });
    });
  });
  return true;
}

/// For reads whose runs along the last axis follow each other along `across`.
bool emit_runs(LoopBuilder& b, const Nest& nest, size_t across) {
  const size_t down = nest.axes.size() - 2;
  const Dim& run = nest.extents.back();
  const Exprs moves = find_moves(nest.values, [&](const Expr& read) {
    return flat_stride(read, nest.axes.back()) == Dim(1) &&
           flat_stride(read, nest.axes[across]) == run &&
           is_far(read, nest.axes[down], longest_run);
  });
  if (across == down || moves.empty() || run.constant().value_or(INT64_MAX) > longest_run)
    return false;
  Tiles tiles(b, nest);
  tiles.each({across, down}, {tile_side, most_runs_read}, [&](const Dim& rows, const Dim& columns) {
    b.nest(Kind::Serial, "i", {rows, columns}, [&](const Index& i) {
      b.loop(Kind::Vector, "lane", run, [&](const Dim& lane) {
        Substitution at = tiles.at(i[0], i[1]);
        at[nest.axes.back().name()] = lane;
        store_at(b, nest, nest.values, at);
      });
    });
  });
  return true;
}

}  // namespace

std::optional<loops::Kernel> schedule_transposed(const ops::Compute& compute,
                                                 const Sources& sources, const Placement& placement,
                                                 const Target& target) {
  if (!nodes_of_kind(compute.values, Expr::Kind::Reduce).empty()) return std::nullopt;
  const Nest nest = Nest::of(compute, sources, placement);
  const int64_t lanes = count_lanes(compute.values, target);
  if (nest.axes.size() < 2 || nest.extents.back().constant().value_or(lanes) <= lanes / 2)
    return std::nullopt;
  LoopBuilder b(sources, placement.whole, compute.values, lanes);
  for (size_t across = nest.axes.size() - 1; across-- > 0;) {
    if (emit_through_tiles(b, nest, across, lanes) || emit_runs(b, nest, across))
      return b.finish("transposed", 2 * count_cycles(compute));
  }
  return std::nullopt;
}

}  // namespace supple::cpu

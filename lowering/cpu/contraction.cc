// The CPU's schedule for GEMMs and convolutions: register tiles over packed panels of B.
//
//   y[i, j] = f(sum(k, a[i, k] * b[k, j]))   =>   parallel (block of rows, panel):
//                                                   for tile in block:
//                                                     for k: sums += broadcast(a) * vectors of b
//                                                   y = f(sums)
//
// Each height of tile has its own micro-kernel, so there is no scalar tail. If B fits in L2, the
// row blocks are outermost, and otherwise its panels. A long K goes in passes that fit the cache.
// It applies to contractions whose B can be read a panel at a time. It costs code for every height.

#include <algorithm>

#include "lowering/cpu/schedules.h"
#include "lowering/kernels/compose.h"
#include "lowering/kernels/loop_builder.h"
#include "transforms/analysis/contractions.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// Two multiply-adds start per cycle and each takes four, so this many must be independent.
constexpr int64_t busy_accumulators = 8;
constexpr int64_t cache_line_bytes = 64;
/// Where the columns stay in cache anyway, a block of rows is what stays in the first-level cache.
constexpr int64_t small_block_bytes = 16 << 10;
constexpr int64_t tiles_per_large_block = 16;
/// Fewer trips round the innermost loop also let the processor predict its end.
constexpr int64_t steps_per_trip = 4;
/// An epilogue of no more operations is worth repeating for each vector of a tile.
constexpr int64_t most_direct_operations = 8;
/// The cache also holds the next pass's columns, and the rows.
constexpr int64_t passes_per_cache = 8;

/// `total` things in `parts` runs, whose lengths differ by at most one.
struct EvenSplit {
  Dim parts;
  Dim length;
  Dim longer;

  EvenSplit(LoopBuilder& b, const Dim& total, int64_t most)
      : parts(b.let("parts", ceil_div(total, most))),
        length(b.let("length", total / parts)),
        longer(b.let("longer", total % parts)) {}

  Dim start(const Dim& part) const { return part * length + min(part, longer); }
  Dim size(const Dim& part) const { return length + select(lt(part, longer), 1, 0); }
};

/// The same, in runs of one length but for the last. That is nearly as even, and a split of an
/// EvenSplit in this way can still be proved to have no overlap.
struct StrideSplit {
  Dim total;
  Dim parts;
  Dim length;

  StrideSplit(LoopBuilder& b, const Dim& total, int64_t most)
      : total(total),
        parts(b.let("parts", ceil_div(total, most))),
        length(b.let("length", ceil_div(total, parts))) {}

  Dim start(const Dim& part) const { return part * length; }
  Dim size(const Dim& part) const { return min(length, total - start(part)); }
};

/// Threads share blocks of rows by one tile's width of columns. A block's sums gather in a small
/// local buffer, tile by tile, and then pass through the epilogue to the outputs. If the epilogue
/// is short, tall tiles apply it to their registers instead.
class ContractionSchedule {
 public:
  ContractionSchedule(const ops::Compute& compute, const Contraction& contraction,
                      const Sources& sources, const Placement& placement, const Target& target,
                      const SizeHints& hints, Choices& choices)
      : compute_(compute),
        output_offset_(placement.offset()),
        c_(contraction),
        sources_(sources),
        dtype_(c_.sums[0].dtype()),
        columns_(compute.shape[c_.column_axis]),
        tile_(choose_tile(target, dtype_, columns_)),
        b_(sources, placement.whole, compute.values, tile_.lanes),
        row_extents_(extents_of(c_.row_axes)),
        row_offset_(offset_of(load_in(c_.rows), sources)),
        row_valid_(c_.rows.kind() == Expr::Kind::Guard ? c_.rows.condition() : Cond(true)),
        depth_indices_(c_.sums[0].bound()),
        depth_extents_(c_.sums[0].extents()) {
    const double panel_bytes = hints.nominal(depth_extents_) * tile_.columns() * size_of(dtype_);
    const double all_bytes =
        panel_bytes * hints.nominal(ceil_div(columns_, tile_.columns())) * sums();
    // Columns that fit in cache are met again by each few rows. Others are met once, by many.
    columns_outermost_ =
        choices.pick("columns_first", all_bytes > target.l2_cache_bytes / 2.0, {0, 1}) != 0;
    const double tile_bytes = hints.nominal(depth_extents_) * tile_.rows * size_of(dtype_);
    const auto small_block =
        static_cast<int64_t>(std::clamp(small_block_bytes / tile_bytes, 2.0, 8.0));
    tiles_per_block_ = choices.pick(
        "block", columns_outermost_ ? tiles_per_large_block : small_block, {1, 2, 4, 8, 16, 32});
    prefetches_ = choices.pick("prefetch", columns_outermost_, {0, 1}) != 0;
    const double passes = panel_bytes *
                          choices.pick("passes_per_cache", passes_per_cache, {2, 32}) /
                          target.l2_cache_bytes;
    pass_length_ = depth_extents_[0];
    if (passes > 1 && static_shape(depth_extents_)) {
      pass_length_ =
          largest_divisor(*pass_length_.constant(), hints.nominal(pass_length_) / passes);
    }
    if (sums() == 1 && pass_length_ == depth_extents_[0] && has_short_epilogue()) {
      finishes_tiles_ = choices.pick("direct", 1, {0}) != 0;
    }
  }

  /// When there is just one row, if that is open and worth code of its own: a product with weights
  /// is then so short that dividing up the rows would take a part of its time.
  Cond has_one_row() const {
    const auto is_symbol = [](const Dim& extent) { return extent.is_symbol(); };
    if (!sources_[c_.columns[0].source()].constant || row_extents_.empty() ||
        row_extents_.size() > 2 || !std::ranges::all_of(row_extents_, is_symbol)) {
      return Cond(false);
    }
    Cond single;
    for (const Dim& extent : row_extents_) single = single && eq(extent, 1);
    return single;
  }

  loops::Kernel build_for_one_row() {
    std::ranges::fill(row_extents_, 1);
    return build();
  }

  loops::Kernel build() {
    const Dim rows = b_.let("rows", element_count(row_extents_));
    const EvenSplit tiles(b_, rows, tile_.rows);
    const StrideSplit blocks(b_, tiles.parts, tiles_per_block_);
    const Dim panels = ceil_div(columns_, tile_.columns());
    sums_buffer_ = b_.local("sums", dtype_, sums() * block_elements());

    Shape tasks = extents_of(c_.batch_axes);
    tasks.push_back(columns_outermost_ ? panels : blocks.parts);
    tasks.push_back(columns_outermost_ ? blocks.parts : panels);
    b_.nest(Kind::Parallel, "task", tasks, [&](const Index& task) {
      for (size_t i = 0; i < c_.batch_axes.size(); ++i) batch_[name(c_.batch_axes[i])] = task[i];
      panel_ = task[task.size() - (columns_outermost_ ? 2 : 1)];
      const Dim& block = task[task.size() - (columns_outermost_ ? 1 : 2)];
      const Dim first_tile = b_.let("first_tile", blocks.start(block));
      const Dim tile_count = b_.let("tiles", blocks.size(block));
      first_row_ = b_.let("first_row", tiles.start(first_tile));
      multiply_block(tiles, first_tile, tile_count, rows.constant());
      if (!finishes_tiles_)
        finish_rows(first_row_, b_.let("rows", tiles.start(first_tile + tile_count) - first_row_),
                    0);
    });

    // With few rows, the time goes to streaming the columns.
    const Dim all_rows = element_count(row_extents_);
    const Dim steps = element_count(extents_of(c_.batch_axes)) * panels * sums() *
                      (element_count(depth_extents_) + 16);
    return b_.finish(fmt::format("contraction {}x{}", tile_.rows, tile_.columns()),
                     steps * (all_rows + 3 * min(all_rows, 1)) * ((tile_.vectors + 1) / 2));
  }

 private:
  static std::string name(int64_t axis) { return axis_symbol(axis).name(); }
  int64_t sums() const { return static_cast<int64_t>(c_.sums.size()); }
  int64_t block_elements() const { return tiles_per_block_ * tile_.rows * tile_.columns(); }

  bool has_short_epilogue() const {
    const Exprs epilogue = replace(compute_.values, [&](const Expr& node) {
      return node.kind() == Expr::Kind::Reduce ? variable(dtype_, "sum") : Expr();
    });
    int64_t operations = 0;
    for (const Expr& node : post_order(epilogue)) {
      if (is_slow(node) || !node.bound().empty() || node.kind() == Expr::Kind::Guard) return false;
      operations += node.kind() == Expr::Kind::Apply || node.kind() == Expr::Kind::Load ? 1 : 0;
    }
    return operations <= most_direct_operations;
  }

  Shape extents_of(const std::vector<int64_t>& axes) const {
    Shape extents;
    for (const int64_t axis : axes) extents.push_back(compute_.shape[axis]);
    return extents;
  }

  /// The largest divisor of `number` up to `limit`, or `number` itself if that is far below it.
  static int64_t largest_divisor(int64_t number, double limit) {
    auto divisor = std::max<int64_t>(static_cast<int64_t>(limit), 1);
    while (number % divisor != 0) --divisor;
    return divisor * 8 < limit ? number : divisor;
  }

  Substitution at_row(const Index& row) const {
    Substitution at = batch_;
    for (size_t i = 0; i < row.size(); ++i) at[name(c_.row_axes[i])] = row[i];
    return at;
  }

  void multiply_block(const EvenSplit& tiles, const Dim& first_tile, const Dim& tile_count,
                      std::optional<int64_t> fixed_rows) {
    prefetch_stride_ = b_.let(
        "stride", min(ceil_div(tile_.columns(), tile_count), cache_line_bytes / size_of(dtype_)));
    b_.loop(Kind::Serial, "sum", sums(), [&](const Dim& sum) {
      const Dim passes = pass_length_ == depth_extents_[0] ? 1 : depth_extents_[0] / pass_length_;
      b_.loop(Kind::Serial, "pass", passes, [&](const Dim& pass) {
        b_.loop(Kind::Serial, "tile", tile_count, [&](const Dim& tile) {
          const Dim row = b_.let("row", tiles.start(first_tile + tile));
          const Dim height = b_.let("height", tiles.size(first_tile + tile));
          const Place place{sum, pass, tile, row,
                            sum * block_elements() + (row - first_row_) * tile_.columns()};
          // The split is even, so a fixed number of rows comes in at most two heights.
          const int64_t least = fixed_rows ? std::max<int64_t>(*tiles.length.constant(), 1) : 1;
          const int64_t most = !fixed_rows ? tile_.rows : least + (tiles.longer != 0 ? 1 : 0);
          pick_height(place, height, least, most);
          if (!finishes_tiles_) return;
          b_.branch(lt(height, tile_.rows - 1) || !is_full_panel(),
                    [&] { finish_rows(row, height, place.sums_offset); });
        });
      });
    });
  }

  /// Which tile is being computed.
  struct Place {
    Dim sum;
    Dim pass;
    Dim tile;
    Dim row;
    Dim sums_offset;
  };

  void pick_height(const Place& place, const Dim& height, int64_t least, int64_t most) {
    if (most == least) return multiply_tile(place, most);
    b_.branch(
        eq(height, most), [&] { multiply_tile(place, most); },
        [&] { pick_height(place, height, least, most - 1); });
  }

  /// The positions of `count` rows in turn. Only the first costs divisions.
  std::vector<Substitution> locate_rows(const Dim& first, int64_t count) {
    const Dim flat = symbol("flat");
    const Dim offset =
        b_.facts().simplify(row_offset_.substitute(at_row(unflatten(flat, row_extents_))));
    const bool divisions_cancel = row_valid_.constant() && offset.coefficient_of("flat");
    std::vector<Substitution> rows;
    Index at;
    for (int64_t r = 0; r < count; ++r) {
      if (divisions_cancel || r == 0) {
        at = unflatten(first + r, row_extents_);
        if (!divisions_cancel) at = map_dims(at, [&](const Dim& i) { return b_.let("at", i); });
      } else {
        Dim carry = 1;
        for (size_t axis = at.size(); axis-- > 0;) {
          const Dim next = b_.let("next", at[axis] + carry);
          // The first axis never wraps. Letting it keeps each index in range by construction.
          const Cond wraps = eq(next, row_extents_[axis]);
          at[axis] = b_.let("at", select(wraps, 0, next));
          carry = select(wraps, 1, 0);
        }
      }
      rows.push_back(at_row(at));
    }
    return rows;
  }

  /// A row's offset and its guard, in terms of the depth indices.
  struct Row {
    Dim offset;
    Cond valid;
  };

  Row row_at(const Substitution& at) {
    Substitution depth_zero;
    for (const Dim& index : depth_indices_) depth_zero[index.name()] = 0;
    const Dim offset = b_.facts().simplify(row_offset_.substitute(at));
    const Dim start = offset.substitute(depth_zero);
    return {b_.let_signed("start", start) + (offset - start), row_valid_.substitute(at)};
  }

  /// Since the split is even, all tiles are tall unless there are few rows.
  bool is_tall(int64_t height) const { return height + 1 >= tile_.rows; }
  Cond is_full_panel() const {
    return columns_ % tile_.columns() == 0 ? Cond() : le((panel_ + 1) * tile_.columns(), columns_);
  }

  void multiply_tile(const Place& place, int64_t height) {
    // A low tile splits its sums along the depth, to have enough of them under way.
    const int64_t size = height * tile_.vectors;
    const int64_t splits = size >= busy_accumulators || has_short_loop() ? 1 : size > 2 ? 2 : 4;
    const int64_t accumulators = b_.local("tile", dtype_, splits * height * tile_.columns());
    auto each_element = [&](int64_t count, const std::function<void(const Dim&)>& body) {
      b_.loop(Kind::Unrolled, "v", count, [&](const Dim& v) {
        b_.loop(Kind::Vector, "lane", tile_.lanes,
                [&](const Dim& l) { body(v * tile_.lanes + l); });
      });
    };
    each_element(splits * size,
                 [&](const Dim& i) { b_.store(accumulators, i, literal(dtype_, 0)); });
    b_.branch(gt(place.pass, 0), [&] {
      each_element(size, [&](const Dim& i) {
        b_.store(accumulators, i, b_.read(sums_buffer_, place.sums_offset + i));
      });
    });

    std::vector<Row> rows;
    for (const Substitution& at : locate_rows(place.row, height)) rows.push_back(row_at(at));
    accumulate(place, rows, accumulators, splits);

    auto total = [&](const Dim& i) {
      Expr sum = b_.read(accumulators, i);
      for (int64_t s = 1; s < splits; ++s)
        sum = sum + b_.read(accumulators, i + s * size * tile_.lanes);
      return sum;
    };
    auto directly = [&] {
      b_.loop(Kind::Unrolled, "r", height, [&](const Dim& r) {
        each_element(tile_.vectors, [&](const Dim& column) {
          finish(place.row + r, column,
                 [&](int64_t /*sum*/) { return total(r * tile_.columns() + column); });
        });
      });
    };
    b_.branch(Cond(finishes_tiles_ && is_tall(height)) && is_full_panel(), directly, [&] {
      each_element(size,
                   [&](const Dim& i) { b_.store(sums_buffer_, place.sums_offset + i, total(i)); });
    });
  }

  bool has_short_loop() const {
    return inner_extent().constant().value_or(short_loop) < short_loop;
  }

  Dim inner_extent() const {
    return depth_extents_.size() == 1 ? pass_length_ : depth_extents_.back();
  }

  void accumulate(const Place& place, const std::vector<Row>& rows, int64_t accumulators,
                  int64_t splits) {
    Shape outer = depth_extents_;
    outer[0] = pass_length_;
    outer.pop_back();
    b_.nest(Kind::Serial, "k", outer, [&](const Index& outer_at) {
      auto depth_at = [&](const Dim& inner) {
        Substitution at;
        for (size_t i = 0; i < depth_indices_.size(); ++i) {
          at[depth_indices_[i].name()] = (i < outer_at.size() ? outer_at[i] : inner) +
                                         (i == 0 ? place.pass * pass_length_ : 0);
        }
        return at;
      };
      const int64_t source = load_in(c_.rows).source();
      auto window = [&](const Row& row, const Dim& inner, int64_t size) {
        const Substitution at = depth_at(inner);
        return b_.window(source, row.offset.substitute(at), size, row.valid.substitute(at));
      };
      std::vector<int64_t> runs;
      if (has_long_runs(c_, sources_) && !row_valid_.constant()) {
        for (const Row& row : rows) runs.push_back(window(row, 0, *inner_extent().constant()));
      }

      auto step = [&](const Dim& inner, int64_t split) {
        const Dim columns = column_offset(place.sum, depth_at(inner));
        for (size_t r = 0; r < rows.size(); ++r) {
          const Expr factor = !runs.empty() ? b_.read(runs[r], inner)
                              : rows[r].valid == Cond(true)
                                  ? b_.read(source, rows[r].offset.substitute(depth_at(inner)))
                                  : b_.read(window(rows[r], inner, 1), 0);
          multiply_add(accumulators, (split * rows.size() + r) * tile_.columns(), factor, columns);
        }
      };
      const bool is_plain = !runs.empty() || rows[0].valid == Cond(true);
      const int64_t steps = has_short_loop()
                                ? *inner_extent().constant()
                                : std::max(splits, !is_plain              ? 1
                                                   : is_tall(rows.size()) ? steps_per_trip
                                                                          : 2);
      if (steps == 0) return;
      b_.loop(Kind::Serial, "k", inner_extent() / steps, [&](const Dim& k) {
        if (prefetches_ && rows.size() > 2) {
          b_.loop(Kind::Unrolled, "k", ceil_div(steps, 2),
                  [&](const Dim& i) { prefetch_next_pass(place, depth_at(k * steps + i * 2)); });
        }
        b_.loop(Kind::Unrolled, "k", steps / splits, [&](const Dim& i) {
          for (int64_t split = 0; split < splits; ++split)
            step(k * steps + i * splits + split, split);
        });
      });
      if (inner_extent() % steps == 0) return;
      b_.loop(Kind::Serial, "k", inner_extent() % steps,
              [&](const Dim& k) { step(inner_extent() / steps * steps + k, 0); });
    });
  }

  void multiply_add(int64_t accumulators, int64_t offset, const Expr& factor, const Dim& columns) {
    b_.loop(Kind::Unrolled, "v", tile_.vectors, [&](const Dim& v) {
      b_.loop(Kind::Vector, "lane", tile_.lanes, [&](const Dim& lane) {
        const Dim column = v * tile_.lanes + lane;
        const Expr product = factor * b_.read(c_.columns[0].source(), columns + column);
        b_.store(accumulators, offset + column, b_.read(accumulators, offset + column) + product);
      });
    });
  }

  /// Where the tile's first column lies at one depth.
  Dim column_offset(const Dim& sum, Substitution at) const {
    at.insert(batch_.begin(), batch_.end());
    at[name(c_.column_axis)] = panel_ * tile_.columns();
    auto offset = [&](int64_t i) { return offset_of(c_.columns[i], sources_).substitute(at); };
    return offset(0) + (sums() > 1 ? sum * (offset(1) - offset(0)) : 0);
  }

  /// The columns of the next pass follow these in memory. Each tile fetches a share
  /// of them, so that they arrive while there is arithmetic to hide behind.
  void prefetch_next_pass(const Place& place, const Substitution& depth) {
    if (!static_shape(depth_extents_)) return;
    Index at;
    for (const Dim& index : depth_indices_) at.push_back(depth.at(index.name()));
    Shape extents = depth_extents_;
    extents[0] = pass_length_;
    at[0] = at[0] - place.pass * pass_length_;
    const Dim step = flat_offset(at, extents);
    const Dim steps = element_count(extents);
    const Dim next_pass = column_offset(place.sum, depth) + (steps - step) * tile_.columns();
    b_.append(loops::Prefetch{c_.columns[0].source(),
                              next_pass + (place.tile * steps + step) * prefetch_stride_});
  }

  /// The first row's sums lie at `offset` in the local buffer.
  void finish_rows(const Dim& first, const Dim& rows, const Dim& offset) {
    const Dim width = columns_ % tile_.columns() == 0
                          ? tile_.columns()
                          : min(tile_.columns(), columns_ - panel_ * tile_.columns());
    b_.loop(Kind::Serial, "r", rows, [&](const Dim& r) {
      b_.vector_loop(width,
                     std::min(tile_.columns(), widen_for_latency(tile_.lanes, compute_.values)),
                     [&](const Dim& column) {
                       finish(first + r, column, [&](int64_t sum) {
                         return b_.read(sums_buffer_, offset + sum * block_elements() +
                                                          r * tile_.columns() + column);
                       });
                     });
    });
  }

  /// Applies the epilogue at one column of the panel.
  void finish(const Dim& row, const Dim& column, const std::function<Expr(int64_t)>& read_sum) {
    Substitution at = at_row(unflatten(row, row_extents_));
    at[name(c_.column_axis)] = panel_ * tile_.columns() + column;
    for (const Dim& axis : axis_symbols(compute_.shape.size())) at.emplace(axis.name(), 0);
    const Exprs epilogue = replace(compute_.values, [&](const Expr& node) {
      if (node.kind() == Expr::Kind::Load) return flatten_loads({node}, sources_)[0];
      const int64_t sum = std::ranges::find(c_.sums, node) - c_.sums.begin();
      return sum < sums() ? read_sum(sum) : Expr();
    });
    b_.store_outputs(output_offset_.substitute(at), substitute(epilogue, at));
  }

  const ops::Compute& compute_;
  Dim output_offset_;
  const Contraction& c_;
  const Sources& sources_;
  DType dtype_;
  Dim columns_;
  Tile tile_;
  LoopBuilder b_;
  Shape row_extents_;
  Dim row_offset_;
  Cond row_valid_;
  Index depth_indices_;
  Shape depth_extents_;

  bool columns_outermost_;
  bool prefetches_;
  /// Whether each tile has its own epilogue.
  bool finishes_tiles_ = false;
  int64_t tiles_per_block_;
  /// How much of the first depth axis a block takes at a time, so that those columns stay in cache.
  Dim pass_length_;

  int64_t sums_buffer_ = 0;
  Substitution batch_;
  Dim panel_;
  Dim first_row_;
  Dim prefetch_stride_;
};

}  // namespace

loops::Kernel schedule_contraction(const ops::Compute& compute, const Contraction& contraction,
                                   const Sources& sources, const Placement& placement,
                                   const Target& target, const SizeHints& hints, Choices& choices) {
  ContractionSchedule any(compute, contraction, sources, placement, target, hints, choices);
  const Cond single = any.has_one_row();
  if (single == Cond(false)) return any.build();
  ContractionSchedule one(compute, contraction, sources, placement, target, hints, choices);
  return either(single, one.build_for_one_row(), any.build());
}

}  // namespace supple::cpu

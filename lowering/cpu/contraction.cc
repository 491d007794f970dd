// The CPU's schedule for GEMMs and convolutions: register tiles over packed panels of B.
//
//   y[i, j] = f(sum(k, a[i, k] * b[k, j]))   =>   parallel (block of rows, panel):
//                                                   for tile in block:
//                                                     for k: sums += broadcast(a) * vectors of b
//                                                   y = f(sums)
//
// Each height of tile has its own micro-kernel, so there is no scalar tail. If B fits in L2, the
// row blocks are outermost, and otherwise its panels. A long K goes in passes that fit the cache.
// Narrow weights are decoded once for each block of rows, or in registers if there are few rows.
// It applies to contractions whose B can be read a panel at a time. It costs code for every height.

#include <algorithm>
#include <numeric>

#include "lowering/cpu/panel.h"
#include "lowering/cpu/schedules.h"
#include "lowering/cpu/splits.h"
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
/// So few rows wait for memory anyway, and decode their weights in registers.
constexpr int64_t most_decoding_rows = 2;
/// An inner sum of no more steps is unrolled whole.
constexpr int64_t most_unrolled_block = 8;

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
        dtype_(c_.dtype()),
        columns_(compute.shape[c_.column_axis]),
        tile_(choose_tile(target, dtype_, columns_)),
        b_(sources, placement.whole, compute.values, tile_.lanes),
        row_extents_(extents_of(c_.row_axes)),
        row_offset_(offset_of(load_in(c_.rows), sources)),
        row_valid_(c_.rows.kind() == Expr::Kind::Guard ? c_.rows.condition() : Cond(true)),
        depth_indices_(c_.depth),
        depth_extents_(c_.depth_extents),
        decodes_(c_.product.columns != c_.columns[0] && static_shape(depth_extents_)) {
    const double panel_bytes = hints.nominal(depth_extents_) * tile_.columns() * size_of(dtype_);
    const double all_bytes =
        panel_bytes * hints.nominal(ceil_div(columns_, tile_.columns())) * sums();
    // Columns that fit in cache are met again by each few rows. Others are met once, by many.
    columns_outermost_ =
        choices.pick("columns_first", all_bytes > target.l2_cache_bytes / 2.0, {0, 1}) != 0;
    const double tile_bytes = hints.nominal(depth_extents_) * tile_.rows * size_of(dtype_);
    const auto small_block =
        static_cast<int64_t>(std::clamp(small_block_bytes / tile_bytes, 2.0, 8.0));
    tiles_per_block_ =
        choices.pick("block", columns_outermost_ || decodes_ ? tiles_per_large_block : small_block,
                     {1, 2, 4, 8, 16, 32});
    prefetches_ = choices.pick("prefetch", columns_outermost_, {0, 1}) != 0;
    const double passes = panel_bytes *
                          choices.pick("passes_per_cache", passes_per_cache, {2, 32}) /
                          target.l2_cache_bytes;
    pass_length_ = depth_extents_[0];
    if (passes > 1 && static_shape(depth_extents_)) {
      pass_length_ =
          largest_divisor(*pass_length_.constant(), hints.nominal(pass_length_) / passes);
    }
    if (sums() == 1 && pass_length_ == depth_extents_[0] && !c_.is_in_blocks() &&
        has_short_epilogue()) {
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
    const int64_t fixed_rows = rows.constant().value_or(INT64_MAX);
    if (decodes_ && fixed_rows > tile_.rows) {
      decoded_ = b_.local("decoded", c_.product.columns.dtype(),
                          *element_count(pass_extents()).constant() * tile_.columns());
    }

    Shape tasks = extents_of(c_.batch_axes);
    tasks.push_back(columns_outermost_ ? panels : blocks.parts);
    tasks.push_back(columns_outermost_ ? blocks.parts : panels);
    b_.nest(Kind::Parallel, "task", tasks, [&](const Index& task) {
      for (size_t i = 0; i < c_.batch_axes.size(); ++i) batch_[name(c_.batch_axes[i])] = task[i];
      panel_ = task[task.size() - (columns_outermost_ ? 2 : 1)];
      Substitution start = batch_;
      start[name(c_.column_axis)] = panel_ * tile_.columns();
      reader_.emplace(c_, sources_, start);
      const Dim& block = task[task.size() - (columns_outermost_ ? 1 : 2)];
      const Dim first_tile = b_.let("first_tile", blocks.start(block));
      const Dim tile_count = b_.let("tiles", blocks.size(block));
      first_row_ = b_.let("first_row", tiles.start(first_tile));
      multiply_block(tiles, first_tile, tile_count, rows);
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
                      const Dim& rows) {
    const bool fixed_rows = rows.constant().has_value();
    prefetch_stride_ = b_.let("stride", min(ceil_div(tile_.columns(), tile_count),
                                            cache_line_bytes / size_of(c_.columns[0].dtype())));
    b_.loop(Kind::Serial, "sum", sums(), [&](const Dim& sum) {
      const Dim passes = pass_length_ == depth_extents_[0] ? 1 : depth_extents_[0] / pass_length_;
      b_.loop(Kind::Serial, "pass", passes, [&](const Dim& pass) {
        if (decoded_) b_.branch(gt(rows, most_decoding_rows), [&] { decode_pass(sum, pass); });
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

  Shape pass_extents() const {
    Shape extents = depth_extents_;
    extents[0] = pass_length_;
    return extents;
  }

  /// The depth indices at a position within a pass.
  Substitution depth_at(const Dim& pass, const Index& position) const {
    Substitution at;
    for (size_t i = 0; i < position.size(); ++i)
      at[depth_indices_[i].name()] = position[i] + (i == 0 ? pass * pass_length_ : 0);
    return at;
  }

  void each_element(int64_t vectors, const std::function<void(const Dim&)>& body) {
    b_.loop(Kind::Unrolled, "v", vectors, [&](const Dim& v) {
      b_.loop(Kind::Vector, "lane", tile_.lanes, [&](const Dim& l) { body(v * tile_.lanes + l); });
    });
  }

  /// An expression of `Panel::read` at one column. Indices that unpack bits fold with the loops'.
  Expr at_column(const Expr& value, const Dim& column) const {
    const Expr placed = substitute(value, {{Panel::column_symbol().name(), column}});
    return decodes_ ? simplify({placed}, b_.facts())[0] : placed;
  }

  void decode_pass(const Dim& sum, const Dim& pass) {
    Shape loops = pass_extents();
    const int64_t steps = std::gcd(*loops.back().constant(), steps_per_trip);
    loops.back() = loops.back() / steps;
    b_.nest(Kind::Serial, "k", loops, [&](Index position) {
      const Dim first = position.back() * steps;
      b_.loop(Kind::Unrolled, "k", steps, [&](const Dim& step) {
        position.back() = first + step;
        const Expr value = reader_->read(c_.product.columns, sum, depth_at(pass, position));
        each_element(tile_.vectors, [&](const Dim& column) {
          b_.store(*decoded_, flat_offset(position, pass_extents()) * tile_.columns() + column,
                   at_column(value, column));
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
    Substitution at;
  };

  std::vector<Row> rows_of(const Place& place, int64_t height) {
    std::vector<Row> rows;
    for (const Substitution& at : locate_rows(place.row, height)) rows.push_back(row_at(at));
    return rows;
  }

  Row row_at(const Substitution& at) {
    Substitution depth_zero;
    for (const Dim& index : depth_indices_) depth_zero[index.name()] = 0;
    const Dim offset = b_.facts().simplify(row_offset_.substitute(at));
    const Dim start = offset.substitute(depth_zero);
    return {b_.let_signed("start", start) + (offset - start), row_valid_.substitute(at), at};
  }

  /// Since the split is even, all tiles are tall unless there are few rows.
  bool is_tall(int64_t height) const { return height + 1 >= tile_.rows; }
  Cond is_full_panel() const {
    return columns_ % tile_.columns() == 0 ? Cond() : le((panel_ + 1) * tile_.columns(), columns_);
  }

  void multiply_tile(const Place& place, int64_t height) {
    // A low tile splits its sums along the depth, to have enough of them under way.
    const int64_t size = height * tile_.vectors;
    const bool is_busy = size >= busy_accumulators || has_short_loop() || c_.is_in_blocks();
    const int64_t splits = is_busy ? 1 : size > 2 ? 2 : 4;
    const int64_t accumulators =
        b_.local("tile", c_.product.inner.dtype(), splits * height * tile_.columns());
    if (c_.is_in_blocks()) return multiply_blocks(place, height, accumulators);
    each_element(splits * size,
                 [&](const Dim& i) { b_.store(accumulators, i, literal(dtype_, 0)); });
    b_.branch(gt(place.pass, 0), [&] {
      each_element(size, [&](const Dim& i) {
        b_.store(accumulators, i, b_.read(sums_buffer_, place.sums_offset + i));
      });
    });

    const std::vector<Row> rows = rows_of(place, height);
    each_run([&](const Index& run) { accumulate(place, rows, run, accumulators, splits); });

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

  /// The registers hold the inner sums, so the outer ones stay in the local buffer.
  void multiply_blocks(const Place& place, int64_t height, int64_t accumulators) {
    const Expr& inner = c_.product.inner;
    const int64_t size = height * tile_.vectors;
    b_.branch(eq(place.pass, 0), [&] {
      each_element(size, [&](const Dim& i) {
        b_.store(sums_buffer_, place.sums_offset + i, literal(dtype_, 0));
      });
    });
    const Expr block_sum = variable(inner.dtype(), "block");
    const Expr term = replaced(c_.sums[0].values()[0], inner, block_sum);
    const std::vector<Row> rows = rows_of(place, height);
    each_run([&](const Index& run) {
      each_element(size,
                   [&](const Dim& i) { b_.store(accumulators, i, literal(inner.dtype(), 0)); });
      accumulate(place, rows, run, accumulators, 1);
      for (int64_t r = 0; r < height; ++r) {
        Substitution at = depth_at(place.pass, run);
        at.insert(rows[r].at.begin(), rows[r].at.end());
        const Expr in_row = reader_->read(term, place.sum, at);
        each_element(tile_.vectors, [&](const Dim& column) {
          const Dim i = r * tile_.columns() + column;
          const Expr value = replaced(simplify({at_column(in_row, column)}, b_.facts())[0],
                                      block_sum, b_.read(accumulators, i));
          b_.store(sums_buffer_, place.sums_offset + i,
                   b_.read(sums_buffer_, place.sums_offset + i) + value);
        });
      }
    });
  }

  static Expr replaced(const Expr& whole, const Expr& part, const Expr& value) {
    return replace({whole}, [&](const Expr& node) { return node == part ? value : Expr(); })[0];
  }

  bool has_short_loop() const {
    return inner_extent().constant().value_or(short_loop) < short_loop;
  }

  Dim inner_extent() const {
    return depth_extents_.size() == 1 ? pass_length_ : depth_extents_.back();
  }

  /// Loops over all of a pass's depth indices but the last.
  void each_run(const std::function<void(const Index&)>& body) {
    Shape outer = pass_extents();
    outer.pop_back();
    b_.nest(Kind::Serial, "k", outer, body);
  }

  /// The innermost loop, along the last depth index.
  void accumulate(const Place& place, const std::vector<Row>& rows, const Index& run,
                  int64_t accumulators, int64_t splits) {
    auto position = [&](const Dim& inner) {
      Index at = run;
      at.push_back(inner);
      return at;
    };
    auto depth = [&](const Dim& inner) { return depth_at(place.pass, position(inner)); };
    const int64_t source = load_in(c_.rows).source();
    auto window = [&](const Row& row, const Dim& inner, int64_t size) {
      const Substitution at = depth(inner);
      return b_.window(source, row.offset.substitute(at), size, row.valid.substitute(at));
    };
    std::vector<int64_t> runs;
    if (has_long_runs(c_, sources_) && !row_valid_.constant()) {
      for (const Row& row : rows) runs.push_back(window(row, 0, *inner_extent().constant()));
    }

    auto step = [&](const Dim& inner, int64_t split) {
      const Expr columns =
          decoded_ && rows.size() > most_decoding_rows
              ? b_.read(*decoded_, flat_offset(position(inner), pass_extents()) * tile_.columns() +
                                       Panel::column_symbol())
              : reader_->read(c_.product.columns, place.sum, depth(inner));
      for (size_t r = 0; r < rows.size(); ++r) {
        const Expr factor = !runs.empty() ? b_.read(runs[r], inner)
                            : rows[r].valid == Cond(true)
                                ? b_.read(source, rows[r].offset.substitute(depth(inner)))
                                : b_.read(window(rows[r], inner, 1), 0);
        multiply_add(accumulators, (split * rows.size() + r) * tile_.columns(), factor, columns);
      }
    };
    const int64_t steps = count_unrolled_steps(std::ssize(rows), splits,
                                               !runs.empty() || rows[0].valid == Cond(true));
    if (steps == 0) return;
    b_.loop(Kind::Serial, "k", inner_extent() / steps, [&](const Dim& k) {
      if (prefetches_ && rows.size() > 2) {
        b_.loop(Kind::Unrolled, "k", ceil_div(steps, 2),
                [&](const Dim& i) { prefetch_next_pass(place, position(k * steps + i * 2)); });
      }
      b_.loop(Kind::Unrolled, "k", steps / splits, [&](const Dim& i) {
        for (int64_t split = 0; split < splits; ++split)
          step(k * steps + i * splits + split, split);
      });
    });
    if (inner_extent() % steps == 0) return;
    b_.loop(Kind::Serial, "k", inner_extent() % steps,
            [&](const Dim& k) { step(inner_extent() / steps * steps + k, 0); });
  }

  int64_t count_unrolled_steps(int64_t height, int64_t splits, bool is_unguarded) const {
    const int64_t extent = inner_extent().constant().value_or(INT64_MAX);
    if (has_short_loop() || (c_.is_in_blocks() && extent <= most_unrolled_block)) return extent;
    if (!is_unguarded) return splits;
    // Weights of 2 bits unpack with constant shifts only in whole trips of four.
    const bool decodes = decodes_ && height <= most_decoding_rows;
    return std::max(splits, is_tall(height) || decodes ? steps_per_trip : 2);
  }

  void multiply_add(int64_t accumulators, const Dim& offset, const Expr& factor,
                    const Expr& columns) {
    const Expr& inner = c_.product.inner;
    each_element(tile_.vectors, [&](const Dim& column) {
      const Expr product = replace({inner.values()[0]}, [&](const Expr& node) {
        return node == c_.rows              ? factor
               : node == c_.product.columns ? at_column(columns, column)
                                            : Expr();
      })[0];
      b_.store(accumulators, offset + column,
               call(*inner.simple_combiner(), {b_.read(accumulators, offset + column), product}));
    });
  }

  /// The weights of the next pass follow these in memory. Each tile fetches a share of them, so
  /// that they arrive while there is arithmetic to hide behind.
  void prefetch_next_pass(const Place& place, const Index& position) {
    if (!static_shape(depth_extents_)) return;
    const Shape extents = pass_extents();
    const Dim steps = element_count(extents);
    Index first(extents.size());
    const Dim start = reader_->weights_offset(place.sum, depth_at(place.pass, first));
    // Weights of under 8 bits have several steps in each element.
    constexpr int64_t probe = 4;
    first.back() = probe;
    const Dim apart = reader_->weights_offset(0, depth_at(0, first)) -
                      reader_->weights_offset(0, depth_at(0, Index(extents.size())));
    const int64_t shared = apart == tile_.columns() ? 4 : apart == 2 * tile_.columns() ? 2 : 1;
    const Dim ahead = (place.tile * steps + flat_offset(position, extents)) / shared;
    b_.append(loops::Prefetch{
        c_.columns[0].source(),
        b_.facts().simplify(start + steps * tile_.columns() / shared + ahead * prefetch_stride_)});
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
  /// Whether the weights are not used as they are loaded.
  bool decodes_;

  bool columns_outermost_;
  bool prefetches_;
  /// Whether each tile has its own epilogue.
  bool finishes_tiles_ = false;
  int64_t tiles_per_block_;
  /// How much of the first depth axis a block takes at a time, so that those columns stay in cache.
  Dim pass_length_;

  int64_t sums_buffer_ = 0;
  /// One pass of one panel, decoded for all the tiles of a block.
  std::optional<int64_t> decoded_;
  std::optional<Panel> reader_;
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

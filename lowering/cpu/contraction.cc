#include <algorithm>
#include <numeric>

#include "lowering/cpu/schedules.h"
#include "lowering/loop_builder.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// Each row needs a general register for its address.
constexpr int64_t most_tile_rows = 8;
/// Two multiply-adds start per cycle and each takes four, so this many must be independent.
constexpr int64_t busy_accumulators = 8;
/// An innermost loop shorter than this is unrolled, and doesn't repay a window per row.
constexpr int64_t short_loop = 8;
constexpr int64_t cache_line_bytes = 64;
/// A block of rows is small where the columns stay in cache anyway, for an even share of the work.
constexpr int64_t tiles_per_small_block = 2;
constexpr int64_t tiles_per_large_block = 16;
/// The cache also holds the next pass's columns, and the rows.
constexpr double share_of_cache_per_pass = 1.0 / 8;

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

/// Threads share blocks of rows by one tile's width of columns. A block's sums gather in a small
/// local buffer, tile by tile, and then pass through the epilogue to the outputs.
class ContractionSchedule {
 public:
  ContractionSchedule(const ops::Compute& compute, const Contraction& contraction,
                      const Sources& sources, const Placement& placement, const Target& target)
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
    const double panel_bytes = estimate(depth_extents_) * tile_.columns() * size_of(dtype_);
    const double all_bytes = panel_bytes * estimate(ceil_div(columns_, tile_.columns())) * sums();
    // Columns that fit in cache are met again by each few rows. Others are met once, by many.
    columns_outermost_ = all_bytes > target.l2_cache_bytes / 2.0;
    tiles_per_block_ = columns_outermost_ ? tiles_per_large_block : tiles_per_small_block;
    const double passes = panel_bytes / (target.l2_cache_bytes * share_of_cache_per_pass);
    pass_length_ = depth_extents_[0];
    if (passes > 1 && static_shape(depth_extents_)) {
      pass_length_ = largest_divisor(*pass_length_.constant(), estimate(pass_length_) / passes);
    }
  }

  loops::Kernel build() {
    const Dim rows = b_.let("rows", element_count(row_extents_));
    const EvenSplit tiles(b_, rows, tile_.rows);
    const EvenSplit blocks(b_, tiles.parts, tiles_per_block_);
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
      finish_block(b_.let("rows", tiles.start(first_tile + tile_count) - first_row_));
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

  void multiply_tile(const Place& place, int64_t height) {
    std::vector<Row> rows;
    Substitution depth_zero;
    for (const Dim& index : depth_indices_) depth_zero[index.name()] = 0;
    for (const Substitution& at : locate_rows(place.row, height)) {
      const Dim offset = b_.facts().simplify(row_offset_.substitute(at));
      const Dim start = offset.substitute(depth_zero);
      rows.push_back({b_.let_signed("start", start) + (offset - start), row_valid_.substitute(at)});
    }

    // A low tile splits its sums along the depth, to have enough of them under way.
    const int64_t size = height * tile_.vectors;
    const int64_t inner = inner_extent().constant().value_or(1);
    const int64_t splits = size >= busy_accumulators ? 1 : std::gcd(inner, size > 2 ? 2 : 4);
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

    Cond inside(!has_long_runs() && height + 1 >= tile_.rows);
    std::vector<Row> unguarded = rows;
    for (Row& row : unguarded) {
      if (row.valid.constant()) continue;
      inside = inside &&
               holds_throughout(row.valid, depth_indices_, depth_extents_).value_or(Cond(false));
      row.valid = Cond(true);
    }
    b_.branch(
        inside, [&] { accumulate(place, unguarded, accumulators, splits); },
        [&] { accumulate(place, rows, accumulators, splits); });

    each_element(size, [&](const Dim& i) {
      Expr total = b_.read(accumulators, i);
      for (int64_t s = 1; s < splits; ++s) {
        total = total + b_.read(accumulators, i + s * size * tile_.lanes);
      }
      b_.store(sums_buffer_, place.sums_offset + i, total);
    });
  }

  Dim inner_extent() const {
    return depth_extents_.size() == 1 ? pass_length_ : depth_extents_.back();
  }

  /// Whether the innermost loop reads a long run of each row that is all padding or has none.
  bool has_long_runs() const {
    const std::string& inner = depth_indices_.back().name();
    return inner_extent().constant().value_or(0) >= short_loop && !row_valid_.uses(inner) &&
           row_offset_.coefficient_of(inner) == Dim(1);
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
      if (has_long_runs() && !row_valid_.constant()) {
        for (const Row& row : rows) runs.push_back(window(row, 0, *inner_extent().constant()));
      }

      const bool unrolled = inner_extent().constant().value_or(short_loop) < short_loop;
      b_.loop(unrolled ? Kind::Unrolled : Kind::Serial, "k", inner_extent() / splits,
              [&](const Dim& k) {
                for (int64_t split = 0; split < splits; ++split) {
                  const Dim inner = k * splits + split;
                  const Dim columns = column_offset(place.sum, depth_at(inner));
                  if (columns_outermost_ && rows.size() > 2) {
                    prefetch_next_pass(place, columns, depth_at(inner));
                  }
                  for (size_t r = 0; r < rows.size(); ++r) {
                    const Expr factor =
                        !runs.empty() ? b_.read(runs[r], inner)
                        : rows[r].valid == Cond(true)
                            ? b_.read(source, rows[r].offset.substitute(depth_at(inner)))
                            : b_.read(window(rows[r], inner, 1), 0);
                    multiply_add(accumulators, (split * rows.size() + r) * tile_.columns(), factor,
                                 columns);
                  }
                }
              });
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

  /// The columns of the next pass follow these in memory. Each of the first tiles fetches a share
  /// of them, so that they arrive while there is arithmetic to hide behind.
  void prefetch_next_pass(const Place& place, const Dim& columns, const Substitution& depth) {
    if (!static_shape(depth_extents_)) return;
    Index at;
    for (const Dim& index : depth_indices_) at.push_back(depth.at(index.name()));
    Shape extents = depth_extents_;
    extents[0] = pass_length_;
    at[0] = at[0] - place.pass * pass_length_;
    const Dim step = flat_offset(at, extents);
    const Dim steps = element_count(extents);
    const int64_t line = cache_line_bytes / size_of(dtype_);
    const int64_t lines = std::max<int64_t>(tile_.columns() / line, 1);
    const Dim next_pass = columns + (steps - step) * tile_.columns();
    b_.append(loops::Prefetch{c_.columns[0].source(),
                              next_pass + (place.tile % lines * steps + step) * line});
  }

  void finish_block(const Dim& rows) {
    const Dim first_column = panel_ * tile_.columns();
    const Dim width = columns_ % tile_.columns() == 0
                          ? tile_.columns()
                          : min(tile_.columns(), columns_ - first_column);
    b_.loop(Kind::Serial, "r", rows, [&](const Dim& r) {
      b_.loop(Kind::Vector, "column", width, [&](const Dim& column) {
        Substitution at = at_row(unflatten(first_row_ + r, row_extents_));
        at[name(c_.column_axis)] = first_column + column;
        for (const Dim& axis : axis_symbols(compute_.shape.size())) at.emplace(axis.name(), 0);

        const Exprs epilogue = replace(compute_.values, [&](const Expr& node) {
          if (node.kind() == Expr::Kind::Load) return flatten_loads({node}, sources_)[0];
          const int64_t sum = std::ranges::find(c_.sums, node) - c_.sums.begin();
          if (sum == sums()) return Expr();
          return b_.read(sums_buffer_, sum * block_elements() + r * tile_.columns() + column);
        });
        b_.store_outputs(output_offset_.substitute(at), substitute(epilogue, at));
      });
    });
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
  int64_t tiles_per_block_;
  /// How much of the first depth axis a block takes at a time, so that those columns stay in cache.
  Dim pass_length_;

  int64_t sums_buffer_ = 0;
  Substitution batch_;
  Dim panel_;
  Dim first_row_;
};

}  // namespace

Tile choose_tile(const Target& target, DType dtype, const Dim& columns) {
  const int64_t lanes = target.vector_bytes / size_of(dtype);
  const int64_t needed = ceil_div(columns, lanes).constant().value_or(INT32_MAX);
  Tile best{};
  double least_cost = 0;
  for (int64_t vectors = 1; vectors <= target.vector_registers / 8; ++vectors) {
    // Beside the sums, registers hold the columns and one broadcast element.
    const int64_t rows = std::min((target.vector_registers - 1) / vectors - 1, most_tile_rows);
    const int64_t computed = (needed + vectors - 1) / vectors * vectors;
    const double loads_per_product = 1.0 / rows + 1.0 / vectors;
    const double cost = computed * std::max(1 + loads_per_product / 4, loads_per_product * 1.5);
    if (vectors == 1 || cost < least_cost) {
      best = {rows, vectors, lanes};
      least_cost = cost;
    }
  }
  return best;
}

bool has_tiled_columns(const Contraction& contraction, const Shape& shape, const Sources& sources,
                       const Tile& tile) {
  const Dim column = axis_symbol(contraction.column_axis);
  const Expr& first = contraction.columns[0];
  const Dim start = offset_of(first, sources);
  for (size_t i = 1; i < contraction.columns.size(); ++i) {
    const Dim apart = offset_of(contraction.columns[1], sources) - start;
    if (apart.uses(column.name()) ||
        offset_of(contraction.columns[i], sources) != start + apart * i) {
      return false;
    }
  }
  // The last axis is one tile wide, and the other indices change only from tile to tile.
  const Dim width = tile.columns();
  Index tile_start = map_dims(first.index(), [&](const Dim& index) {
    return index.substitute({{column.name(), column / width * width}});
  });
  tile_start.back() = first.index().back();
  const bool packed = sources[first.source()].type.shape.back() == width &&
                      tile_start == first.index() &&
                      (tile_start.back() == column % width || tile_start.back() == column);
  return packed || (shape[contraction.column_axis] % tile.columns() == 0 &&
                    start.coefficient_of(column.name()) == Dim(1));
}

loops::Kernel schedule_contraction(const ops::Compute& compute, const Contraction& contraction,
                                   const Sources& sources, const Placement& placement,
                                   const Target& target) {
  return ContractionSchedule(compute, contraction, sources, placement, target).build();
}

}  // namespace supple::cpu

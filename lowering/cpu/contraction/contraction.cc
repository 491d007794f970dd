// The CPU's schedule for GEMMs and convolutions: register tiles over packed panels of B.
//
//   y[i, j] = f(sum(k, a[i, k] * b[k, j]))   =>   parallel (block of rows, panel):
//                                                   for tile in block:
//                                                     for k: sums += broadcast(a) * vectors of b
//                                                   y = f(sums)
//
// Each height of tile has its own micro-kernel, so there is no scalar tail. A block of rows stays
// in its thread's L2 while B's panels stream past it. Only if B fits in no cache are its panels
// outermost, so that each is loaded once. A long K goes in passes that fit the cache.
// The first tile of a block decodes narrow weights, and leaves them in a buffer for the others.
// It applies to contractions whose B can be read a panel at a time. It costs code for every height.

#include <algorithm>

#include "lowering/cpu/contraction/schedule.h"
#include "lowering/kernels/compose.h"

namespace supple::cpu {
namespace {

/// Where the columns stay in cache anyway, a block of rows is what stays in the first-level cache.
constexpr int64_t small_block_bytes = 16 << 10;
constexpr int64_t tiles_per_large_block = 16;
/// An epilogue of no more operations is worth repeating for each vector of a tile.
constexpr int64_t most_direct_operations = 8;
/// The cache also holds the next pass's columns, and the rows.
constexpr int64_t passes_per_cache = 8;
/// Columns that are this many times larger than L2 come from memory each time they are read.
constexpr int64_t outer_cache_per_l2 = 32;
/// The results of no more rows are in the cache already, as those of a recurrent step are.
constexpr int64_t most_cached_rows = 32;

/// The largest divisor of `number` up to `limit`, or `number` itself if that is far below it.
int64_t largest_divisor(int64_t number, double limit) {
  auto divisor = std::max<int64_t>(static_cast<int64_t>(limit), 1);
  while (number % divisor != 0) --divisor;
  return divisor * 8 < limit ? number : divisor;
}

}  // namespace

ContractionSchedule::ContractionSchedule(const ops::Compute& compute,
                                         const Contraction& contraction, const Sources& sources,
                                         const Placement& placement, const Target& target,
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
      decodes_(c_.product.columns != c_.columns[0] && static_shape(c_.depth_extents)),
      marks_(find_marks(c_)) {
  if (const Fn fn = c_.product.term.fn(); fn == Fn::DotI16 || fn == Fn::PairsU8I8) {
    // Beside the columns and a broadcast word, a product and a constant may need a register each.
    const int64_t room = (target.vector_registers - tile_.vectors - 3) / tile_.vectors;
    tile_.rows = std::min(tile_.rows, room);
  }
  const double panel_bytes = hints.nominal(c_.depth_extents) * tile_.columns() * size_of(dtype_);
  const double all_bytes =
      panel_bytes * hints.nominal(ceil_div(columns_, tile_.columns())) * sums();
  // Columns of a size that varies may be far larger than their guess.
  const bool streams_columns = all_bytes > target.l2_cache_bytes / 2.0 ||
                               !(columns_ * element_count(c_.depth_extents)).constant();
  columns_outermost_ =
      choices.pick("columns_first", all_bytes > target.l2_cache_bytes * outer_cache_per_l2, {0, 1});
  const double tile_bytes = hints.nominal(c_.depth_extents) * tile_.rows * size_of(dtype_);
  const auto small_block =
      static_cast<int64_t>(std::clamp(small_block_bytes / tile_bytes, 2.0, 8.0));
  tiles_per_block_ =
      choices.pick("block", streams_columns || decodes_ ? tiles_per_large_block : small_block,
                   {1, 2, 4, 8, 16, 32});
  prefetches_ = choices.pick("prefetch", streams_columns, {0, 1}) != 0;
  prefetches_results_ = choices.pick("prefetch_results", 1, {0}) != 0;
  const double passes = panel_bytes * choices.pick("passes_per_cache", passes_per_cache, {2, 32}) /
                        target.l2_cache_bytes;
  pass_length_ = c_.depth_extents[0];
  if (passes > 1 && static_shape(c_.depth_extents)) {
    pass_length_ = largest_divisor(*pass_length_.constant(), hints.nominal(pass_length_) / passes);
  }
  if (sums() == 1 && pass_length_ == c_.depth_extents[0] && !c_.is_in_blocks() &&
      !c_.product.risk && has_short_epilogue()) {
    finishes_tiles_ = choices.pick("direct", 1, {0}) != 0;
  }
}

Cond ContractionSchedule::has_one_row() const {
  const auto is_symbol = [](const Dim& extent) { return extent.is_symbol(); };
  if (!sources_[c_.columns[0].source()].constant || row_extents_.empty() ||
      row_extents_.size() > 2 || !std::ranges::all_of(row_extents_, is_symbol)) {
    return Cond(false);
  }
  Cond single;
  for (const Dim& extent : row_extents_) single = single && eq(extent, 1);
  return single;
}

loops::Kernel ContractionSchedule::build_for_one_row() {
  std::ranges::fill(row_extents_, 1);
  return build();
}

loops::Kernel ContractionSchedule::build() {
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

  // Batches that lie within a row, as a convolution's groups do, share its cache lines.
  const auto precedes_rows = [&](int64_t axis) {
    return c_.row_axes.empty() || axis < c_.row_axes.back();
  };
  const int64_t block_at = columns_outermost_ ? std::ssize(c_.batch_axes) + 1
                                              : std::ranges::count_if(c_.batch_axes, precedes_rows);
  Shape tasks = extents_of(c_.batch_axes);
  tasks.push_back(panels);
  tasks.insert(tasks.begin() + block_at, blocks.parts);
  b_.nest(Kind::Parallel, "task", tasks, [&](Index task) {
    const Dim block = task[block_at];
    task.erase(task.begin() + block_at);
    for (size_t i = 0; i < c_.batch_axes.size(); ++i) batch_[name(c_.batch_axes[i])] = task[i];
    panel_ = task.back();
    Substitution start = batch_;
    start[name(c_.column_axis)] = panel_ * tile_.columns();
    reader_.emplace(c_, sources_, tile_.columns(), start);
    const Dim first_tile = b_.let("first_tile", blocks.start(block));
    const Dim tile_count = b_.let("tiles", blocks.size(block));
    first_row_ = b_.let("first_row", tiles.start(first_tile));
    const Dim block_rows = b_.let("rows", tiles.start(first_tile + tile_count) - first_row_);
    const Cond is_exact = marks_ ? has_many_marks(block_rows) : Cond(false);
    multiply_block(tiles, first_tile, tile_count, rows, is_exact);
    if (marks_) b_.branch(!is_exact, [&] { repair_marked(block_rows); });
    if (!finishes_tiles_) finish_rows(first_row_, block_rows, 0);
  });

  // With few rows, the time goes to streaming the columns.
  const Dim all_rows = element_count(row_extents_);
  const Dim steps = element_count(extents_of(c_.batch_axes)) * panels * sums() *
                    (element_count(c_.depth_extents) + 16);
  return b_.finish(fmt::format("contraction {}x{}", tile_.rows, tile_.columns()),
                   steps * (all_rows + 3 * min(all_rows, 1)) * ((tile_.vectors + 1) / 2));
}

bool ContractionSchedule::has_short_epilogue() const {
  int64_t operations = 0;
  for (const Expr& node : post_order(epilogue_of(compute_.values))) {
    if (is_slow(node) || !node.bound().empty() || node.kind() == Expr::Kind::Guard) return false;
    operations += node.kind() == Expr::Kind::Apply || node.kind() == Expr::Kind::Load ? 1 : 0;
  }
  return operations <= most_direct_operations;
}

Shape ContractionSchedule::extents_of(const std::vector<int64_t>& axes) const {
  Shape extents;
  for (const int64_t axis : axes) extents.push_back(compute_.shape[axis]);
  return extents;
}

Substitution ContractionSchedule::at_row(const Index& row) const {
  Substitution at = batch_;
  for (size_t i = 0; i < row.size(); ++i) at[name(c_.row_axes[i])] = row[i];
  return at;
}

void ContractionSchedule::multiply_block(const EvenSplit& tiles, const Dim& first_tile,
                                         const Dim& tile_count, const Dim& rows,
                                         const Cond& is_exact) {
  prefetch_stride_ = b_.let("stride", min(ceil_div(tile_.columns(), tile_count),
                                          cache_line_bytes / size_of(c_.columns[0].dtype())));
  has_one_tile_ = le(rows, tile_.rows);
  // The split is even, so a fixed number of rows comes in at most two heights.
  const int64_t least = rows.constant() ? std::max<int64_t>(*tiles.length.constant(), 1) : 1;
  const int64_t most = !rows.constant() ? tile_.rows : least + (tiles.longer != 0 ? 1 : 0);
  const auto multiply = [&](Place place, const Dim& height) {
    const auto tile = [&](int64_t fixed) { multiply_tile(place, fixed); };
    if (!decoded_) return pick_height(height, least, most, tile);
    // Of several tiles, each is at least half as tall as it could be.
    b_.branch(
        eq(place.tile, 0),
        [&] {
          place.weights = Weights::Keeping;
          pick_height(height, least, most, tile);
        },
        [&] {
          place.weights = Weights::Kept;
          pick_height(height, std::max(least, (tile_.rows + 1) / 2), most, tile);
        });
  };
  b_.loop(Kind::Serial, "sum", sums(), [&](const Dim& sum) {
    const Dim passes = pass_length_ == c_.depth_extents[0] ? 1 : c_.depth_extents[0] / pass_length_;
    b_.loop(Kind::Serial, "pass", passes, [&](const Dim& pass) {
      b_.loop(Kind::Serial, "tile", tile_count, [&](const Dim& tile) {
        const Dim row = b_.let("row", tiles.start(first_tile + tile));
        const Dim height = b_.let("height", tiles.size(first_tile + tile));
        const Place place{sum, pass, tile, row,
                          sum * block_elements() + (row - first_row_) * tile_.columns()};
        if (prefetches_results_)
          b_.branch(gt(rows, most_cached_rows) && eq(sum, sums() - 1) && eq(pass, passes - 1),
                    [&] { prefetch_epilogue(row); });
        const auto quickly = [&] { multiply(place, height); };
        if (tests_risks()) {
          risks_ = b_.declare(literal(DType::U32, 0));
          pick_height(height, least, most, [&](int64_t fixed) { count_risks(place, fixed); });
          multiply_despite_risks(place, height, quickly);
        } else {
          b_.branch(is_exact, [&] { multiply_exactly(place, height); }, quickly);
        }
        if (!finishes_tiles_) return;
        b_.branch(lt(height, tile_.rows - 1) || !is_full_panel(),
                  [&] { finish_rows(row, height, place.sums_offset); });
      });
    });
  });
}

/// A tile meets one short piece of each of many rows, which no hardware prefetcher foresees.
void ContractionSchedule::prefetch_epilogue(const Dim& first_row) {
  const Dim column = axis_symbol(c_.column_axis);
  Exprs accesses =
      nodes_of_kind(flatten_loads(epilogue_of(compute_.values), sources_), Expr::Kind::Load);
  for (int64_t i = 0; i < std::ssize(compute_.values); ++i)
    accesses.push_back(b_.read(std::ssize(sources_) + i, output_offset_));
  const Dim flat = symbol("flat");
  Substitution at = at_row(unflatten(flat, row_extents_));
  at[column.name()] = panel_ * tile_.columns();
  for (const Dim& axis : axis_symbols(compute_.shape.size())) at.emplace(axis.name(), 0);
  for (const Expr& access : accesses) {
    const Dim offset = b_.facts().simplify(access.index()[0].substitute(at));
    if (access.index()[0].coefficient_of(column.name()) != Dim(1) ||
        offset.coefficient_of("flat").value_or(0) == 0 ||
        std::ranges::any_of(offset.symbols(), is_bound_symbol)) {
      continue;
    }
    const int64_t line = cache_line_bytes / size_of(access.dtype());
    b_.nest(Kind::Unrolled, "r", {tile_.rows, ceil_div(tile_.columns(), line)},
            [&](const Index& i) {
              b_.append(loops::Prefetch{
                  access.source(), offset.substitute({{"flat", first_row + i[0]}}) + i[1] * line});
            });
  }
}

void ContractionSchedule::pick_height(const Dim& height, int64_t least, int64_t most,
                                      const std::function<void(int64_t)>& body) {
  if (most == least) return body(most);
  b_.branch(
      eq(height, most), [&] { body(most); }, [&] { pick_height(height, least, most - 1, body); });
}

std::vector<Substitution> ContractionSchedule::locate_rows(const Dim& first, int64_t count) {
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

std::vector<ContractionSchedule::Row> ContractionSchedule::rows_from(const Dim& first,
                                                                     int64_t count) {
  Substitution depth_zero;
  for (const Dim& index : c_.depth) depth_zero[index.name()] = 0;
  std::vector<Row> rows;
  for (const Substitution& at : locate_rows(first, count)) {
    const Dim offset = b_.facts().simplify(row_offset_.substitute(at));
    const Dim start = offset.substitute(depth_zero);
    const Dim named = b_.let_signed("start", start);
    rows.push_back({named + (offset - start), row_valid_.substitute(at), at, named});
  }
  return rows;
}

Cond ContractionSchedule::is_full_panel() const {
  return columns_ % tile_.columns() == 0 ? Cond() : le((panel_ + 1) * tile_.columns(), columns_);
}

void ContractionSchedule::finish_rows(const Dim& first, const Dim& rows, const Dim& offset) {
  const int64_t lanes = std::min(tile_.columns(), widen_for_latency(tile_.lanes, compute_.values));
  const auto finish_columns = [&](const Dim& count) {
    const int64_t width = count.constant().value_or(lanes) <= tile_.lanes ? tile_.lanes : lanes;
    b_.loop(Kind::Serial, "r", rows, [&](const Dim& r) {
      b_.vector_loop(count, width, [&](const Dim& column) {
        finish(first + r, column, [&](int64_t sum) {
          return b_.read(sums_buffer_,
                         offset + sum * block_elements() + r * tile_.columns() + column);
        });
      });
    });
  };
  // Masks are slow, so whole panels have code of their own, unless their tall tiles do.
  const Dim rest = columns_ - panel_ * tile_.columns();
  if (finishes_tiles_ && is_full_panel() != Cond())
    return finish_columns(min(tile_.columns(), rest));
  b_.branch(
      is_full_panel(), [&] { finish_columns(tile_.columns()); },
      [&] {
        finish_columns(columns_.constant() ? columns_ % tile_.columns()
                                           : min(tile_.columns(), rest));
      });
}

void ContractionSchedule::finish(const Dim& row, const Dim& column,
                                 const std::function<Expr(int64_t)>& read_sum) {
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

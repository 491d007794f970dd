// Chooses a contraction's register tile for the CPU, and tells whether its operands suit that tile.
// Packing and scheduling both ask here, so they agree.

#include <algorithm>

#include "lowering/cpu/schedules.h"
#include "transforms/analysis/contractions.h"

namespace supple::cpu {
namespace {

/// Each row needs a general register for its address.
constexpr int64_t most_tile_rows = 8;

/// Whether these loads, one for each sum, lie evenly apart and give `width` columns in a row.
bool is_tiled(const Exprs& reads, const Dim& column, const Dim& columns, const Sources& sources,
              int64_t width) {
  const Expr& first = reads[0];
  const Dim start = offset_of(first, sources);
  for (size_t i = 1; i < reads.size(); ++i) {
    const Dim apart = offset_of(reads[1], sources) - start;
    if (apart.uses(column.name()) || offset_of(reads[i], sources) != start + apart * i)
      return false;
  }
  if (is_uniform_in_panels(reads, column, width)) return true;
  // The last axis is one tile wide, and the other indices change only from tile to tile.
  Index tile_start = map_dims(first.index(), [&](const Dim& index) {
    return index.substitute({{column.name(), column / width * width}});
  });
  tile_start.back() = first.index().back();
  const bool start_alike = std::ranges::all_of(
      reads, [&](const Expr& read) { return read.index().back() == first.index().back(); });
  const bool packed = sources[first.source()].type.shape.back() == width && start_alike &&
                      tile_start == first.index() &&
                      (tile_start.back() == column % width || tile_start.back() == column);
  // A panel of a wide matrix would use a small part of each page. Constants are packed, unless the
  // user has turned that off.
  const bool is_narrow = sources[first.source()].constant ||
                         columns.constant().value_or(INT64_MAX) <= most_columns_in_place;
  return packed ||
         (is_narrow && columns % width == 0 && start.coefficient_of(column.name()) == Dim(1));
}

}  // namespace

Tile choose_tile(const Target& target, DType dtype, const Dim& columns) {
  const int64_t lanes = target.vector_bytes / size_of(dtype);
  const int64_t needed = ceil_div(columns, lanes).constant().value_or(INT32_MAX);
  Tile best{};
  double least_cost = 0;
  for (int64_t vectors = 1; vectors <= std::max<int64_t>(target.vector_registers / 8, 3);
       ++vectors) {
    // Beside the sums, registers hold the columns and one broadcast element.
    const int64_t rows = std::min((target.vector_registers - 1) / vectors - 1, most_tile_rows);
    const int64_t computed = (needed + vectors - 1) / vectors * vectors;
    const double loads_per_product = 1.0 / rows + 1.0 / vectors;
    // A low tile needs its columns from the cache at a higher rate.
    const double cost = computed * std::max(1 + loads_per_product / 4, loads_per_product * 1.5) *
                        (rows < 5 ? 1.08 : 1);
    if (vectors == 1 || cost < least_cost) {
      best = {rows, vectors, lanes};
      least_cost = cost;
    }
  }
  return best;
}

bool has_long_runs(const Contraction& contraction, const Sources& sources) {
  const Expr& rows = contraction.rows;
  const Dim& inner = contraction.depth.back();
  return contraction.depth_extents.back().constant().value_or(0) >= short_loop &&
         !rows.condition().uses(inner.name()) && stride_of(load_in(rows), inner, sources) == Dim(1);
}

bool has_tiled_columns(const Contraction& contraction, const Shape& shape, const Sources& sources,
                       const Tile& tile) {
  const int64_t axis = contraction.column_axis;
  const Expr& risk = contraction.product.risk;
  if (risk && !(is_uniform_in_panels({risk}, axis_symbol(axis), tile.columns()) &&
                has_long_runs(contraction, sources))) {
    return false;
  }
  return std::ranges::all_of(contraction.panels, [&](const Exprs& reads) {
    return is_tiled(reads, axis_symbol(axis), shape[axis], sources, tile.columns());
  });
}

}  // namespace supple::cpu

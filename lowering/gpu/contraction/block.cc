// The frame of a GEMM's thread block, which all tile variants share. It finds the block's tile and
// zeroes the accumulators. After the K loop of multiply.cc, it moves them to shared memory, adds up
// the parts of a split K, applies the epilogue, and stores the tile with coalesced writes.

#include "lowering/gpu/contraction/block.h"

#include <algorithm>
#include <bit>
#include "transforms/analysis/contractions.h"

namespace supple::gpu {
namespace {

using Kind = LoopBuilder::Kind;
using Role = loops::Buffer::Role;

/// No thread adds up more parts of a sum than this.
constexpr int64_t most_parts = 16;

Shape extents_of(const std::vector<int64_t>& axes, const Shape& shape) {
  Shape extents;
  for (const int64_t axis : axes) extents.push_back(shape[axis]);
  return extents;
}

Shape grid_of(const Products& products, const Tile& tile) {
  Shape grid = products.batch_extents;
  grid.push_back(ceil_div(products.row_count, tile.rows));
  grid.push_back(ceil_div(products.column_count, tile.width / products.slots));
  return grid;
}

}  // namespace

Products::Products(const ops::Compute& compute, const Contraction& contraction,
                   const Sources& sources, const Placement& placement)
    : compute(compute),
      contraction(contraction),
      sources(sources),
      placement(placement),
      dtype(contraction.sums[0].dtype()),
      lanes(lanes_of(dtype)),
      slots(static_cast<int64_t>(std::bit_ceil(contraction.sums.size()))),
      batch_extents(extents_of(contraction.batch_axes, compute.shape)),
      row_extents(extents_of(contraction.row_axes, compute.shape)),
      row_count(element_count(row_extents)),
      column_count(compute.shape[contraction.column_axis]),
      depth(element_count(contraction.sums[0].extents())),
      rows(Operand::rows_of(contraction, compute.shape, sources)),
      columns(Operand::columns_of(contraction, compute.shape, sources)) {}

Dim count_tiles(const Products& products, const Tile& tile) {
  return element_count(grid_of(products, tile));
}

TileBlock::TileBlock(LoopBuilder& b, const Products& products, const Tile& tile,
                     int64_t shared_size, const Dim& block)
    : b_(b),
      p_(products),
      tile_(tile),
      columns_(tile.width / p_.slots),
      // Where a warp reads several rows at once, they begin in different banks.
      pitch_(tile.splits * tile.width + columns_ % (shared_banks_bytes / size_of(p_.dtype))),
      shared_(b.buffer("shared", Role::Shared,
                       {p_.dtype, {std::max(shared_size, tile.rows * pitch_)}})),
      sums_(b.buffer("sums", Role::Private,
                     {p_.dtype, {tile.threads(), tile.thread_rows * tile.thread_width}})) {
  const Index at = map_dims(unflatten(block, grid_of(p_, tile)),
                            [&](const Dim& index) { return b.let("tile", index); });
  const std::vector<int64_t>& batch_axes = p_.contraction.batch_axes;
  for (size_t i = 0; i < batch_axes.size(); ++i) batch_[axis_symbol(batch_axes[i]).name()] = at[i];
  for (size_t axis = 0; axis < p_.compute.shape.size(); ++axis) {
    if (p_.compute.shape[axis] == 1) batch_[axis_symbol(axis).name()] = 0;
  }
  first_row_ = at[at.size() - 2] * tile.rows;
  first_column_ = at.back() * columns_;
}

void TileBlock::launch(LoopBuilder& b, const Products& products, const Tile& tile,
                       int64_t shared_size, const std::function<void(const TileBlock&)>& multiply) {
  b.blocks(count_tiles(products, tile), tile.threads(), [&](const Dim& index) {
    const TileBlock block(b, products, tile, shared_size, index);
    block.each_thread([&](const Seat& seat) {
      b.loop(Kind::Unrolled, "i", tile.thread_rows * tile.thread_width, [&](const Dim& i) {
        b.store(block.sums_, block.own_sum(seat, i), literal(products.dtype, 0));
      });
    });
    multiply(block);
    block.share_sums();
    int64_t splits = tile.splits;
    for (; splits > most_parts; splits /= most_parts)
      block.fold_splits(splits, splits / most_parts);
    block.finish(splits);
  });
}

void TileBlock::each_thread(const std::function<void(const Seat&)>& body) const {
  b_.loop(Kind::Threads, "thread", tile_.threads(), [&](const Dim& thread) {
    const Index at =
        unflatten(thread, {tile_.splits, tile_.threads_down(), tile_.threads_across()});
    body({thread, b_.let("split", at[0]), b_.let("down", at[1]), b_.let("across", at[2])});
  });
}

Dim TileBlock::row_of(const Seat& seat, const Dim& i) const {
  return (i / p_.lanes * tile_.threads_down() + seat.down) * p_.lanes + i % p_.lanes;
}

Dim TileBlock::column_of(const Seat& seat, const Dim& i) const {
  return (i / p_.lanes * tile_.threads_across() + seat.across) * p_.lanes + i % p_.lanes;
}

Line TileBlock::row_line(const Dim& row) const {
  Line line = p_.rows.line(b_, Along::Across, first_row_ + row);
  line.at.insert(batch_.begin(), batch_.end());
  return line;
}

Line TileBlock::column_line(const Dim& column) const {
  const bool one_sum = p_.slots == 1;
  const Dim sum = one_sum ? 0 : b_.let("sum", column / columns_);
  Line line =
      p_.columns.line(b_, Along::Across, first_column_ + (one_sum ? column : column % columns_));
  line.at.insert(batch_.begin(), batch_.end());
  line.at[Operand::sum_symbol().name()] = sum;
  const int64_t sums = std::ssize(p_.contraction.sums);
  if (sums < p_.slots) line.exists = line.exists && lt(sum, sums);
  return line;
}

Dim TileBlock::own_sum(const Seat& seat, const Dim& i) const {
  return seat.thread * tile_.thread_rows * tile_.thread_width + i;
}

void TileBlock::multiply_add(const Seat& seat, const Factor& row, const Factor& column) const {
  b_.nest(Kind::Unrolled, "i", {tile_.thread_rows, tile_.thread_width}, [&](const Index& at) {
    const Dim sum = own_sum(seat, at[0] * tile_.thread_width + at[1]);
    b_.store(sums_, sum, b_.read(sums_, sum) + row(at[0]) * column(at[1]));
  });
}

Dim TileBlock::shared_sum(const Dim& row, const Dim& split, const Dim& column) const {
  return row * pitch_ + split * tile_.width + column;
}

/// The sum of `count` elements of shared memory, `step` apart.
Expr TileBlock::total(const Dim& position, int64_t count, int64_t step) const {
  if (count == 1) return b_.read(shared_, position);
  return total(position, count / 2, step) + total(position + count / 2 * step, count / 2, step);
}

void TileBlock::share_sums() const {
  each_thread([&](const Seat& seat) {
    b_.nest(Kind::Unrolled, "i", {tile_.thread_rows, tile_.thread_width / p_.lanes},
            [&](const Index& at) {
              const Dim first = at[1] * p_.lanes;
              b_.loop(Kind::Vector, "lane", p_.lanes, [&](const Dim& lane) {
                b_.store(shared_,
                         shared_sum(row_of(seat, at[0]), seat.split, column_of(seat, first)) + lane,
                         b_.read(sums_, own_sum(seat, at[0] * tile_.thread_width + first + lane)));
              });
            });
  });
}

/// Adds the parts of each sum together, until only the first `left` count.
void TileBlock::fold_splits(int64_t splits, int64_t left) const {
  const int64_t length = left * tile_.width;
  each_item(length, [&](const Dim& row, const Dim& i) {
    const Dim position = shared_sum(row, 0, i);
    b_.store(shared_, position, total(position, splits / left, length));
  });
}

/// Shares `length` items of each row among the threads, leaving out rows beyond the result's.
void TileBlock::each_item(int64_t length,
                          const std::function<void(const Dim&, const Dim&)>& body) const {
  const int64_t threads = tile_.threads();
  b_.loop(Kind::Threads, "thread", threads, [&](const Dim& thread) {
    b_.loop(Kind::Serial, "turn", ceil_div(tile_.rows * length, threads), [&](const Dim& turn) {
      const Dim item = turn * threads + thread;
      const Dim row = b_.let("row", item / length);
      const Dim i = b_.let("item", item % length);
      b_.branch(lt(item, tile_.rows * length) && lt(first_row_ + row, p_.row_count),
                [&] { body(row, i); });
    });
  });
}

void TileBlock::finish(int64_t splits) const {
  // Vectors would leave threads idle in a small tile.
  const int64_t lanes = tile_.rows * columns_ >= tile_.threads() * p_.lanes ? p_.lanes : 1;
  each_item(columns_ / lanes, [&](const Dim& row, const Dim& run) {
    const Dim left = p_.column_count - first_column_ - run * lanes;
    const Dim length = p_.column_count % lanes == 0 ? lanes : min(left, lanes);
    b_.branch(gt(left, 0), [&] {
      b_.loop(lanes > 1 ? Kind::Vector : Kind::Serial, "lane", length,
              [&](const Dim& lane) { store_results(row, run * lanes + lane, splits); });
    });
  });
}

void TileBlock::store_results(const Dim& row, const Dim& column, int64_t splits) const {
  const Contraction& c = p_.contraction;
  Substitution at = batch_;
  const Index row_at = unflatten(first_row_ + row, p_.row_extents);
  for (size_t i = 0; i < row_at.size(); ++i) at[axis_symbol(c.row_axes[i]).name()] = row_at[i];
  at[axis_symbol(c.column_axis).name()] = first_column_ + column;

  const Exprs epilogue = replace(p_.compute.values, [&](const Expr& node) {
    if (node.kind() == Expr::Kind::Load) return flatten_loads({node}, p_.sources)[0];
    const int64_t sum = std::ranges::find(c.sums, node) - c.sums.begin();
    if (sum == c.sums.size()) return Expr();
    return total(shared_sum(row, 0, sum * columns_ + column), splits, tile_.width);
  });
  b_.store_outputs(p_.placement.offset().substitute(at), substitute(epilogue, at));
}

}  // namespace supple::gpu

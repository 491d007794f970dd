#pragma once

#include <functional>

#include "ir/ops/core.h"
#include "lowering/gpu/contraction/operand.h"
#include "transforms/analysis/contractions.h"

namespace supple::gpu {

/// After this many bytes, the banks of shared memory repeat.
inline constexpr int64_t shared_banks_bytes = 128;

/// A contraction as a batch of matrix products.
struct Products {
  Products(const ops::Compute& compute, const Contraction& contraction, const Sources& sources,
           const Placement& placement);

  const ops::Compute& compute;
  const Contraction& contraction;
  const Sources& sources;
  const Placement& placement;
  DType dtype;
  int64_t lanes;
  /// The number of sums, rounded up to a power of two.
  int64_t slots;
  Shape batch_extents;
  Shape row_extents;
  Dim row_count;
  Dim column_count;
  Dim depth;
  Operand rows;
  Operand columns;
};

/// What one block computes, and how its threads share that. All are powers of two.
struct Tile {
  int64_t rows;
  /// The columns of all the sums, side by side.
  int64_t width;
  /// How many groups of threads each sum a part of the depth.
  int64_t splits;
  /// One thread's share of the rows and of the width, which is in whole vectors.
  int64_t thread_rows;
  int64_t thread_width;

  int64_t threads_across() const { return width / thread_width; }
  int64_t threads_down() const { return rows / thread_rows; }
  int64_t threads() const { return threads_across() * threads_down() * splits; }
};

/// How many blocks a launch has.
Dim count_tiles(const Products& products, const Tile& tile);

/// What all the variants do alike. A block's threads gather sums in their registers. Those meet
/// in shared memory, and pass through the epilogue in the order in which the outputs lie.
class TileBlock {
 public:
  /// Emits a launch. `multiply` fills the sums, and may use `shared_size` elements of `shared()`.
  static void launch(LoopBuilder& b, const Products& products, const Tile& tile,
                     int64_t shared_size, const std::function<void(const TileBlock&)>& multiply);

  /// A thread's place in the tile.
  struct Seat {
    Dim thread;
    Dim split;
    Dim down;
    Dim across;
  };
  void each_thread(const std::function<void(const Seat&)>& body) const;
  /// Where a thread's `i`th row or column lies in the tile. Its vectors alternate with those of the
  /// other threads, which keeps their accesses in different banks.
  Dim row_of(const Seat& seat, const Dim& i) const;
  Dim column_of(const Seat& seat, const Dim& i) const;

  int64_t shared() const { return shared_; }
  /// These take positions within the tile.
  Line row_line(const Dim& row) const;
  Line column_line(const Dim& column) const;

  /// Adds to each of a thread's sums the product of the factors for its row and its column.
  using Factor = std::function<Expr(const Dim&)>;
  void multiply_add(const Seat& seat, const Factor& row, const Factor& column) const;

 private:
  TileBlock(LoopBuilder& b, const Products& products, const Tile& tile, int64_t shared_size,
            const Dim& block);

  Dim own_sum(const Seat& seat, const Dim& i) const;
  Dim shared_sum(const Dim& row, const Dim& split, const Dim& column) const;
  Expr total(const Dim& position, int64_t count, int64_t step) const;
  void share_sums() const;
  void fold_splits(int64_t splits, int64_t left) const;
  void each_item(int64_t length, const std::function<void(const Dim&, const Dim&)>& body) const;
  void finish(int64_t splits) const;
  void store_results(const Dim& row, const Dim& column, int64_t splits) const;

  LoopBuilder& b_;
  const Products& p_;
  Tile tile_;
  /// Of each sum.
  int64_t columns_;
  /// From one row of the sums in shared memory to the next.
  int64_t pitch_;
  int64_t shared_;
  int64_t sums_;
  Substitution batch_;
  Dim first_row_;
  Dim first_column_;
};

/// Each step brings `depth` of the rows and columns into shared memory, for all threads to use.
void multiply_in_shared_memory(LoopBuilder& b, const Products& products, const Tile& tile,
                               int64_t depth);
/// For few rows: each element of the columns goes straight to the one thread that needs it.
void multiply_streaming(LoopBuilder& b, const Products& products, const Tile& tile);

}  // namespace supple::gpu

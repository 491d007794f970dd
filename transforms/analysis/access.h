#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/block_builder.h"
#include "ir/expr_rewrite.h"

/// How a Compute reads its arguments: what layout, fusion and scheduling go by.
namespace supple {

/// What is known of a tensor that expressions load from.
struct Source {
  TensorType type;
  bool constant = false;
};
using Sources = std::vector<Source>;

Sources sources_of(const BlockBuilder& builder, const Vars& args);

/// Emits a Compute in a canonical form: simplified, with only the arguments that it reads, and
/// with single constants as literals. It relies on no fact, so it can move anywhere.
Vars emit_compute(BlockBuilder& builder, const Shape& shape, const Exprs& values, const Vars& args);

/// A guess at a size, for decisions that bear only on speed.
double estimate(const Dim& size, const SymbolValues& known = {});
double estimate(const Shape& shape);
/// The same for a side of an image, whose symbols are likely to be large.
double estimate_side(const Dim& size);
/// And for a size that may well be small, as a batch is.
double estimate_small(const Dim& size);

/// Every position in a block of that shape, in row-major order.
std::vector<std::vector<int64_t>> positions_in(const std::vector<int64_t>& block);

/// The last axis whose size is not 1.
std::optional<int64_t> innermost_axis(const Shape& shape);
/// The row-major position that a Load reads.
Dim offset_of(const Expr& load, const Sources& sources);
/// How far that moves with each step of `index`, if it moves evenly.
std::optional<Dim> stride_of(const Expr& load, const Dim& index, const Sources& sources);

/// Each node, with the extents of the loops that evaluate it when it stands as far out as it can.
std::vector<std::pair<Expr, Shape>> enclosing_loops(const Shape& shape, const Exprs& values);

/// A sum of products of two loads, of which `rows` may be padded with zeros.
struct Product {
  Expr rows;
  Expr columns;
};
/// The columns are the constant factor if there is just one, and else the second.
std::optional<Product> match_product(const Expr& sum, const Sources& sources);
/// The load in a factor.
const Expr& load_in(const Expr& factor);

/// A Compute that is matrix products with an epilogue. Along the column axis only the columns
/// vary, and along the row axes only the rows. Several sums share their rows, as the gates of a
/// recurrent cell do.
struct Contraction {
  Exprs sums;
  Expr rows;
  Exprs columns;  ///< one load per sum, all from one source
  int64_t column_axis = 0;
  std::vector<int64_t> row_axes;
  std::vector<int64_t> batch_axes;
};
std::optional<Contraction> match_contraction(const Shape& shape, const Exprs& values,
                                             const Sources& sources);

}  // namespace supple

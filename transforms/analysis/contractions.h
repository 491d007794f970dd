#pragma once

#include <optional>
#include <vector>

#include "transforms/analysis/access.h"

/// Recognises GEMMs and convolutions by their definitions, whatever operator they came from.
namespace supple {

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

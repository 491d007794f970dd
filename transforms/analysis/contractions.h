#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "transforms/analysis/access.h"

/// Recognises GEMMs and convolutions by their definitions, whatever operator they came from.
namespace supple {

/// Whether sums of that type can be contractions.
inline bool has_micro_kernels(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F64 || dtype == DType::I32;
}

/// A sum of products of two factors, each a load and the expression that decodes it. A product is a
/// multiplication, or a dot product of words.
///
/// A sum *in blocks* adds up some function of an inner sum of such products, as when each block of
/// 32 integer weights has a scale of its own.
struct Product {
  /// The sum whose terms are the products.
  Expr inner;
  /// The load of one factor, which may be padded with zeros. Only casts decode it.
  Expr rows;
  /// The whole of the other factor. Its first load has the weights, and any others are constants.
  Expr columns;
  /// The term of the inner sum. If there is a `risk`, which is a word, this is right only where
  /// that is 0. The slower `exact` is right everywhere.
  Expr term;
  Expr risk;
  Expr exact;
};
/// The columns are the constant factor if there is just one, and else the second.
std::optional<Product> match_product(const Expr& sum, const Sources& sources);
/// The node that multiplies the factors in each term of a sum, or null if there is none.
Expr multiplication_of(const Expr& sum);
/// The first load in a factor.
const Expr& load_in(const Expr& factor);

/// A Compute that is matrix products with an epilogue. Along the column axis only the columns
/// vary, and along the row axes only the rows. Several sums share their rows, as the gates of a
/// recurrent cell do.
struct Contraction {
  Exprs sums;
  /// Of the first sum. The others differ from it only in where their `panels` load.
  Product product;
  Expr rows;
  Exprs columns;  ///< one load per sum, all from one source
  /// All that the sums load along the column axis, in the same form: `columns`, and then such
  /// things as scales and zero points.
  std::vector<Exprs> panels;
  /// The indices of the sums and then those of their inner sums, with their extents.
  Index depth;
  Shape depth_extents;
  int64_t column_axis = 0;
  std::vector<int64_t> row_axes;
  std::vector<int64_t> batch_axes;

  DType dtype() const { return sums[0].dtype(); }
  bool is_in_blocks() const { return product.inner != sums[0]; }
  /// Whether it multiplies two loads, with nothing to decode.
  bool is_plain() const {
    return sums[0].values()[0].is(Fn::Multiply) && !is_in_blocks() && rows.dtype() == dtype() &&
           product.columns == columns[0];
  }
};
/// If there is no match, `why_not` gets the reason, for a remark.
std::optional<Contraction> match_contraction(const Shape& shape, const Exprs& values,
                                             const Sources& sources,
                                             std::string_view* why_not = nullptr);

/// Whether `values` stay the same throughout each panel of `width` columns.
bool is_uniform_in_panels(const Exprs& values, const Dim& column, int64_t width);

/// A sum that does a GEMM's work, whether or not it is a contraction: each of two factors is reused
/// along axes on which only the other depends. A depthwise convolution is none. In a type without
/// micro-kernels, a single row and a grouped convolution count too, as they are tiled in f32.
struct Gemm {
  DType dtype;
  /// The sizes of the axes that both factors use, only the first, only the second, and the sum's.
  Shape batch;
  Shape m;
  Shape n;
  Shape k;
  bool has_n_innermost = false;
};
std::optional<Gemm> find_gemm(const Shape& shape, const Exprs& values);

}  // namespace supple

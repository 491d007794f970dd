#include "transforms/analysis/contractions.h"

#include <algorithm>

namespace supple {
namespace {

constexpr size_t most_sums_per_contraction = 8;

bool is_load(const Expr& expr) { return expr.kind() == Expr::Kind::Load; }

bool is_zero_padded_load(const Expr& expr) {
  return expr.kind() == Expr::Kind::Guard && is_load(expr.operands()[0]) &&
         expr.operands()[1] == literal(expr.dtype(), 0);
}

bool uses_axes(const SymbolNames& symbols) { return std::ranges::any_of(symbols, is_axis_symbol); }

/// Whether some reduction is evaluated only under a guard, a lookup or another reduction.
bool has_nested_reduction(const Exprs& values) {
  return std::ranges::any_of(post_order(values), [](const Expr& node) {
    return node.kind() != Expr::Kind::Apply &&
           !nodes_of_kind(node.operands(), Expr::Kind::Reduce).empty();
  });
}

}  // namespace

std::optional<Product> match_product(const Expr& sum, const Sources& sources) {
  const bool native_float = sum.dtype() == DType::F32 || sum.dtype() == DType::F64;
  if (!native_float || sum.simple_combiner() != Fn::Add || !sum.values()[0].is(Fn::Multiply) ||
      sum.identities()[0] != literal(sum.dtype(), 0)) {
    return std::nullopt;
  }
  Product product{sum.values()[0].operands()[0], sum.values()[0].operands()[1]};
  if (!is_load(product.columns)) return std::nullopt;
  if (!is_load(product.rows)) {
    return is_zero_padded_load(product.rows) ? std::optional(product) : std::nullopt;
  }
  if (sources[product.rows.source()].constant && !sources[product.columns.source()].constant) {
    std::swap(product.rows, product.columns);
  }
  return product;
}

const Expr& load_in(const Expr& factor) { return is_load(factor) ? factor : factor.operands()[0]; }

std::optional<Contraction> match_contraction(const Shape& shape, const Exprs& values,
                                             const Sources& sources) {
  Contraction found{.sums = nodes_of_kind(values, Expr::Kind::Reduce)};
  auto column_axis = innermost_axis(shape);
  if (!column_axis || found.sums.empty() || found.sums.size() > most_sums_per_contraction ||
      has_nested_reduction(values)) {
    return std::nullopt;
  }
  found.column_axis = *column_axis;
  const Dim column = axis_symbol(*column_axis);
  const Expr& first = found.sums[0];
  for (const Expr& sum : found.sums) {
    auto product = match_product(sum, sources);
    if (!product || product->rows.uses(column) || !product->columns.uses(column)) return {};
    if (found.columns.empty()) found.rows = product->rows;
    found.columns.push_back(product->columns);
    if (product->rows != found.rows || product->columns.source() != found.columns[0].source() ||
        sum.bound() != first.bound() || sum.extents() != first.extents()) {
      return std::nullopt;
    }
  }
  if (std::ranges::any_of(first.extents(), [](const Dim& d) { return uses_axes(d.symbols()); })) {
    return std::nullopt;
  }
  for (int64_t axis = 0; axis < *column_axis; ++axis) {
    const bool batched = std::ranges::any_of(
        found.columns, [&](const Expr& each) { return each.uses(axis_symbol(axis)); });
    if (shape[axis] != 1) (batched ? found.batch_axes : found.row_axes).push_back(axis);
  }
  // Rearranging the columns at run time for a single row would cost more than the product.
  if (found.row_axes.empty() && !sources[found.columns[0].source()].constant &&
      stride_of(found.columns[0], column, sources) != Dim(1)) {
    return std::nullopt;
  }
  return found;
}

}  // namespace supple

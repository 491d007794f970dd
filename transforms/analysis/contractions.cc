// Recognises GEMMs and convolutions in a compute's expressions, and says why a sum is not one.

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

bool is_sum_of_products(const Expr& sum) {
  return sum.simple_combiner() == Fn::Add && sum.values()[0].is(Fn::Multiply);
}

/// Whether `factor` reads other elements of some tensor for each term of `sum`.
bool reads_along(const Expr& factor, const Expr& sum) {
  return std::ranges::any_of(nodes_of_kind({factor}, Expr::Kind::Load), [&](const Expr& read) {
    return std::ranges::any_of(sum.bound(), [&](const Dim& index) { return read.uses(index); });
  });
}

/// Whether `factor` reads another element at each position, and not one for each group of them.
bool steps_along(const Expr& factor, const Dim& axis) {
  return std::ranges::any_of(nodes_of_kind({factor}, Expr::Kind::Load), [&](const Expr& read) {
    return std::ranges::any_of(read.index(), [&](const Dim& index) {
      return index.coefficient_of(axis.name()).value_or(0) != 0;
    });
  });
}

}  // namespace

std::optional<Product> match_product(const Expr& sum, const Sources& sources) {
  if (!has_micro_kernels(sum.dtype()) || !is_sum_of_products(sum) ||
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
                                             const Sources& sources, std::string_view* why_not) {
  const auto refuse = [why_not](std::string_view reason) {
    if (why_not != nullptr) *why_not = reason;
    return std::optional<Contraction>();
  };
  Contraction found{.sums = nodes_of_kind(values, Expr::Kind::Reduce)};
  auto column_axis = innermost_axis(shape);
  if (!column_axis || found.sums.empty()) return refuse("it is not a matrix of sums");
  if (found.sums.size() > most_sums_per_contraction) return refuse("its kernel has too many sums");
  if (has_nested_reduction(values))
    return refuse("its sum is under a condition, a gather or another reduction");
  found.column_axis = *column_axis;
  const Dim column = axis_symbol(*column_axis);
  const Expr& first = found.sums[0];
  for (const Expr& sum : found.sums) {
    auto product = match_product(sum, sources);
    if (!product) return refuse("an operand is computed, gathered or masked within the sum");
    if (product->rows.uses(column) || !product->columns.uses(column))
      return refuse("the innermost axis of its result is not N");
    if (found.columns.empty()) found.rows = product->rows;
    found.columns.push_back(product->columns);
    if (product->rows != found.rows || product->columns.source() != found.columns[0].source() ||
        sum.bound() != first.bound() || sum.extents() != first.extents()) {
      return refuse("its kernel has several sums, with different operands");
    }
  }
  if (std::ranges::any_of(first.extents(), [](const Dim& d) { return uses_axes(d.symbols()); })) {
    return refuse("K differs from one element of the result to the next");
  }
  for (int64_t axis = 0; axis < *column_axis; ++axis) {
    const bool batched = std::ranges::any_of(
        found.columns, [&](const Expr& each) { return each.uses(axis_symbol(axis)); });
    if (shape[axis] != 1) (batched ? found.batch_axes : found.row_axes).push_back(axis);
  }
  // Rearranging the columns at run time for a single row would cost more than the product.
  if (found.row_axes.empty() && !sources[found.columns[0].source()].constant &&
      stride_of(found.columns[0], column, sources) != Dim(1)) {
    return refuse("M is too small to repay packing B");
  }
  return found;
}

std::optional<Gemm> find_gemm(const Shape& shape, const Exprs& values) {
  for (const Expr& sum : nodes_of_kind(values, Expr::Kind::Reduce)) {
    if (!is_sum_of_products(sum)) continue;
    const Exprs factors = sum.values()[0].operands();
    if (!reads_along(factors[0], sum) || !reads_along(factors[1], sum)) continue;
    Gemm gemm{.dtype = sum.dtype(), .k = sum.extents()};
    const bool has_tiles = has_micro_kernels(gemm.dtype);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const Dim at = axis_symbol(axis);
      const bool in_b = factors[1].uses(at);
      const bool in_a = has_tiles || !in_b ? factors[0].uses(at) : steps_along(factors[0], at);
      if (shape[axis] == 1 || (!in_a && !in_b)) continue;
      (!in_b ? gemm.m : in_a ? gemm.batch : gemm.n).push_back(shape[axis]);
      gemm.has_n_innermost = !in_a;
    }
    if (!gemm.n.empty() && (!gemm.m.empty() || !has_tiles)) return gemm;
  }
  return std::nullopt;
}

}  // namespace supple

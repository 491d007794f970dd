#include "transforms/analysis/access.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/ops/core.h"

namespace supple {
namespace {

constexpr int64_t typical_size = 128;
constexpr size_t most_sums_per_contraction = 8;

bool is_load(const Expr& expr) { return expr.kind() == Expr::Kind::Load; }

bool is_zero_padded_load(const Expr& expr) {
  return expr.kind() == Expr::Kind::Guard && is_load(expr.operands()[0]) &&
         expr.operands()[1] == literal(expr.dtype(), 0);
}

bool uses_axes(const SymbolNames& symbols) {
  return std::ranges::any_of(symbols, [](const std::string& s) { return s.starts_with("_i"); });
}

/// Whether some reduction is evaluated only under a guard, a lookup or another reduction.
bool has_nested_reduction(const Exprs& values) {
  return std::ranges::any_of(post_order(values), [](const Expr& node) {
    return node.kind() != Expr::Kind::Apply &&
           !nodes_of_kind(node.operands(), Expr::Kind::Reduce).empty();
  });
}

/// Evaluates in floating point, since a product of many guessed sizes may overflow an integer.
struct RoughValues {
  const SymbolValues& known;

  double of(const Dim& size) const {
    auto total = static_cast<double>(size.constant_term());
    for (const Term& term : size.terms()) {
      auto product = static_cast<double>(term.coefficient);
      for (const Atom& factor : term.factors) product *= of(factor);
      total += product;
    }
    return total;
  }

  double of(const Atom& atom) const {
    if (atom.kind() == Atom::Kind::Symbol) {
      return static_cast<double>(known.contains(atom.name()) ? known.at(atom.name())
                                                             : typical_size);
    }
    const double a = of(atom.operands()[0]);
    const double b = of(atom.operands()[1]);
    const double quotient = b == 0 ? 0 : std::floor(a / b);
    switch (atom.kind()) {
      case Atom::Kind::FloorDiv: return quotient;
      case Atom::Kind::Mod: return a - quotient * b;
      case Atom::Kind::Min: return std::min(a, b);
      case Atom::Kind::Max: return std::max(a, b);
      default: return holds(atom.condition()) ? a : b;
    }
  }

  bool holds(const Cond& condition) const {
    return condition.map([&](const Dim& side) {
      return static_cast<int64_t>(std::clamp(of(side), -1.0, 1.0));
    }) == Cond(true);
  }
};

}  // namespace

Sources sources_of(const BlockBuilder& builder, const Vars& args) {
  Sources sources;
  for (const Var& arg : args) {
    sources.push_back({builder.type_of(arg), builder.producer<ops::Constant>(arg) != nullptr});
  }
  return sources;
}

Vars emit_compute(BlockBuilder& builder, const Shape& shape, const Exprs& values,
                  const Vars& args) {
  Vars used;
  Exprs canonical = transform(simplify(values, within(shape, {})), [&](const Expr& node) {
    if (!is_load(node)) return node;
    const Var& arg = args.at(node.source());
    if (auto value = builder.constant_value(arg); value && value->size() == 1) {
      return literal_at(*value, 0);
    }
    const int64_t position = std::ranges::find(used, arg) - used.begin();
    if (position == used.size()) used.push_back(arg);
    return load(node.dtype(), position, node.index());
  });
  int64_t bound = 0;
  canonical = rename_bound(canonical, [&] { return symbol(fmt::format("_k{}", bound++)); });
  return builder.emit_all(ops::Compute{shape, canonical}, used);
}

double estimate(const Dim& size, const SymbolValues& known) {
  const double value = RoughValues{known}.of(size);
  return size.constant() ? value : std::max(value, 1.0);
}

double estimate(const Shape& shape) {
  double count = 1;
  for (const Dim& size : shape) count *= estimate(size);
  return count;
}

namespace {

double estimate_with_all(const Dim& size, int64_t value) {
  SymbolValues values;
  for (const std::string& name : size.symbols()) values[name] = value;
  return estimate(size, values);
}

}  // namespace

double estimate_side(const Dim& size) {
  constexpr int64_t typical_image_size = 224;
  return estimate_with_all(size, typical_image_size);
}

double estimate_small(const Dim& size) { return estimate_with_all(size, 1); }

std::vector<std::vector<int64_t>> positions_in(const std::vector<int64_t>& block) {
  std::vector<std::vector<int64_t>> all(1);
  for (const int64_t size : block) {
    std::vector<std::vector<int64_t>> longer;
    for (const std::vector<int64_t>& start : all) {
      for (int64_t i = 0; i < size; ++i) longer.emplace_back(start).push_back(i);
    }
    all = std::move(longer);
  }
  return all;
}

std::optional<int64_t> innermost_axis(const Shape& shape) {
  for (auto axis = static_cast<int64_t>(shape.size()) - 1; axis >= 0; --axis) {
    if (shape[axis] != 1) return axis;
  }
  return std::nullopt;
}

Dim offset_of(const Expr& load, const Sources& sources) {
  return Analyzer().simplify(flat_offset(load.index(), sources[load.source()].type.shape));
}

std::optional<Dim> stride_of(const Expr& load, const Dim& index, const Sources& sources) {
  return load.uses(index) ? offset_of(load, sources).coefficient_of(index.name()) : 0;
}

std::vector<std::pair<Expr, Shape>> enclosing_loops(const Shape& shape, const Exprs& values) {
  std::vector<std::pair<Expr, Shape>> placed;
  std::unordered_set<Expr> seen;
  std::function<void(const Expr&, Index, Shape)> visit = [&](const Expr& node, Index indices,
                                                             Shape extents) {
    if (!seen.insert(node).second) return;
    while (!indices.empty() && !node.uses(indices.back())) indices.pop_back();
    extents.resize(indices.size());
    placed.emplace_back(node, extents);
    for (size_t i = 0; i < node.bound().size(); ++i) {
      indices.push_back(node.bound()[i]);
      extents.push_back(node.kind() == Expr::Kind::Reduce ? node.extents()[i] : 1);
    }
    for (const Expr& operand : node.operands()) visit(operand, indices, extents);
  };
  for (const Expr& value : values) visit(value, axis_symbols(shape.size()), shape);
  return placed;
}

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

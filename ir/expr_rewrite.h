#pragma once

#include <functional>
#include <vector>

#include "arith/analyzer.h"
#include "ir/expr.h"

namespace supple {

using Exprs = std::vector<Expr>;

/// Every distinct node under `roots`, operands before their users.
Exprs post_order(const Exprs& roots);
/// Those of them that are of one kind.
Exprs nodes_of_kind(const Exprs& roots, Expr::Kind kind);

/// Rebuilds bottom-up. `change` sees each distinct node once, with its operands already changed.
Exprs transform(const Exprs& roots, const std::function<Expr(const Expr&)>& change);
/// Puts what `replacement` gives in place of a node, unless that is null, and does not look inside.
Exprs replace(const Exprs& roots, const std::function<Expr(const Expr&)>& replacement);
/// Puts `value` in place of `part`.
Expr replace(const Expr& root, const Expr& part, const Expr& value);

/// Applies `change` to every index, extent and compared value.
Exprs map_dims(const Exprs& roots, const DimMap& change);
/// Replaces free symbols, which must differ from the bound ones.
Exprs substitute(const Exprs& roots, const Substitution& replacements);
inline Expr substitute(const Expr& root, const Substitution& replacements) {
  return substitute(Exprs{root}, replacements)[0];
}
/// Gives every symbol that a reduction or lookup binds the name that `fresh` makes.
Exprs rename_bound(const Exprs& roots, const std::function<Dim()>& fresh);

/// Simplifies indices and guards by `facts`, which should hold the ranges of the free indices.
/// Axes of extent 1 leave their reductions.
Exprs simplify(const Exprs& roots, const Analyzer& facts);

/// The symbol `_i<axis>`: in a tabulated expression, the position along that axis.
Dim axis_symbol(int64_t axis);
Index axis_symbols(size_t rank);
bool is_axis_symbol(const std::string& name);
/// The symbol `_k<number>`: in canonical form, an index that a reduction or a lookup binds.
Dim bound_symbol(int64_t number);
bool is_bound_symbol(const std::string& name);
/// Either kind. Any other symbol has one value for the whole tensor.
bool is_index_symbol(const std::string& name);
/// Puts `index` in place of the axis symbols.
Substitution at_index(const Index& index);
/// `facts`, with the axis symbols ranging over `shape`.
Analyzer within(const Shape& shape, Analyzer facts);

}  // namespace supple

#include "ir/expr_rewrite.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace supple {
namespace {

using Memo = std::unordered_map<Expr, Expr>;

/// Makes the node, with the folding that the constructing functions do.
Expr rebuild(Expr::Node node) {
  if (node.kind == Expr::Kind::Guard) {
    return guard(node.condition, node.operands[0], node.operands[1]);
  }
  if (node.kind == Expr::Kind::IndexValue) return index_value(node.dims[0]);
  if (node.kind == Expr::Kind::Reduce && node.bound.empty()) return node.operands[node.number];
  return Expr(std::move(node));
}

Expr map_operands(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  Exprs operands;
  for (const Expr& operand : expr.operands()) operands.push_back(change(operand));
  if (operands == expr.operands()) return expr;
  Expr::Node node = expr.node();
  node.operands = std::move(operands);
  return rebuild(std::move(node));
}

Expr map_own_dims(const Expr& expr, const DimMap& change) {
  if (expr.node().dims.empty() && expr.kind() != Expr::Kind::Guard) return expr;
  Expr::Node node = expr.node();
  node.dims = map_dims(node.dims, change);
  node.condition = node.condition.map(change);
  return rebuild(std::move(node));
}

/// Applies `step` to each root. It gets a node and the function to recurse with.
template <class Step>
Exprs memoized(const Exprs& roots, const Step& step) {
  Memo memo;
  std::function<Expr(const Expr&)> visit = [&](const Expr& expr) {
    if (auto found = memo.find(expr); found != memo.end()) return found->second;
    Expr result = step(expr, visit);
    return memo[expr] = result;
  };
  Exprs results;
  for (const Expr& root : roots) results.push_back(visit(root));
  return results;
}

Expr simplify_binder(const Expr& expr, const Analyzer& facts, const auto& recurse) {
  Expr::Node node = expr.node();
  node.bound.clear();
  node.dims.clear();
  Analyzer inner = facts;
  Substitution dropped;
  for (size_t i = 0; i < expr.bound().size(); ++i) {
    const Dim extent = facts.simplify(expr.extents()[i]);
    if (extent == 1 && expr.kind() == Expr::Kind::Reduce) {
      dropped[expr.bound()[i].name()] = 0;
      continue;
    }
    node.bound.push_back(expr.bound()[i]);
    node.dims.push_back(extent);
    if (extent != 0) inner.declare_index(expr.bound()[i], extent);
  }
  if (expr.kind() == Expr::Kind::Lookup) {
    node.operands = {recurse(expr.operands()[0]), simplify({expr.operands()[1]}, inner)[0]};
  } else if (std::ranges::count(node.dims, Dim(0)) > 0) {
    return expr.identities()[expr.component()];
  } else {
    node.operands = simplify(substitute(expr.operands(), dropped), inner);
  }
  return rebuild(std::move(node));
}

}  // namespace

Exprs post_order(const Exprs& roots) {
  Exprs order;
  std::unordered_set<Expr> seen;
  std::function<void(const Expr&)> visit = [&](const Expr& expr) {
    if (!seen.insert(expr).second) return;
    for (const Expr& operand : expr.operands()) visit(operand);
    order.push_back(expr);
  };
  for (const Expr& root : roots) visit(root);
  return order;
}

Exprs nodes_of_kind(const Exprs& roots, Expr::Kind kind) {
  Exprs nodes = post_order(roots);
  std::erase_if(nodes, [&](const Expr& node) { return node.kind() != kind; });
  return nodes;
}

Exprs transform(const Exprs& roots, const std::function<Expr(const Expr&)>& change) {
  return memoized(roots, [&](const Expr& expr, const auto& recurse) {
    Expr rebuilt = map_operands(expr, recurse);
    // A guard that folded to one of its operands has been changed already.
    const bool folded = expr.kind() == Expr::Kind::Guard && rebuilt == recurse(expr.operands()[0]);
    return folded ? rebuilt : change(rebuilt);
  });
}

Exprs replace(const Exprs& roots, const std::function<Expr(const Expr&)>& replacement) {
  return memoized(roots, [&](const Expr& expr, const auto& recurse) {
    Expr replaced = replacement(expr);
    return replaced ? replaced : map_operands(expr, recurse);
  });
}

Expr replace(const Expr& root, const Expr& part, const Expr& value) {
  return replace({root}, [&](const Expr& node) { return node == part ? value : Expr(); })[0];
}

Exprs map_dims(const Exprs& roots, const DimMap& change) {
  return transform(roots, [&](const Expr& expr) { return map_own_dims(expr, change); });
}

Exprs substitute(const Exprs& roots, const Substitution& replacements) {
  if (replacements.empty()) return roots;
  return map_dims(roots, [&](const Dim& dim) { return dim.substitute(replacements); });
}

Exprs rename_bound(const Exprs& roots, const std::function<Dim()>& fresh) {
  Substitution names;
  for (const Expr& expr : post_order(roots)) {
    for (const Dim& bound : expr.bound()) {
      if (!names.contains(bound.name())) names[bound.name()] = fresh();
    }
  }
  if (names.empty()) return roots;
  const DimMap rename = [&](const Dim& dim) { return dim.substitute(names); };
  return transform(roots, [&](const Expr& expr) {
    Expr renamed = map_own_dims(expr, rename);
    if (expr.bound().empty()) return renamed;
    Expr::Node node = renamed.node();
    node.bound = map_dims(node.bound, rename);
    return Expr(std::move(node));
  });
}

Exprs simplify(const Exprs& roots, const Analyzer& facts) {
  return memoized(roots, [&](const Expr& expr, const auto& recurse) -> Expr {
    if (!expr.bound().empty()) return simplify_binder(expr, facts, recurse);
    if (expr.kind() == Expr::Kind::Guard) {
      const Cond condition = facts.simplify(expr.condition());
      if (auto known = condition.constant()) return recurse(expr.operands()[*known ? 0 : 1]);
      return guard(condition, recurse(expr.operands()[0]), recurse(expr.operands()[1]));
    }
    return map_own_dims(map_operands(expr, recurse),
                        [&](const Dim& dim) { return facts.simplify(dim); });
  });
}

Dim axis_symbol(int64_t axis) { return symbol(fmt::format("_i{}", axis)); }

bool is_axis_symbol(const std::string& name) { return name.starts_with("_i"); }

Dim bound_symbol(int64_t number) { return symbol(fmt::format("_k{}", number)); }

bool is_bound_symbol(const std::string& name) { return name.starts_with("_k"); }

bool is_index_symbol(const std::string& name) {
  return is_axis_symbol(name) || is_bound_symbol(name);
}

Index axis_symbols(size_t rank) {
  Index axes;
  for (size_t axis = 0; axis < rank; ++axis) axes.push_back(axis_symbol(axis));
  return axes;
}

Substitution at_index(const Index& index) {
  Substitution replacements;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    replacements[axis_symbol(axis).name()] = index[axis];
  }
  return replacements;
}

Analyzer within(const Shape& shape, Analyzer facts) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // An empty range would be a contradiction, from which anything follows.
    if (shape[axis] != 0) facts.declare_index(axis_symbol(axis), shape[axis]);
  }
  return facts;
}

}  // namespace supple

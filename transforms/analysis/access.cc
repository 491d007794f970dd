// How a compute reads its arguments: offsets, strides, and the loops around each subexpression. It
// also emits computes in their canonical form.

#include "transforms/analysis/access.h"

#include <algorithm>
#include <unordered_set>

#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"

namespace supple {
namespace {

/// Whether two lists of stages give the same tensors, as far as their forms show.
bool are_same_stages(const std::vector<Definition::Stage>& a,
                     const std::vector<Definition::Stage>& b) {
  return std::ranges::equal(a, b, [](const Definition::Stage& x, const Definition::Stage& y) {
    Substitution zeros;
    for (size_t axis = 0; axis < x.shape.size(); ++axis) {
      if (x.shape[axis] == 1) zeros[axis_symbol(axis).name()] = 0;
    }
    return x.shape == y.shape && substitute(x.value, zeros) == substitute(y.value, zeros);
  });
}

}  // namespace

Sources sources_of(const BlockBuilder& builder, const Vars& args) {
  Sources sources;
  for (const Var& arg : args) {
    sources.push_back({builder.type_of(arg), builder.producer<ops::Constant>(arg) != nullptr});
  }
  return sources;
}

Sources sources_of(const Dataflow& flow, const Vars& args) {
  Sources sources;
  for (const Var& arg : args) sources.push_back({arg.tensor(), flow.constant(arg) != nullptr});
  return sources;
}

Vars emit_compute(BlockBuilder& builder, const Shape& shape, const Exprs& values,
                  const Vars& args) {
  Vars used;
  Exprs canonical = transform(simplify(values, within(shape, {})), [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Load) return node;
    const Var& arg = args.at(node.source());
    if (auto value = builder.constant_value(arg); value && value->size() == 1) {
      return literal_at(*value, 0);
    }
    const int64_t position = std::ranges::find(used, arg) - used.begin();
    if (position == used.size()) used.push_back(arg);
    return load(node.dtype(), position, node.index());
  });
  int64_t bound = 0;
  canonical = rename_bound(canonical, [&] { return bound_symbol(bound++); });
  return builder.emit_all(ops::Compute{shape, canonical}, used);
}

Vars emit_stages(BlockBuilder& builder, const std::optional<Op>& op,
                 const std::vector<Definition::Stage>& stages,
                 const std::vector<int64_t>& result_sources, const Vars& args) {
  const auto same = op ? define_if_proved(builder, *op, args) : std::nullopt;
  if (same && same->result_sources() == result_sources && are_same_stages(same->stages(), stages))
    return builder.emit_all(*op, args);
  Vars sources = args;
  for (const auto& [shape, value] : stages)
    sources.push_back(emit_compute(builder, shape, {value}, sources)[0]);
  Vars results;
  for (const int64_t source : result_sources) results.push_back(sources[source]);
  return results;
}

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

int64_t group_size(const Exprs& loads, const Dim& index) {
  for (const Dim& position : loads[0].index()) {
    for (const Term& term : position.terms()) {
      const Atom& factor = term.factors[0];
      if (factor.kind() != Atom::Kind::FloorDiv || factor.operands()[0] != index) continue;
      const int64_t size = factor.operands()[1].constant().value_or(1);
      if (size > 1 && substitute(loads, {{index.name(), index / size * size}}) == loads)
        return size;
    }
  }
  return 1;
}

std::optional<Dim> start_of_copy(const Shape& shape, const Expr& value, const Sources& sources) {
  if (value.kind() != Expr::Kind::Load) return std::nullopt;
  const Index axes = axis_symbols(shape.size());
  Dim start = within(shape, {}).simplify(offset_of(value, sources) - flat_offset(axes, shape));
  if (std::ranges::any_of(axes, [&](const Dim& axis) { return start.uses(axis.name()); }))
    return std::nullopt;
  return start;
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

}  // namespace supple

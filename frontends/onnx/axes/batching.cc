#include "frontends/onnx/axes/batching.h"

#include <algorithm>
#include <unordered_set>

#include "frontends/value.h"
#include "ir/expr_rewrite.h"
#include "ir/ops.h"
#include "ir/precision.h"
#include "ir/rewriter.h"

namespace supple::onnx {
namespace {

using VarSet = std::unordered_set<Var>;

/// A value of the new function. A stacked one has a new first axis, with one entry for each row.
struct Lifted {
  Var var;
  bool stacked = false;
};

Shape prepend(const Dim& first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

bool is_random(const Binding& binding) {
  return binding.op.effect() == Effect::Random ||
         std::ranges::any_of(binding.blocks, [](const auto& block) {
           return std::ranges::any_of(block->bindings, is_random);
         });
}

/// The values of `row` that differ between rows. Nothing if one of them steers control flow, gives
/// a size or goes into an array, since no single operator could do that for all the rows.
std::optional<VarSet> varying_values(const Block& row, const BatchAxes& axes) {
  VarSet varying;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i]) varying.insert(row.params[i]);
  }
  for (const Binding& binding : row.bindings) {
    bool varies = is_random(binding);
    for_each_use(binding, [&](const Var& used) { varies = varies || varying.contains(used); });
    if (!varies) continue;
    if (!binding.blocks.empty() || !binding.binds.empty() ||
        !std::ranges::all_of(binding.results, &Var::is_tensor)) {
      return std::nullopt;
    }
    varying.insert(binding.results.begin(), binding.results.end());
  }
  return varying;
}

/// Emits one stage of a definition. It is stacked if any source that it reads is.
Lifted emit_stage(BlockBuilder& builder, const Definition::Stage& stage,
                  const std::vector<Lifted>& sources, const Dim& rows) {
  const bool stacked =
      std::ranges::any_of(nodes_of_kind({stage.value}, Expr::Kind::Load),
                          [&](const Expr& read) { return sources[read.source()].stacked; });
  const Index position = axis_symbols(stage.shape.size() + 1);
  const Expr shifted =
      stacked ? substitute(stage.value, at_index({position.begin() + 1, position.end()}))
              : stage.value;
  Vars args;
  const Exprs values = transform({shifted}, [&](const Expr& expr) {
    if (expr.kind() != Expr::Kind::Load) return expr;
    const Lifted& source = sources[expr.source()];
    if (std::ranges::count(args, source.var) == 0) args.push_back(source.var);
    return load(expr.dtype(), std::ranges::find(args, source.var) - args.begin(),
                source.stacked ? prepend(position[0], expr.index()) : expr.index());
  });
  const Shape shape = stacked ? prepend(rows, stage.shape) : stage.shape;
  return {builder.emit(ops::Compute{shape, values}, args), stacked};
}

Var stacked(BlockBuilder& builder, const Lifted& value, const Dim& rows) {
  if (value.stacked) return value.var;
  return builder.emit(ops::Expand{prepend(rows, builder.shape_of(value.var))}, value.var);
}

/// Emits an operator that has no stages once for each row.
Vars emit_per_row(BlockBuilder& builder, const Op& op, const std::vector<Lifted>& sources,
                  const Dim& rows) {
  return builder.loop(rows, {}, [&](const Dim& row, const Vars& /*carried*/) {
    Vars args;
    for (const Lifted& source : sources) {
      args.push_back(source.stacked ? builder.emit(ops::Take{0, row}, source.var) : source.var);
    }
    return builder.emit_all(op, args);
  });
}

/// Emits `op` for all the rows at once, from what it means for one.
Vars emit_stacked(BlockBuilder& builder, const Op& op, std::vector<Lifted> sources,
                  const Dim& rows) {
  std::vector<Type> row_types;
  for (const Lifted& source : sources) {
    TensorType type = builder.type_of(source.var);
    if (source.stacked) type.shape.erase(type.shape.begin());
    row_types.emplace_back(type);
  }
  Definition definition(row_types, builder.facts());
  op.define(definition);
  for (const Requirement& needed : definition.requirements()) {
    builder.check(needed.condition, needed.message, needed.values);
  }
  if (definition.result_sources().empty()) return emit_per_row(builder, op, sources, rows);
  for (const Definition::Stage& stage : definition.stages()) {
    sources.push_back(emit_stage(builder, stage, sources, rows));
  }
  Vars results;
  for (const int64_t source : definition.result_sources()) {
    results.push_back(stacked(builder, sources[source], rows));
  }
  return results;
}

/// Exchanges the first axis with the one that is `axis` in a single row.
Value swap_rows(const Value& value, int64_t axis) {
  std::vector<int64_t> order;
  while (std::ssize(order) < value.rank()) order.push_back(std::ssize(order));
  std::swap(order[0], order[axis + 1]);
  return value.transpose(order);
}

/// Gives each result stacked, having emitted each operator once for all the rows.
Vars run_together(BlockBuilder& builder, const Block& row, const VarSet& varying,
                  const Vars& inputs, const BatchAxes& axes, const Dim& rows) {
  Rewriter rewriter(builder, [&](Rewriter& /*rewriter*/, const Call& call) -> Replacement {
    std::vector<Lifted> args;
    for (size_t i = 0; i < call.args.size(); ++i) {
      args.push_back({call.args[i], varying.contains(call.original.args[i])});
    }
    if (std::ranges::none_of(args, &Lifted::stacked) && !is_random(call.original)) return unchanged;
    return emit_stacked(builder, call.op, args, rows);
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value input(builder, inputs[i]);
    const std::optional<int64_t> axis = axes[i];
    rewriter.bind(row.params[i], (axis ? swap_rows(input.unsqueeze(0), *axis) : input).var());
  }
  for (const Binding& binding : row.bindings) rewriter.visit(binding);
  Vars results;
  for (const Var& result : row.results) {
    results.push_back(stacked(builder, {rewriter.map(result), varying.contains(result)}, rows));
  }
  return results;
}

/// Gives each result stacked, by a loop over the rows.
Vars run_in_turn(BlockBuilder& builder, const Block& row, const Vars& inputs, const BatchAxes& axes,
                 const Dim& rows) {
  return builder.loop(rows, {}, [&](const Dim& index, const Vars& /*carried*/) {
    Vars args = inputs;
    for (size_t i = 0; i < args.size(); ++i) {
      if (const auto axis = axes[i]) args[i] = builder.emit(ops::Slice{*axis, index, 1}, args[i]);
    }
    Rewriter rewriter(builder, [](Rewriter&, const Call&) -> Replacement { return unchanged; });
    return rewriter.inline_block(row, args);
  });
}

}  // namespace

Function map_over_rows(const Function& row, const Dim& rows, const BatchAxes& input_axes,
                       const std::vector<int64_t>& output_axes) {
  // Once operators are Computes, it no longer shows which changes of type round.
  const Function widened = widen_floats(row);
  const Block& body = *widened.body;
  BlockBuilder builder(row.name);
  Vars inputs;
  for (const Var& parameter : body.params) {
    TensorType type = parameter.tensor();
    if (const auto axis = input_axes[inputs.size()]) type.shape[*axis] = rows;
    inputs.push_back(builder.parameter(parameter.name(), type));
  }
  const std::optional<VarSet> varying = varying_values(body, input_axes);
  Vars results = with_context("cannot apply the model to each row", [&] {
    return varying ? run_together(builder, body, *varying, inputs, input_axes, rows)
                   : run_in_turn(builder, body, inputs, input_axes, rows);
  });
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = swap_rows({builder, results[i]}, output_axes[i]).take(0, 0).var();
  }
  return builder.finish(results, row.result_names);
}

}  // namespace supple::onnx

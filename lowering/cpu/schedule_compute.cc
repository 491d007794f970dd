// Picks a compute's schedule on a CPU: the first that matches its structure, and else the loop
// nest. A compute with two forms for different sizes gets both, behind a branch.

#include <algorithm>

#include "lowering/kernels/compose.h"

#include "ir/expr_rewrite.h"
#include "lowering/cpu/dot_products.h"
#include "lowering/cpu/schedules.h"
#include "transforms/analysis/contractions.h"

namespace supple::cpu {

std::optional<Forms> split_forms(const ops::Compute& compute) {
  const Expr& first = compute.values[0];
  if (first.kind() != Expr::Kind::Guard || nodes_of_kind({first}, Expr::Kind::Reduce).empty() ||
      std::ranges::any_of(first.condition().symbols(), is_axis_symbol)) {
    return std::nullopt;
  }
  Forms forms{first.condition(), {compute.shape}, {compute.shape}};
  for (const Expr& value : compute.values) {
    const bool splits = value.kind() == Expr::Kind::Guard && value.condition() == forms.condition;
    forms.if_true.values.push_back(splits ? value.operands()[0] : value);
    forms.if_false.values.push_back(splits ? value.operands()[1] : value);
  }
  return forms;
}

bool is_conditional(const Expr& part, const Exprs& values) {
  return std::ranges::any_of(post_order(values), [&](const Expr& node) {
    return (node.kind() == Expr::Kind::Guard || node.kind() == Expr::Kind::Lookup) &&
           std::ranges::count(post_order({node}), part) > 0;
  });
}

loops::Kernel schedule_compute(const ops::Compute& compute, const Sources& sources,
                               const Placement& placement, const Target& target,
                               const SizeHints& hints, Choices& choices) {
  if (const auto forms = split_forms(compute)) {
    return either(forms->condition,
                  schedule_compute(forms->if_true, sources, placement, target, hints, choices),
                  schedule_compute(forms->if_false, sources, placement, target, hints, choices));
  }
  for (const auto schedule : {schedule_stream_sums, schedule_dot_products, schedule_stream_dots}) {
    if (auto kernel = schedule(compute, sources, placement, target)) return *kernel;
  }
  if (auto contraction = match_contraction(compute.shape, compute.values, sources)) {
    const Tile tile =
        choose_tile(target, contraction->dtype(), compute.shape[contraction->column_axis]);
    if (has_tiled_columns(*contraction, compute.shape, sources, tile)) {
      return schedule_contraction(compute, *contraction, sources, placement, target, hints,
                                  choices);
    }
  }
  if (auto kernel = schedule_unrolled(compute, sources, placement, target, choices)) return *kernel;
  for (const auto schedule : {schedule_planes, schedule_streamed, schedule_transposed}) {
    if (auto kernel = schedule(compute, sources, placement, target)) return *kernel;
  }
  return schedule_loop_nest(compute, sources, placement, target);
}

}  // namespace supple::cpu

// Turns the computes that fuse-stages or fuse-rows has chosen into one `staged` operator.

#include "lowering/cpu/stages/joined_stages.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "transforms/analysis/access.h"

namespace supple::cpu {

JoinedStages JoinedStages::of(const std::vector<const Binding*>& stages, std::vector<int64_t> tile,
                              std::vector<int64_t> stored) {
  JoinedStages joined;
  Vars made;
  for (const Binding* stage : stages) {
    for (const Var& arg : stage->args) {
      if (std::ranges::count(made, arg) + std::ranges::count(joined.args, arg) == 0)
        joined.args.push_back(arg);
    }
    made.push_back(stage->results[0]);
    joined.origins.push_back(stage->origin);
  }
  for (const int64_t stage : stored) joined.stored.push_back(made[stage]);

  Vars sources = joined.args;
  sources.insert(sources.end(), made.begin(), made.end());
  std::vector<ops::Compute> computes;
  for (const Binding* stage : stages) {
    const ops::Compute& compute = *stage->op.as<ops::Compute>();
    const Exprs values = transform(compute.values, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Load) return node;
      const auto source = std::ranges::find(sources, stage->args[node.source()]);
      return load(node.dtype(), source - sources.begin(), node.index());
    });
    computes.push_back({compute.shape, values});
  }
  joined.op = ops::Staged::of(computes, std::move(tile), std::move(stored));
  return joined;
}

Vars JoinedStages::emit(Rewriter& rewriter, const Vars& windows) const {
  std::vector<std::string> nodes = origins;
  std::erase(nodes, "");
  // Stages of one node follow each other.
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  rewriter.builder().set_origin(fmt::format("{}", fmt::join(nodes, ", ")));
  ops::Staged staged = op;
  Vars inputs = rewriter.map(args);
  inputs.insert(inputs.end(), windows.begin(), windows.end());
  staged.has_windows = !windows.empty();
  staged.values = transform(op.values, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Load || node.source() < args.size()) return node;
    return load(node.dtype(), node.source() + std::ssize(windows), node.index());
  });
  return rewriter.builder().emit_all(rewriter.map(Op(staged)), inputs);
}

}  // namespace supple::cpu

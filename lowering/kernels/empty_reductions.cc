// Guards the reductions that may be empty, so that no load moves out of one and reads an empty
// tensor.

#include "lowering/kernels/empty_reductions.h"

#include <algorithm>
#include <map>

#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"
#include "ir/ops/staged.h"

namespace supple {
namespace {

bool share_a_symbol(const Dim& a, const Dim& b) {
  return std::ranges::any_of(a.symbols(), [&](const std::string& name) { return b.uses(name); });
}

ops::Compute guarded(ops::Compute compute, const Sources& sources) {
  std::map<std::string, Dim> extents;
  for (size_t axis = 0; axis < compute.shape.size(); ++axis)
    extents[axis_symbol(axis).name()] = compute.shape[axis];
  for (const Expr& node : post_order(compute.values)) {
    for (size_t i = 0; i < node.bound().size(); ++i)
      extents[node.bound()[i].name()] = node.extents()[i];
  }
  // An index that runs over its whole axis exists only if that axis is not empty.
  const auto may_need = [&](const Expr& read, const Dim& extent) {
    for (size_t axis = 0; axis < read.index().size(); ++axis) {
      const Dim& index = read.index()[axis];
      const Dim& size = sources[read.source()].type.shape[axis];
      const bool spans =
          index.is_symbol() && extents.contains(index.name()) && extents.at(index.name()) == size;
      if (!spans && (share_a_symbol(size, extent) || share_a_symbol(index, extent))) return true;
    }
    return false;
  };
  compute.values = transform(compute.values, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Reduce) return node;
    const Exprs reads =
        nodes_of_kind({node.values().begin(), node.values().end()}, Expr::Kind::Load);
    Cond runs;
    for (size_t i = 0; i < node.bound().size(); ++i) {
      const Dim& extent = node.extents()[i];
      const auto is_at_risk = [&](const Expr& read) {
        return !read.uses(node.bound()[i]) && may_need(read, extent);
      };
      if (std::ranges::any_of(reads, is_at_risk) &&
          !within(compute.shape, {}).proves(ge(extent, 1)))
        runs = runs && ge(extent, 1);
    }
    return guard(runs, node, node.identities()[node.component()]);
  });
  return compute;
}

}  // namespace

Op guard_empty_reductions(const Op& op, Sources sources) {
  if (const auto* compute = op.as<ops::Compute>()) return guarded(*compute, sources);
  const auto* staged = op.as<ops::Staged>();
  if (staged == nullptr) return op;
  std::vector<ops::Compute> stages = staged->stages();
  for (ops::Compute& stage : stages) {
    stage = guarded(stage, sources);
    sources.push_back({{stage.values[0].dtype(), stage.shape}});
  }
  ops::Staged result = *staged;
  result.values = ops::Staged::of(stages, {}, {}).values;
  return result;
}

}  // namespace supple

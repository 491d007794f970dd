#include "transforms/merge_sibling_products.h"

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"

namespace supple {
namespace {

using Siblings = std::vector<const Binding*>;

/// The groups of two or more products in a loop's body that have one left operand.
std::vector<Siblings> find_siblings(const Binding& loop) {
  const LoopLocals locals(loop);
  std::vector<Siblings> groups;
  std::unordered_map<Var, size_t> group_of;
  for (const Binding& binding : loop.blocks[0]->bindings) {
    if (!binding.op.is<ops::MatMul>()) continue;
    const Var& weights = binding.args[1];
    if (locals.has(weights) || weights.tensor().rank() != 2) continue;
    const auto [entry, is_new] = group_of.emplace(binding.args[0], groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&binding);
  }
  std::erase_if(groups, [](const Siblings& group) { return group.size() < 2; });
  return groups;
}

class SiblingMerger {
 public:
  explicit SiblingMerger(const Block& body) {
    for_each_binding(body, [&](const Binding& binding) {
      if (!binding.op.is<ops::Loop>()) return;
      if (auto groups = find_siblings(binding); !groups.empty()) groups_[&binding] = groups;
    });
  }

  bool has_work() const { return !groups_.empty(); }

  Replacement replace(Rewriter& rewriter, const Call& call) {
    if (const auto found = groups_.find(&call.original); found != groups_.end()) {
      for (const Siblings& group : found->second) join_weights(rewriter, group);
    }
    const auto found = members_.find(&call.original);
    if (found == members_.end() || !found->second.merged->weights) return unchanged;
    const auto& [merged, columns, is_first] = found->second;
    BlockBuilder& b = rewriter.builder();
    if (is_first) merged->product = b.emit(ops::MatMul{}, call.args[0], merged->weights);
    return Vars{b.emit(columns, merged->product)};
  }

 private:
  struct Merged {
    /// Null where the matrices can't be joined without a check.
    Var weights;
    Var product;
  };
  struct Member {
    std::shared_ptr<Merged> merged;
    ops::Slice columns;
    bool is_first = false;
  };

  void join_weights(Rewriter& rewriter, const Siblings& group) {
    const auto merged = std::make_shared<Merged>();
    Vars parts;
    Dim start = 0;
    for (const Binding* product : group) {
      parts.push_back(rewriter.map(product->args[1]));
      const Dim width = parts.back().tensor().dim(1);
      members_[product] = {merged, {-1, start, width}, product == group[0]};
      start = start + width;
    }
    merged->weights = emit_if_proved(rewriter.builder(), ops::Concat{1}, parts);
  }

  std::unordered_map<const Binding*, std::vector<Siblings>> groups_;
  std::unordered_map<const Binding*, Member> members_;
};

}  // namespace

Function merge_sibling_products(const Function& function) {
  SiblingMerger merger(*function.body);
  if (!merger.has_work()) return function;
  return rewrite(function, [&](Rewriter& r, const Call& call) { return merger.replace(r, call); });
}

}  // namespace supple

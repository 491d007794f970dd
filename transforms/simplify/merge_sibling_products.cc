// Merges the matmuls that share their left operand, as the Q, K and V projections do, so that one
// wide GEMM replaces several narrow ones.
//
//   q = matmul(x, wq)          w = concat(wq, wk, axis=1)
//   k = matmul(x, wk)    =>    p = matmul(x, w)
//                              q = slice(p, axis=-1, start=0, count=N)
//                              k = slice(p, axis=-1, start=N, count=N)
//
// `merge_sibling_products` applies to matmuls of one block whose right operands are constant
// matrices, so the concat folds at compile time. If each is followed by a constant bias, it joins
// those too. All the results are then computed at the first matmul, and are live together.
//
// `merge_products_in_loops` applies to matmuls of a loop's body whose right operands are
// loop-invariant matrices. It puts the concat before the loop, which costs a copy of the matrices
// unless they are constants.

#include <algorithm>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

struct Sibling {
  const Binding* product;
  /// The matmul, or the addition of its bias.
  const Binding* last;
  Var bias;
};
using Siblings = std::vector<Sibling>;

/// The groups of two or more matmuls in `block` that share their left operand.
std::vector<Siblings> find_siblings(const Block& block,
                                    const std::function<bool(const Var&)>& can_join) {
  std::vector<Siblings> groups;
  std::unordered_map<Var, size_t> group_of;
  for (const Binding& binding : block.bindings) {
    if (!binding.op.is<ops::MatMul>()) continue;
    const Var& weights = binding.args[1];
    if (weights.tensor().rank() != 2 || !can_join(weights)) continue;
    const auto [entry, is_new] = group_of.emplace(binding.args[0], groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back({&binding, &binding});
  }
  std::erase_if(groups, [](const Siblings& group) { return group.size() < 2; });
  return groups;
}

/// The sibling with its bias, if the matmul's only use is the addition of a constant vector.
std::optional<Sibling> with_bias(const Sibling& sibling, const Block& block, const Dataflow& flow) {
  const Var& product = sibling.product->results[0];
  const Binding* sum = flow.is_used_once(product) ? flow.users(product)[0] : nullptr;
  if (!holds(block, sum) || !sum->op.is<ops::Add>()) return std::nullopt;
  const Var& bias = sum->args[sum->args[0] == product ? 1 : 0];
  if (flow.constant(bias) == nullptr || bias.tensor().shape != Shape{product.tensor().dim(-1)})
    return std::nullopt;
  return Sibling{sibling.product, sum, bias};
}

class SiblingMerger {
 public:
  explicit SiblingMerger(const Block& body) : flow_(body) {}

  /// Finds the groups whose matrices can be joined before their loop.
  void find_in_loops(const Block& body) {
    for_each_binding(body, [&](const Binding& loop) {
      if (!loop.op.is<ops::Loop>()) return;
      const LoopLocals locals(loop);
      for (const Siblings& group :
           find_siblings(*loop.blocks[0], [&](const Var& weights) { return !locals.has(weights); }))
        groups_[&loop].push_back(group);
    });
  }

  void find_with_constants(const Block& block) {
    auto is_constant = [&](const Var& weights) { return flow_.constant(weights) != nullptr; };
    for (const Siblings& group : find_siblings(block, is_constant)) {
      Siblings biased;
      for (const Sibling& sibling : group) {
        if (const auto longer = with_bias(sibling, block, flow_)) biased.push_back(*longer);
      }
      groups_[group[0].product].push_back(biased.size() == group.size() ? biased : group);
    }
    for (const Binding& binding : block.bindings) {
      for (const auto& inner : binding.blocks) find_with_constants(*inner);
    }
  }

  Function apply(const Function& function) {
    if (groups_.empty()) return function;
    return rewrite(function, [&](Rewriter& r, const Call& call) { return replace(r, call); });
  }

 private:
  struct Merged {
    /// Null where the matrices can't be joined without a check.
    Var weights;
    Var bias;
    Var result;
  };
  struct Member {
    std::shared_ptr<Merged> merged;
    /// Its slice of the merged result. Only a sibling's last binding has one.
    std::optional<ops::Slice> columns;
    /// The first member emits the merged matmul, again each time that a loop's body is rebuilt.
    bool is_first = false;
  };

  Replacement replace(Rewriter& rewriter, const Call& call) {
    if (const auto found = groups_.find(&call.original); found != groups_.end()) {
      for (const Siblings& group : found->second) join(rewriter, group);
    }
    const auto found = members_.find(&call.original);
    if (found == members_.end() || !found->second.merged->weights) return unchanged;
    const auto& [merged, columns, is_first] = found->second;
    BlockBuilder& b = rewriter.builder();
    if (is_first) {
      merged->result = b.emit(ops::MatMul{}, call.args[0], merged->weights);
      if (merged->bias) merged->result = b.emit(ops::Add{}, merged->result, merged->bias);
    }
    return Vars{columns ? b.emit(*columns, merged->result) : Var()};
  }

  void join(Rewriter& rewriter, const Siblings& group) {
    BlockBuilder& b = rewriter.builder();
    // A later sibling's constant may be defined after the first matmul, so it is emitted anew.
    auto mapped = [&](const Var& value) {
      const Tensor* constant = flow_.constant(value);
      return constant != nullptr ? b.constant(*constant) : rewriter.map(value);
    };
    const auto merged = std::make_shared<Merged>();
    Vars matrices;
    Vars biases;
    Dim start = 0;
    for (const auto& [product, last, bias] : group) {
      matrices.push_back(mapped(product->args[1]));
      if (bias) biases.push_back(mapped(bias));
      const Dim width = matrices.back().tensor().dim(1);
      members_[product] = {merged};
      members_[last] = {merged, ops::Slice{-1, start, width}};
      start = start + width;
    }
    members_[group[0].product].is_first = true;
    merged->weights = emit_if_proved(b, ops::Concat{1}, matrices);
    if (!biases.empty()) merged->bias = b.emit(ops::Concat{0}, biases);
  }

  Dataflow flow_;
  /// By the binding before which their weights are joined.
  std::unordered_map<const Binding*, std::vector<Siblings>> groups_;
  std::unordered_map<const Binding*, Member> members_;
};

}  // namespace

Function merge_products_in_loops(const Function& function) {
  SiblingMerger merger(*function.body);
  merger.find_in_loops(*function.body);
  return merger.apply(function);
}

Function merge_sibling_products(const Function& function) {
  SiblingMerger merger(*function.body);
  merger.find_with_constants(*function.body);
  return merger.apply(function);
}

}  // namespace supple

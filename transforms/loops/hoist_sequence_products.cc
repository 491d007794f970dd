// Hoists a per-step GEMM out of a loop, so that one large GEMM replaces many small ones.
//
//   loop t < T:                      p = matmul(x, w)      // [T, B, N]
//     a = matmul(x[t], w)     =>     loop t < T:
//                                      a = p[t]
//
// Elementwise operators, reshapes and embedding lookups on x[t] move with it, and a GEMM of
// concat(x[t], h) is first split in two. It applies where w is an invariant matrix, and the loop is
// counted and visits most of x. It costs T * B * N elements of memory.

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// A value of a loop's body, computed for all steps before the loop.
struct Sequence {
  /// In the new function, with the steps along a first axis.
  Var steps;
  /// Which step an iteration uses, in the old function's symbols.
  Dim index;
  /// Whether the loop gets to every step, so that a failure in any is the loop's own.
  bool all_used = false;
};

/// One term of a product: a step of a sequence, or `parts` side by side times `weights`.
struct Summand {
  std::optional<Sequence> sequence;
  Vars parts;
  Var weights;
};

/// Emits, before a loop, the sequences of the values that don't depend on what it carries. Nothing
/// that it emits adds a check. Most go unused, and are left for dead code elimination.
class Sequences {
 public:
  Sequences(Rewriter& rewriter, const Call& loop)
      : rewriter_(rewriter),
        builder_(rewriter.builder()),
        loop_(*loop.original.op.as<ops::Loop>()),
        locals_(loop.original),
        dataflow_(*loop.original.blocks[0]) {
    for (const Binding& binding : loop.original.blocks[0]->bindings) {
      builder_.set_origin(binding.origin);
      const auto sequence = binding.op.is<ops::Take>() ? start(binding) : extend(binding);
      if (sequence && sequence->steps) sequences_.emplace(binding.results[0], *sequence);
    }
    builder_.set_origin(loop.original.origin);
  }

  /// The terms of a MatMul of the body. There are none unless one of them is a sequence.
  std::vector<Summand> summands_of(const Binding& product) {
    if (const Sequence* whole = find(product.results[0])) return {{*whole}};
    const Binding* concat = dataflow_.producer(product.args[0]);
    if (concat == nullptr || !is_splittable(*concat) || !is_weights(product.args[1])) return {};

    std::vector<Summand> summands;
    for (const Var& part : concat->args) {
      const Sequence* sequence = find(part);
      if (sequence != nullptr || summands.empty() || summands.back().sequence) {
        summands.push_back({sequence != nullptr ? std::optional(*sequence) : std::nullopt});
      }
      summands.back().parts.push_back(part);
    }
    Dim row = 0;
    for (auto& [sequence, parts, weights] : summands) {
      Dim rows = 0;
      for (const Var& part : parts) rows = rows + rewriter_.map(part.tensor().dim(-1));
      weights = emit(ops::Slice{0, row, rows}, {rewriter_.map(product.args[1])});
      if (sequence) sequence->steps = emit(ops::MatMul{}, {sequence->steps, weights});
      if (!weights || (sequence && !sequence->steps)) return {};
      row = row + rows;
    }
    return summands;
  }

 private:
  Var emit(const Op& op, const Vars& args) { return emit_if_proved(builder_, op, args); }

  const Sequence* find(const Var& value) const {
    const auto found = sequences_.find(value);
    return found != sequences_.end() ? &found->second : nullptr;
  }

  bool is_weights(const Var& value) const {
    return !locals_.has(value) && value.tensor().rank() == 2;
  }

  bool is_splittable(const Binding& binding) const {
    const auto* concat = binding.op.as<ops::Concat>();
    if (concat == nullptr) return false;
    const TensorType& type = binding.results[0].tensor();
    // Terms of 16 bits would each be rounded, and could overflow where their sum does not.
    if (is_float(type.dtype) && size_of(type.dtype) == 2) return false;
    auto is_sequence = [&](const Var& part) { return find(part) != nullptr; };
    auto varies = [&](const Var& part) { return locals_.has_any(part.tensor().dim(-1).symbols()); };
    return type.checked_axis(concat->axis) == type.rank() - 1 &&
           std::ranges::any_of(binding.args, is_sequence) &&
           std::ranges::none_of(binding.args, varies);
  }

  std::optional<Sequence> start(const Binding& binding) {
    const auto& take = *binding.op.as<ops::Take>();
    if (locals_.has(binding.args[0]) || !take.index.uses(loop_.index.name())) return std::nullopt;
    const Var source = rewriter_.map(binding.args[0]);
    const int64_t axis = source.tensor().checked_axis(take.axis);

    // Steps that the loop leaves out are wasted work, so they must be few.
    constexpr int64_t few = 8;
    const Analyzer& facts = builder_.facts();
    const Dim trips = rewriter_.map(loop_.trips);
    const Dim unused = facts.simplify(source.tensor().dim(axis) - trips);
    const int64_t most = std::max(few, facts.bounds(trips).low.value_or(0));
    if (!facts.proves(ge(unused, 0) && le(unused, most))) return std::nullopt;

    std::vector<int64_t> order(source.tensor().rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    const bool sweeps = !locals_.has_any((take.index - loop_.index).symbols()) ||
                        !locals_.has_any((take.index + loop_.index).symbols());
    return Sequence{emit(ops::Transpose{order}, {source}), take.index, sweeps && unused == 0};
  }

  /// The sequence of an operator on sequences that keep in step, and on values from outside.
  std::optional<Sequence> extend(const Binding& binding) {
    std::optional<Sequence> result;
    Vars args;
    for (const Var& arg : binding.args) {
      const Sequence* sequence = find(arg);
      if (sequence == nullptr && locals_.has(arg)) return std::nullopt;
      args.push_back(sequence != nullptr ? sequence->steps : rewriter_.map(arg));
      if (sequence == nullptr) continue;
      if (result && (result->index != sequence->index || length(*result) != length(*sequence))) {
        return std::nullopt;
      }
      result = *sequence;
    }
    const auto op = result ? for_all_steps(binding, *result) : std::nullopt;
    if (!op) return std::nullopt;
    result->steps = emit(*op, args);
    return result;
  }

  Dim length(const Sequence& sequence) const { return builder_.shape_of(sequence.steps)[0]; }

  /// The operator that does the work of `binding` for all steps at once.
  std::optional<Op> for_all_steps(const Binding& binding, const Sequence& input) const {
    const Op& op = binding.op;
    const Vars& args = binding.args;
    if (op.is<ops::MatMul>() && is_weights(args[1])) return op;
    if (op.is_pointwise() && keeps_shape(binding)) return rewriter_.map(op);
    if (op.is<ops::Reshape>() && !locals_.has_any(binding.results[0].tensor().shape)) {
      Shape shape{length(input)};
      for (const Dim& size : binding.results[0].tensor().shape)
        shape.push_back(rewriter_.map(size));
      return ops::Reshape{shape};
    }
    const auto* gather = op.as<ops::Gather>();
    if (gather != nullptr && !locals_.has(args[0]) && input.all_used &&
        args[0].tensor().checked_axis(gather->axis) == 0) {
      return op;
    }
    return std::nullopt;
  }

  /// Whether no sequence is broadcast. That would misplace its steps, or multiply its memory.
  bool keeps_shape(const Binding& binding) const {
    return !locals_.has_any(binding.op.symbols()) &&
           std::ranges::all_of(binding.args, [&](const Var& arg) {
             return !locals_.has(arg) || arg.tensor().shape == binding.results[0].tensor().shape;
           });
  }

  Rewriter& rewriter_;
  BlockBuilder& builder_;
  const ops::Loop& loop_;
  LoopLocals locals_;
  Dataflow dataflow_;
  std::unordered_map<Var, Sequence> sequences_;
};

Var emit_sum(Rewriter& rewriter, const std::vector<Summand>& summands) {
  BlockBuilder& b = rewriter.builder();
  Var sum;
  for (const auto& [sequence, parts, weights] : summands) {
    const Var term =
        sequence ? b.emit(ops::Take{0, rewriter.map(sequence->index)}, sequence->steps)
                 : b.emit(ops::MatMul{}, b.emit(ops::Concat{-1}, rewriter.map(parts)), weights);
    sum = sum ? b.emit(ops::Add{}, sum, term) : term;
  }
  return sum;
}

Function hoist_products(const Function& function) {
  std::unordered_map<const Binding*, std::vector<Summand>> sums;
  bool hoisted_any = false;
  const Function result = rewrite(function, [&](Rewriter& r, const Call& call) -> Replacement {
    if (const auto* loop = call.op.as<ops::Loop>(); loop != nullptr && !loop->conditional) {
      Sequences sequences(r, call);
      for (const Binding& binding : call.original.blocks[0]->bindings) {
        if (binding.op.is<ops::MatMul>()) sums[&binding] = sequences.summands_of(binding);
      }
    }
    const auto found = sums.find(&call.original);
    if (found == sums.end() || found->second.empty()) return unchanged;
    hoisted_any = true;
    return Vars{emit_sum(r, found->second)};
  });
  return hoisted_any ? eliminate_dead_code(result) : function;
}

/// The bindings of a loop's body that depend on nothing that the loop carries.
std::vector<const Binding*> independent_of_carried(const Block& body) {
  std::unordered_set<Var> values(body.params.begin(), body.params.end());
  std::set<std::string> symbols;
  for (const Dim& size : body.binds) symbols.insert(size.name());
  std::vector<const Binding*> independent;
  for (const Binding& binding : body.bindings) {
    bool depends = std::ranges::any_of(
        binding.op.symbols(), [&](const std::string& name) { return symbols.contains(name); });
    for_each_use(binding, [&](const Var& used) { depends = depends || values.contains(used); });
    if (depends) {
      values.insert(binding.results.begin(), binding.results.end());
      for (const Dim& size : binding.binds) symbols.insert(size.name());
    } else {
      independent.push_back(&binding);
    }
  }
  return independent;
}

/// A GEMM that needs an earlier iteration's result is no candidate, and nor is an invariant one.
void explain_products_left_in(const Binding& loop, const Remarks& remarks) {
  const LoopLocals locals(loop);
  const Dataflow flow(*loop.blocks[0]);
  for (const Binding* product : independent_of_carried(*loop.blocks[0])) {
    if (!product->op.is<ops::MatMul>() || !locals.are_used_by(*product)) continue;
    const Binding* maker = flow.producer(product->args[0]);
    const auto* take = maker != nullptr ? maker->op.as<ops::Take>() : nullptr;
    if (loop.op.as<ops::Loop>()->conditional) {
      remarks.declined(*product, "the loop's trip count depends on data");
    } else if (locals.has(product->args[1])) {
      remarks.declined(*product, "its second operand is computed in the loop");
    } else if (product->args[1].tensor().rank() != 2) {
      remarks.declined(*product, "its second operand has batch axes");
    } else if (take != nullptr && !locals.has(maker->args[0])) {
      remarks.declined(*product, "the loop is not known to visit most steps of the sequence");
    } else {
      remarks.declined(*product, "its first operand can't be computed for all steps at once");
    }
  }
}

}  // namespace

Function hoist_sequence_products(const Function& function, const Remarks& remarks) {
  if (loop_depth(*function.body) == 0) return function;
  // Siblings only show once equal operands are one value, and splitting a product makes new ones.
  auto merge = [](const Function& f) {
    return merge_products_in_loops(eliminate_common_subexpressions(f));
  };
  Function result = merge(hoist_products(merge(function)));
  if (remarks.wanted()) {
    const Remarks stays = remarks.with_outcome("stays in its loop");
    for_each_binding(*result.body, [&](const Binding& binding) {
      if (binding.op.is<ops::Loop>()) explain_products_left_in(binding, stays);
    });
  }
  return result;
}

}  // namespace supple

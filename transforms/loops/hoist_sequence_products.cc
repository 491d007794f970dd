// Hoists a per-step GEMM out of a loop, so that one large GEMM replaces many small ones.
//
//   loop t < T:                      p = matmul(x, w)      // [T, B, N]
//     a = matmul(x[t], w)     =>     loop t < T:
//                                      a = p[t]
//
// What leads from x to the GEMM moves with it, such as a slice x[t:t+1], a layer norm or an
// embedding lookup: its definition gets a first axis for the steps. A GEMM of concat(x[t], h) is
// first split in two. It applies where w is an invariant matrix, the loop is counted, and no step
// needs a check that can't be proved before the loop. It costs T * B * N elements of memory, and as
// much again as the sequences that lead to the GEMM.

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/analysis/access.h"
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
      const auto sequence = binding.op.is<ops::Take>() ? start(binding) : std::nullopt;
      if (sequence && sequence->steps) {
        sequences_.emplace(binding.results[0], *sequence);
      } else {
        extend(binding);
      }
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

  /// Adds the sequences of an operator on sequences, the loop's index and values from outside.
  void extend(const Binding& binding) {
    const bool is_product = binding.op.is<ops::MatMul>();
    if (!stages_of(binding) || (is_product && !is_weights(binding.args[1]))) return;
    std::vector<const Sequence*> inputs;
    Vars args;
    for (const Var& arg : binding.args) {
      inputs.push_back(find(arg));
      if (inputs.back() == nullptr && locals_.has(arg)) return;
      args.push_back(inputs.back() != nullptr ? inputs.back()->steps : rewriter_.map(arg));
    }
    const std::optional<Steps> steps = choose_steps(binding, inputs);
    const auto definition = steps ? define_one_step(binding, inputs, args, *steps) : std::nullopt;
    if (!definition || !(is_product || can_hoist(*definition, inputs, *steps))) return;

    Vars results;
    if (binding.op.is<ops::Reshape>() && steps->are_shared) {
      Shape shape = definition->stages().back().shape;
      shape.insert(shape.begin(), steps->count);
      results = {emit(ops::Reshape{shape}, args)};
    } else {
      const auto op = steps->are_shared ? std::optional(rewriter_.map(binding.op)) : std::nullopt;
      results = emit_stages(builder_, op, for_all_steps(*definition, inputs, *steps),
                            definition->result_sources(), args);
    }
    for (size_t i = 0; i < results.size() && results[i]; ++i)
      sequences_.emplace(binding.results[i], Sequence{results[i], steps->index, steps->all_used});
  }

  /// What a new sequence has along its first axis.
  struct Steps {
    Dim count;
    Dim index;
    bool all_used;
    /// Whether they are those of its inputs. Otherwise they are the loop's iterations.
    bool are_shared;
  };

  static Dim step_symbol() { return symbol("_step"); }

  /// In the new function, with `step_symbol` for the loop's index.
  Dim outside(const Dim& size) const {
    return rewriter_.map(size.substitute({{loop_.index.name(), step_symbol()}}));
  }

  bool needs_only_index(SymbolNames symbols) const {
    std::erase(symbols, loop_.index.name());
    return !locals_.has_any(symbols);
  }

  std::optional<Steps> choose_steps(const Binding& binding,
                                    std::vector<const Sequence*> inputs) const {
    std::erase(inputs, nullptr);
    const SymbolNames symbols = binding.op.symbols();
    if (!locals_.has_any(symbols)) {
      if (inputs.empty()) return std::nullopt;
      const auto keeps_step = [&](const Sequence* each) {
        return each->index == inputs[0]->index && length(*each) == length(*inputs[0]);
      };
      if (std::ranges::all_of(inputs, keeps_step))
        return Steps{length(*inputs[0]), inputs[0]->index, inputs[0]->all_used, true};
    }
    const auto follows_index = [&](const Sequence* each) {
      return needs_only_index(each->index.symbols());
    };
    if (!needs_only_index(symbols) || !std::ranges::all_of(inputs, follows_index))
      return std::nullopt;
    return Steps{builder_.facts().simplify(max(rewriter_.map(loop_.trips), 0)), loop_.index, true,
                 false};
  }

  Dim length(const Sequence& sequence) const { return builder_.shape_of(sequence.steps)[0]; }

  /// Nothing unless all that it requires is known before the loop, for every step.
  std::optional<Definition> define_one_step(const Binding& binding,
                                            const std::vector<const Sequence*>& inputs,
                                            const Vars& args, const Steps& steps) const {
    Analyzer facts = builder_.facts();
    if (steps.count == 0) return std::nullopt;
    if (!steps.are_shared) facts.declare_index(step_symbol(), steps.count);
    std::vector<Type> types;
    for (size_t i = 0; i < args.size(); ++i) {
      TensorType type = builder_.type_of(args[i]);
      if (inputs[i] != nullptr) {
        const Dim step = outside(inputs[i]->index);
        if (!steps.are_shared && !facts.proves(ge(step, 0) && lt(step, type.shape[0])))
          return std::nullopt;
        type.shape.erase(type.shape.begin());
      }
      types.emplace_back(type);
    }
    Definition definition(types, facts);
    try {
      binding.op.map_dims([&](const Dim& size) { return outside(size); }).define(definition);
    } catch (const Error&) {
      return std::nullopt;  // A requirement is refuted.
    }
    const bool has_fixed_shapes = std::ranges::none_of(definition.stages(), [](const auto& stage) {
      return std::ranges::any_of(stage.shape,
                                 [](const Dim& size) { return size.uses(step_symbol().name()); });
    });
    const auto is_argument = [&](int64_t source) { return source < std::ssize(args); };
    if (!definition.requirements().empty() || !has_fixed_shapes ||
        std::ranges::any_of(definition.result_sources(), is_argument)) {
      return std::nullopt;
    }
    return definition;
  }

  /// A lookup must not fail in a step that the loop leaves out. Any other stage must be no larger
  /// than what it reads of the sequences, since all its steps are then in memory at once.
  static bool can_hoist(const Definition& definition, const std::vector<const Sequence*>& inputs,
                        const Steps& steps) {
    constexpr double most_overlap = 8;
    const SizeHints hints;
    double room = 1;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double size = hints.nominal(sizes_of(definition.arguments()[i]));
      room += inputs[i] != nullptr ? size
              : steps.are_shared   ? 0
                                   : most_overlap * size / hints.nominal(steps.count);
    }
    return std::ranges::all_of(definition.stages(), [&](const Definition::Stage& stage) {
      if (!nodes_of_kind({stage.value}, Expr::Kind::Lookup).empty()) return steps.all_used;
      return hints.nominal(stage.shape) <= room;
    });
  }

  /// The stages, each with a first axis for the steps.
  std::vector<Definition::Stage> for_all_steps(const Definition& definition,
                                               const std::vector<const Sequence*>& inputs,
                                               const Steps& steps) const {
    std::vector<Definition::Stage> stages;
    for (auto [shape, value] : definition.stages()) {
      value = transform({value}, [&](const Expr& node) {
        if (node.kind() != Expr::Kind::Load) return node;
        const bool is_stage = node.source() >= std::ssize(inputs);
        if (!is_stage && inputs[node.source()] == nullptr) return node;
        Index index = node.index();
        index.insert(index.begin(), is_stage || steps.are_shared
                                        ? step_symbol()
                                        : outside(inputs[node.source()]->index));
        return load(node.dtype(), node.source(), index);
      })[0];
      Substitution shifted{{step_symbol().name(), axis_symbol(0)}};
      for (size_t axis = 0; axis < shape.size(); ++axis)
        shifted[axis_symbol(axis).name()] = axis_symbol(axis + 1);
      shape.insert(shape.begin(), steps.count);
      stages.push_back({shape, substitute(value, shifted)});
    }
    return stages;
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
    while (maker != nullptr && !maker->args.empty() && locals.has(maker->args[0]))
      maker = flow.producer(maker->args[0]);
    const auto* take = maker != nullptr ? maker->op.as<ops::Take>() : nullptr;
    const auto is_check = [&](const Binding& each) {
      return each.op.is<ops::Check>() && locals.are_used_by(each);
    };
    if (loop.op.as<ops::Loop>()->conditional) {
      remarks.declined(*product, "the loop's trip count depends on data");
    } else if (locals.has(product->args[1])) {
      remarks.declined(*product, "its second operand is computed in the loop");
    } else if (product->args[1].tensor().rank() != 2) {
      remarks.declined(*product, "its second operand has batch axes");
    } else if (take != nullptr && std::ranges::any_of(loop.blocks[0]->bindings, is_check)) {
      remarks.declined(*product, "the loop is not known to stay within the sequence");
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

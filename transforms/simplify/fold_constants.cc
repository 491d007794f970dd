// Evaluates at compile time each subgraph whose inputs are all constants.
//
//   d = matmul(a, b)       // a, b and w are constants
//   v = add(w, d)     =>   v = constant(value=f32[4, 8]{...})
//   y = matmul(x, v)       y = matmul(x, v)
//
// It applies to operators that have stages, no effects and no symbols. A result is stored unless it
// bloats the model: it has more than 4096 elements and twice as many as the constants that it comes
// from, and is cheap to compute, as a broadcast is. Such a value is still evaluated if a stored one
// needs it. The pass declines arithmetic on 16-bit floats, and leaves to run time an evaluation
// that fails. It widens a matrix of 8-bit codes only as a compute, so that narrow-products first
// has its chance to keep them narrow. It repeats if a symbol has become a constant, since that may
// decide sizes and branches.

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/expr_rewrite.h"
#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/precision.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

using Tensors = std::vector<Tensor>;

constexpr double most_elements_of_small = 4096;
/// For a value that is larger than what it comes from: the most elements that are stored to save
/// its sums, or evaluated for a smaller result. Transcendental functions save less.
constexpr double most_added_elements = 1 << 24;
constexpr double most_tabulated_elements = 1 << 18;

bool widens_codes(const Binding& binding, const Definition& definition) {
  if (binding.op.is<ops::Compute>() || binding.args.empty()) return false;
  const TensorType& codes = binding.args[0].tensor();
  return codes.rank() >= 2 && is_integer(codes.dtype) && size_of(codes.dtype) == 1 &&
         size_of(definition.stages().back().value.dtype()) > 1;
}

/// How many results are worth storing, however few constants they come from.
double worth_storing(const Definition& definition) {
  constexpr int64_t least_costly_terms = 4;
  Exprs values;
  for (const Definition::Stage& stage : definition.stages()) values.push_back(stage.value);
  double most = most_elements_of_small;
  for (const Expr& node : post_order(values)) {
    if (node.kind() == Expr::Kind::Reduce &&
        element_count(node.extents()).constant().value_or(0) >= least_costly_terms) {
      return most_added_elements;
    }
    if (node.is(Fn::Power) ||
        (node.kind() == Expr::Kind::Apply && node.fn() >= Fn::Exp && node.fn() <= Fn::Log1p)) {
      most = most_tabulated_elements;
    }
  }
  return most;
}

/// Whether the result is the argument's memory under another shape.
bool only_reshapes(const Binding& binding) {
  const auto* view = binding.op.as<ops::View>();
  if (view == nullptr) return binding.op.is<ops::Reshape>();
  const TensorType& source = binding.args[0].tensor();
  return view->dtype == source.dtype && view->byte_offset == 0 &&
         element_count(view->shape) == element_count(source.shape);
}

/// Decides from the types alone which bindings to evaluate, and which of those to replace.
class FoldingPlan {
 public:
  FoldingPlan(const Block& body, const Dataflow& flow) : flow_(flow) {
    for_each_binding(body, [&](const Binding& binding) { add(binding); });
    for (const Binding* binding : std::views::reverse(order_)) {
      const Step& user = steps_.at(binding);
      for (const Var& arg : binding->args) {
        Step& step = steps_.at(flow.producer(arg));
        step.is_needed |= user.is_needed;
      }
    }
  }

  bool evaluates(const Binding& binding) const {
    return steps_.contains(&binding) && steps_.at(&binding).is_needed;
  }
  bool stores(const Binding& binding) const { return steps_.at(&binding).is_stored; }

 private:
  struct Step {
    double size = 0;
    /// These three are over it and the values before it that are not stored.
    double source_size = 0;
    double largest = 0;
    double worth = most_elements_of_small;

    bool is_stored = false;
    bool is_needed = false;
  };

  void add(const Binding& binding) {
    Step step;
    for (const Var& arg : binding.args) {
      const auto found = steps_.find(flow_.producer(arg));
      if (found == steps_.end()) return;
      const Step& before = found->second;
      step.source_size +=
          before.is_stored ? SizeHints().nominal(arg.tensor().shape) : before.source_size;
      if (before.is_stored) continue;
      step.largest = std::max({step.largest, before.largest, before.size});
      step.worth = std::max(step.worth, before.worth);
    }
    for (const Var& result : binding.results) {
      if (!result.is_tensor() || !static_shape(result.tensor().shape)) return;
      step.size += SizeHints().nominal(result.tensor().shape);
    }
    if (binding.op.is<ops::Constant>()) {
      step.is_stored = true;
    } else {
      if (!binding.op.symbols().empty()) return;
      if (!only_reshapes(binding)) {
        const std::optional<Definition> definition = stages_of(binding);
        if (!definition || needs_widening(binding.op, *definition) ||
            (!definition->stages().empty() && widens_codes(binding, *definition))) {
          return;
        }
        step.worth = std::max(step.worth, worth_storing(*definition));
      }
      step.is_stored = step.size <= std::max(step.worth, 2 * step.source_size) &&
                       step.largest <= std::max(step.size, most_added_elements);
    }
    step.is_needed = step.is_stored;
    steps_.emplace(&binding, step);
    order_.push_back(&binding);
  }

  const Dataflow& flow_;
  std::unordered_map<const Binding*, Step> steps_;
  std::vector<const Binding*> order_;
};

/// One round of folding. It frees each intermediate as soon as all its users are evaluated.
class Folding {
 public:
  Folding(const Block& body, const Evaluator& evaluator)
      : dataflow_(body), plan_(body, dataflow_), evaluator_(evaluator) {
    for_each_binding(body, [&](const Binding& binding) { visit(binding); });
  }

  bool evaluated_any() const { return evaluated_any_; }
  /// Whether a symbol has become a constant, which may settle sizes and branches.
  bool settles_symbol() const { return settles_symbol_; }

  Replacement replace(BlockBuilder& builder, const Binding& binding) const {
    if (!folded_.contains(&binding)) return unchanged;
    Vars results;
    for (const Var& result : binding.results) {
      const auto found = known_.find(result);
      results.push_back(found != known_.end() ? builder.constant(found->second.value) : Var());
    }
    return results;
  }

 private:
  struct Known {
    Tensor value;
    size_t uses_left;
  };

  void visit(const Binding& binding) {
    if (const auto* constant = binding.op.as<ops::Constant>()) {
      record(binding, {constant->value});
      return;
    }
    const bool reads_integer = binding.op.is<ops::ReadInteger>();
    if (!reads_integer && !plan_.evaluates(binding)) return;
    Tensors args;
    for (const Var& arg : binding.args) {
      const auto found = known_.find(arg);
      if (found == known_.end()) return;
      args.push_back(found->second.value);
    }
    settles_symbol_ |= reads_integer;
    if (reads_integer) return;
    try {
      record(binding,
             only_reshapes(binding)
                 ? Tensors{args[0].reshaped(*static_shape(binding.results[0].tensor().shape))}
                 : evaluator_(binding.op, args));
      evaluated_any_ |= plan_.stores(binding);
    } catch (const Error&) {
      return;  // Only a call that reaches this operator should fail.
    }
  }

  void record(const Binding& binding, const Tensors& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const size_t uses = dataflow_.users(binding.results[i]).size();
      if (uses > 0) known_.emplace(binding.results[i], Known{results[i], uses});
    }
    if (!plan_.stores(binding)) return;
    folded_.insert(&binding);
    release_arguments(binding);
  }

  /// A value that is evaluated but not stored goes only with its last user, and keeps its own
  /// arguments until then.
  void release_arguments(const Binding& last_user) {
    std::vector<const Binding*> pending{&last_user};
    while (!pending.empty()) {
      const Binding* user = pending.back();
      pending.pop_back();
      for (const Var& arg : user->args) {
        if (--known_.at(arg).uses_left > 0) continue;
        known_.erase(arg);
        const Binding* maker = dataflow_.producer(arg);
        const auto is_used = [&](const Var& result) { return known_.contains(result); };
        if (std::ranges::none_of(maker->results, is_used) && folded_.insert(maker).second)
          pending.push_back(maker);
      }
    }
  }

  Dataflow dataflow_;
  FoldingPlan plan_;
  const Evaluator& evaluator_;
  std::unordered_map<Var, Known> known_;
  std::unordered_set<const Binding*> folded_;
  bool evaluated_any_ = false;
  bool settles_symbol_ = false;
};

}  // namespace

Function fold_constants(const Function& function) {
  return fold_constants_with(function, evaluate);
}

Function fold_constants_with(const Function& function, const Evaluator& evaluator) {
  Function current = function;
  while (true) {
    const Folding folding(*current.body, evaluator);
    if (!folding.evaluated_any()) return current;
    current = rewrite(current, [&](Rewriter& rewriter, const Call& call) {
      return folding.replace(rewriter.builder(), call.original);
    });
    if (!folding.settles_symbol()) return current;
  }
}

}  // namespace supple

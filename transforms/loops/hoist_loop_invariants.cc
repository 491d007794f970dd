#include <algorithm>
#include <map>
#include <set>

#include "arith/measures.h"
#include "ir/expr_rewrite.h"
#include "ir/kernel.h"
#include "ir/ops/core.h"
#include "ir/ops/fits.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

using SymbolSet = std::set<std::string>;

/// Which symbols the facts of a function tie together: given `m >= n`, `n >= 1` also tells of `m`.
class Ties {
 public:
  explicit Ties(const Block& body) {
    for (const Var& param : body.params) {
      for (const Dim& size : sizes_of(param.type())) tie(size.symbols());
    }
    for_each_binding(body, [&](const Binding& binding) {
      if (!binding.op.is<ops::Check>() && binding.blocks.empty()) return;
      const auto* check = binding.op.as<ops::Check>();
      SymbolNames names = check != nullptr ? check->condition.symbols() : binding.op.symbols();
      if (const auto* loop = binding.op.as<ops::Loop>()) names.push_back(loop->index.name());
      tie(names);
    });
  }

  /// Adds `names` to `symbols`, and all that are tied to them.
  void add(SymbolNames names, SymbolSet& symbols) const {
    while (!names.empty()) {
      const std::string name = std::move(names.back());
      names.pop_back();
      const auto found = neighbours_.find(name);
      if (!symbols.insert(name).second || found == neighbours_.end()) continue;
      names.insert(names.end(), found->second.begin(), found->second.end());
    }
  }

 private:
  void tie(const SymbolNames& names) {
    for (const std::string& name : names) {
      neighbours_[name].insert(names[0]);
      neighbours_[names[0]].insert(name);
    }
  }

  std::map<std::string, SymbolSet> neighbours_;
};

bool checks_index(const loops::Body& body) {
  return std::ranges::any_of(body, [](const loops::Stmt& stmt) {
    if (const auto* loop = stmt.as<loops::For>()) return checks_index(loop->body);
    if (const auto* branch = stmt.as<loops::Branch>()) {
      return checks_index(branch->if_true) || checks_index(branch->if_false);
    }
    return stmt.as<loops::CheckIndex>() != nullptr;
  });
}

/// Whether an operator whose requirements hold can still fail, on its data or by overflow.
bool may_fail(const Op& op, const Definition& definition) {
  for (const Attribute& attribute : op.attributes()) {
    auto* const* kernel = std::get_if<loops::KernelRef*>(&attribute.field);
    if (kernel != nullptr && checks_index((**kernel)->body)) return true;
  }
  Exprs values;
  for (const Definition::Stage& stage : definition.stages()) values.push_back(stage.value);
  const auto may_overflow = [](const Expr& formula) {
    return arith::overflows_easily(formula.index()[0]);
  };
  return !nodes_of_kind(values, Expr::Kind::Lookup).empty() ||
         std::ranges::any_of(nodes_of_kind(values, Expr::Kind::IndexValue), may_overflow) ||
         std::ranges::any_of(definition.arguments(), [](const Type& type) {
           return std::holds_alternative<ArrayType>(type);
         });
}

/// Whether a definition's requirements are all that keeps its reads in bounds. Kernels, views and
/// expressions given as attributes may instead rest on the facts where they were made.
bool states_its_needs(const Op& op, const Definition& definition) {
  return !definition.result_sources().empty() &&
         std::ranges::none_of(op.attributes(), [](const Attribute& attribute) {
           return std::holds_alternative<Exprs*>(attribute.field);
         });
}

/// Decides what may leave one loop. The builder stands just before that loop.
class LoopExit {
 public:
  LoopExit(Rewriter& rewriter, const Call& call, const Ties& ties)
      : rewriter_(rewriter), builder_(rewriter.builder()), ties_(ties), locals_(call.original) {
    const auto& loop = *call.op.as<ops::Loop>();
    Cond runs = ge(loop.trips, 1);
    if (loop.conditional) {
      const auto first = builder_.contents(call.args[0]);
      runs = runs && (first ? ne(first->at(0), 0) : Cond(false));
    }
    surely_runs_ = builder_.facts().proves(runs);
    closed_ =
        builder_.facts().proves(lt(loop.trips, 1)) || holds_effect(call.original, Effect::Mutates);
    if (!surely_runs_) ties_.add(call.original.op.symbols(), constrained_);
  }

  /// Emits a binding of the body here, if it may leave. Each must be tried in turn.
  bool try_to_emit(const Binding& binding) {
    if (!closed_ && !locals_.are_used_by(binding) && is_safe_outside(binding)) {
      emit(binding);
      return true;
    }
    if (const auto* check = binding.op.as<ops::Check>()) {
      ties_.add(check->condition.symbols(), constrained_);
    }
    return false;
  }

 private:
  bool is_safe_outside(const Binding& binding) const {
    bool may_draw = false;
    for_each_within(binding, [&](const Binding& each) {
      may_draw = may_draw || each.op.effect() == Effect::Random || each.op.is<ops::Invoke>();
    });
    if (may_draw) return false;
    if (!binding.blocks.empty()) return surely_runs_ && !may_rest_on_body(binding);
    if (binding.op.is<ops::ReadInteger>()) return true;
    if (binding.op.is<ops::Fits>()) return surely_runs_;
    const Op op = rewriter_.map(binding.op);
    if (const auto* check = op.as<ops::Check>()) {
      return surely_runs_ && builder_.facts().decide(check->condition) != Answer::No;
    }
    // Checks come before what needs them, so an open requirement is one that the body settles.
    const auto definition = define_if_proved(builder_, op, rewriter_.map(binding.args));
    return definition && (surely_runs_ || !may_fail(op, *definition)) &&
           (states_its_needs(op, *definition) || !may_rest_on_body(binding));
  }

  /// Whether what the body alone knows could have gone into `binding`.
  bool may_rest_on_body(const Binding& binding) const {
    bool rests = false;
    auto note = [&](const SymbolNames& names) {
      for (const std::string& name : names) rests = rests || constrained_.contains(name);
    };
    for_each_within(binding, [&](const Binding& each) { note(each.op.symbols()); });
    for_each_use(binding, [&](const Var& value) {
      map_dims(value.type(), [&](const Dim& size) {
        note(size.symbols());
        return size;
      });
      rests = rests || loosened_.contains(value);
    });
    return rests;
  }

  void emit(const Binding& binding) {
    rewriter_.visit(binding);
    locals_.remove(binding);
    auto simplify = [&](const Dim& size) { return builder_.facts().simplify(size); };
    auto map = [&](const Dim& size) { return simplify(rewriter_.map(size)); };
    for (const Var& result : binding.results) {
      if (map_dims(result.type(), map) != map_dims(rewriter_.map(result).type(), simplify)) {
        loosened_.insert(result);
      }
    }
  }

  Rewriter& rewriter_;
  BlockBuilder& builder_;
  const Ties& ties_;
  LoopLocals locals_;
  bool surely_runs_ = false;
  bool closed_ = false;
  /// The symbols of which the body knows more, so far, than is known before the loop.
  SymbolSet constrained_;
  /// Values that have left, and whose old types rested on such knowledge.
  std::unordered_set<Var> loosened_;
};

/// Moves bindings out of the innermost loop around them. Gives nothing if none can move.
std::optional<Function> hoist_one_level(const Function& function) {
  const Ties ties(*function.body);
  std::unordered_set<const Binding*> hoisted;
  Function result = rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    if (hoisted.contains(&call.original)) return rewriter.map(call.original.results);
    if (!call.op.is<ops::Loop>()) return unchanged;
    LoopExit exit(rewriter, call, ties);
    for (const Binding& binding : call.original.blocks[0]->bindings) {
      hoisted.erase(&binding);  // An earlier trial of an outer loop may have decided otherwise.
      if (exit.try_to_emit(binding)) hoisted.insert(&binding);
    }
    rewriter.builder().set_origin(call.original.origin);
    return unchanged;
  });
  return hoisted.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace

Function hoist_loop_invariants(const Function& function) {
  Function current = function;
  for (int64_t level = loop_depth(*function.body); level > 0; --level) {
    auto hoisted = hoist_one_level(current);
    if (!hoisted) break;
    current = std::move(*hoisted);
  }
  return current;
}

}  // namespace supple

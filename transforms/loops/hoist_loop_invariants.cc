// Moves loop-invariant bindings out of their loops, one level of nesting at a time.
//
//   loop t < T:                   e = exp(w)
//     e = exp(w)            =>    loop t < T:
//     h = add(h, e)                 h = add(h, e)
//
// It applies to a binding that uses nothing from the loop and draws no random numbers. One that may
// fail moves only if the loop surely runs, and none moves that relies on a fact of the loop's body.
// It costs a longer lifetime for the result, and wasted work if the loop runs zero times.

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <unordered_map>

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
    never_runs_ = builder_.facts().proves(lt(loop.trips, 1));
    closed_ = never_runs_ || holds_effect(call.original, Effect::Mutates);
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

  /// For a binding that could not leave. It is empty unless that does loop-invariant work.
  std::string_view why_it_stays(const Binding& binding) const {
    const bool works = !binding.results.empty() && binding.results[0].is_tensor() &&
                       binding.op.effect() == Effect::None &&
                       (!binding.args.empty() || !binding.blocks.empty());
    if (!works || never_runs_ || may_draw(binding) || locals_.are_used_by(binding)) return {};
    if (closed_) return "the loop updates tensors in place";
    return surely_runs_ ? "it may rely on a check in the loop's body"
                        : "the loop may run zero times, and then it is not known to be safe to run";
  }

 private:
  static bool may_draw(const Binding& binding) {
    bool draws = false;
    for_each_within(binding, [&](const Binding& each) {
      draws = draws || each.op.effect() == Effect::Random || each.op.is<ops::Invoke>();
    });
    return draws;
  }

  bool is_safe_outside(const Binding& binding) const {
    if (may_draw(binding)) return false;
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
  bool never_runs_ = false;
  bool closed_ = false;
  /// The symbols of which the body knows more, so far, than is known before the loop.
  SymbolSet constrained_;
  /// Values that have left, and whose old types rested on such knowledge.
  std::unordered_set<Var> loosened_;
};

/// Moves bindings out of the innermost loop around them. Gives nothing if none can move.
/// `is_last` says that there will be no further round, so what stays now stays for good.
std::optional<Function> hoist_one_level(const Function& function, const Remarks& remarks,
                                        bool is_last) {
  const Ties ties(*function.body);
  std::unordered_set<const Binding*> hoisted;
  std::unordered_map<const Binding*, std::string_view> reasons;
  Function result = rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    if (hoisted.contains(&call.original)) return rewriter.map(call.original.results);
    if (!call.op.is<ops::Loop>()) return unchanged;
    LoopExit exit(rewriter, call, ties);
    for (const Binding& binding : call.original.blocks[0]->bindings) {
      hoisted.erase(&binding);  // An earlier trial of an outer loop may have decided otherwise.
      const bool leaves = exit.try_to_emit(binding);
      if (leaves) hoisted.insert(&binding);
      if (remarks.wanted())
        reasons[&binding] = leaves ? std::string_view() : exit.why_it_stays(binding);
    }
    rewriter.builder().set_origin(call.original.origin);
    return unchanged;
  });
  if (!reasons.empty() && (is_last || hoisted.empty())) {
    for_each_binding(*function.body, [&](const Binding& binding) {
      if (!reasons[&binding].empty()) remarks.declined(binding, reasons[&binding]);
    });
  }
  return hoisted.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace

Function hoist_loop_invariants(const Function& function, const Remarks& remarks) {
  const Remarks stays = remarks.with_outcome("is loop-invariant, but stays in its loop");
  Function current = function;
  for (int64_t level = loop_depth(*function.body); level > 0; --level) {
    auto hoisted = hoist_one_level(current, stays, level == 1);
    if (!hoisted) break;
    current = std::move(*hoisted);
  }
  return current;
}

}  // namespace supple

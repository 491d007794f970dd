#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "ir/block_builder.h"
#include "ir/ops/core.h"

namespace supple {

/// What a rule is asked about: one binding of the old function. `op` and `args` are already mapped
/// to the new function, so they can be emitted; `original` is for looking up an analysis of the old
/// one. An argument is null if the rule replaced it with null.
struct Call {
  const Binding& original;
  Op op;
  Vars args;
};

/// A rule's answer: `unchanged` to copy the binding, or a new value for each of its results, of the
/// same type. A value may be null if nothing uses it.
using Replacement = std::optional<Vars>;
inline constexpr std::nullopt_t unchanged = std::nullopt;

/// Copies a function into a builder, binding by binding, and lets a rule replace each. Functions
/// are immutable, so this is how a pass changes one; most just call `rewrite`, below. A loop's body
/// is rebuilt until its types settle, so a rule may see its bindings more than once.
class Rewriter {
 public:
  using Rule = std::function<Replacement(Rewriter&, const Call&)>;

  /// Without a rule, every binding is copied.
  explicit Rewriter(BlockBuilder& builder, Rule rule = {})
      : builder_(builder), rule_(std::move(rule)) {}

  BlockBuilder& builder() { return builder_; }

  /// The new function's version of an old value, size or operator. A value not yet visited is null.
  Var map(const Var& old) const;
  Vars map(const Vars& old) const;
  Dim map(const Dim& old) const { return old.substitute(symbols_); }
  Op map(const Op& old) const;

  /// Sets what `map` gives for an old value or symbol from now on.
  void bind(const Var& old, const Var& value) { values_[old] = value; }
  void bind_symbol(const Dim& old, const Dim& value) { symbols_[old.name()] = value; }
  /// Binds the parameters of `block` to `args`, and the symbols in their types to match.
  void enter(const Block& block, const Vars& args);
  /// Emits one old binding through the rule, and binds its results.
  void visit(const Binding& binding);
  /// Emits an old block through the rule, with `args` as its parameters, and gives its results.
  Vars inline_block(const Block& block, const Vars& args = {});
  /// Emits the call as it is. The rule still applies within its blocks.
  Vars copy(const Call& call);

 private:
  BlockBuilder& builder_;
  Rule rule_;
  std::unordered_map<Var, Var> values_;
  Substitution symbols_;
};

/// Emits a loop with the trip count and kind of `loop`, but other carried values and another body.
Vars rebuild_loop(BlockBuilder& builder, const ops::Loop& loop, const Vars& initial,
                  const BlockBuilder::LoopBody& body);

/// Declares the parameters of `function`, with `sizes` in place of some of their symbols.
Vars copy_parameters(BlockBuilder& builder, const Function& function,
                     const Substitution& sizes = {});

/// The function with `rule` applied to each binding, in program order, also within the blocks that
/// it copies. Producers that lose their last use stay until dead code elimination.
Function rewrite(const Function& function, const Rewriter::Rule& rule);

/// Applies `rule(builder, op, args)`, which gives a Replacement, to each call of the operator T.
template <Operator T, class Rule>
Function rewrite(const Function& function, const Rule& rule) {
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    const T* op = call.op.as<T>();
    if (op == nullptr) return unchanged;
    return rule(rewriter.builder(), *op, call.args);
  });
}

}  // namespace supple

#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/block_builder.h"

/// Questions that several passes ask about a graph.
namespace supple {

/// The producer and the users of each value in a block and its nested blocks. It points into the
/// block, which must outlive it. In a rewrite, ask it about `call.original`, not about new values.
class Dataflow {
 public:
  explicit Dataflow(const Block& block);

  /// Null for a parameter, or a value from outside the block.
  const Binding* producer(const Var& value) const;
  /// Null unless the value is a Constant.
  const Tensor* constant(const Var& value) const;
  /// One entry for each use. It is null where the value is the result of a block.
  const std::vector<const Binding*>& users(const Var& value) const;
  bool is_used_once(const Var& value) const { return users(value).size() == 1; }

 private:
  void scan(const Block& block);

  std::unordered_map<Var, const Binding*> producers_;
  std::unordered_map<Var, std::vector<const Binding*>> users_;
};

/// A loop's index, and the values and symbols that its body defines. All others are loop-invariant.
class LoopLocals {
 public:
  explicit LoopLocals(const Binding& loop);

  bool has(const Var& value) const { return values_.contains(value); }
  bool has_any(const SymbolNames& symbols) const;
  bool has_any(const Shape& sizes) const;
  /// Whether `binding`, or anything in its blocks, uses one of these values or symbols.
  bool are_used_by(const Binding& binding) const;
  /// Notes that `binding` has been hoisted out of the loop, so that its results are invariant.
  void remove(const Binding& binding);

 private:
  std::unordered_set<Var> values_;
  std::unordered_set<std::string> symbols_;
};

/// What the body of a Lambda uses from outside, in the order of first use.
struct Captures {
  Vars values;
  Shape symbols;
};
Captures captures_of(const Binding& lambda);

/// Whether `binding`, which may be null, is directly in `block`, and not in a nested block.
bool holds(const Block& block, const Binding* binding);
/// Calls `visit` on `binding`, and then on each binding within its blocks.
void for_each_within(const Binding& binding, const std::function<void(const Binding&)>& visit);
/// Whether `binding`, or one within its blocks, has that effect.
bool holds_effect(const Binding& binding, Effect effect);
/// The depth of the deepest loop nest in `block`.
int64_t loop_depth(const Block& block);

/// The binding's definition without any facts, if its operator has stages.
std::optional<Definition> stages_of(const Binding& binding);
/// The definition of `op` on `args`, if the facts prove all its requirements. Gives nothing if they
/// don't, or if an argument is null.
std::optional<Definition> define_if_proved(const BlockBuilder& builder, const Op& op,
                                           const Vars& args);
/// Emits `op` only if it needs no run-time check, so that a rewrite adds no way to fail. Gives null
/// otherwise.
Var emit_if_proved(BlockBuilder& builder, const Op& op, const Vars& args);

}  // namespace supple

#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/block_builder.h"

/// Questions that several passes ask about a graph.
namespace supple {

/// Where the values of a block, and of the blocks within it, are made and used.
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

/// The values and symbols that only exist in the body of a loop.
class LoopLocals {
 public:
  explicit LoopLocals(const Binding& loop);

  bool has(const Var& value) const { return values_.contains(value); }
  bool has_any(const SymbolNames& symbols) const;
  bool has_any(const Shape& sizes) const;
  /// Whether `binding`, or anything in its blocks, uses one.
  bool are_used_by(const Binding& binding) const;
  /// Notes that a binding of the body has left it.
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

/// Whether `binding`, which may be null, is one of the block's own.
bool holds(const Block& block, const Binding* binding);
/// Calls `visit` on `binding`, and then on each binding within its blocks.
void for_each_within(const Binding& binding, const std::function<void(const Binding&)>& visit);
/// Whether `binding`, or one within its blocks, has that effect.
bool holds_effect(const Binding& binding, Effect effect);
/// How many loops the most deeply nested binding lies in.
int64_t loop_depth(const Block& block);

/// What `op` would mean here, if the facts prove all that it needs. Null arguments give nothing.
std::optional<Definition> define_if_proved(const BlockBuilder& builder, const Op& op,
                                           const Vars& args);
/// Emits such an operator, which adds no check. Gives null for any other.
Var emit_if_proved(BlockBuilder& builder, const Op& op, const Vars& args);

}  // namespace supple

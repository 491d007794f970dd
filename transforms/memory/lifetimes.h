#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/function.h"

namespace supple {

/// A binding's position. Each binding, and each block's end, is one step in program order.
struct Site {
  const Binding* binding;
  /// The binding around it, if any, and which of that one's blocks holds it.
  const Site* parent;
  size_t arm;
  int64_t begin;
  int64_t end;

  /// Whether its blocks may run more than once.
  bool repeats() const;
  bool is_in_lambda() const;
  /// Whether it lies in the same block as `other`, or within a binding there.
  bool is_in_block_of(const Site& other) const;
  /// Whether the two lie in opposite arms of one branch.
  bool excludes(const Site& other) const;
};

/// The lifetime of each value's memory in a lowered function.
class Lifetimes {
 public:
  explicit Lifetimes(const Block& body);

  const Site& site(const Binding& binding) const { return sites_.at(&binding); }
  /// The last step that uses `value` or anything that may refer to it: a view, an array, a closure,
  /// or a result of a branch or a loop. What a loop uses from outside lasts to its end.
  int64_t last_use(const Var& value) const { return values_.at(value).last_use; }
  /// Whether all of `symbols` have their values before `site` runs.
  bool are_known_at(const SymbolNames& symbols, const Site& site) const;

 private:
  struct Value {
    int64_t made = 0;
    int64_t last_use = 0;
    std::vector<Value*> refers_to;
  };

  void walk(const Block& block, const Site* parent, size_t arm);
  void visit(const Binding& binding, const Site* parent, size_t arm);
  void define(const Vars& values, const Shape& symbols);
  void use(const Var& value, const Site* parent);
  void link_results(const Binding& binding);
  void refer(const Var& value, const Var& to);
  void spread_uses();

  int64_t step_ = 0;
  std::unordered_map<const Binding*, Site> sites_;
  std::unordered_map<Var, Value> values_;
  std::unordered_map<std::string, int64_t> births_;
  /// Values that are used until the end of a loop around the use.
  std::vector<std::pair<Value*, const Site*>> held_;
};

}  // namespace supple

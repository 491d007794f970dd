#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "arith/dim.h"

namespace supple {

/// Inclusive bounds; a missing one is infinite.
struct Interval {
  std::optional<int64_t> low;
  std::optional<int64_t> high;
};

enum class Answer : uint8_t { No, Yes, Unknown };

/// Facts about symbols, and what follows from them. A copy is cheap and independent: make one to
/// enter a branch or a loop.
class Analyzer {
 public:
  Analyzer();

  /// Adds a fact. Where an equality can be solved for a symbol, `simplify` replaces that symbol
  /// from then on; of several, it picks the one that was declared last.
  void assume(const Cond& fact);
  /// Introduces a symbol, which fixes its age. An undeclared one counts as the newest.
  void declare(const Dim& symbol);
  /// Declares `index`, with `0 <= index < extent`.
  void declare_index(const Dim& index, const Dim& extent);

  /// An expression that is equal under the facts, and simpler if possible. Never calls the solver.
  Dim simplify(const Dim& dim) const;
  Cond simplify(const Cond& cond) const;
  Interval bounds(const Dim& dim) const;

  /// Yes if `cond` holds for all values that satisfy the facts, No if for none. Falls back on Z3.
  Answer decide(const Cond& cond) const;
  bool proves(const Cond& cond) const;
  bool proves_equal(const Dim& a, const Dim& b) const { return a == b || proves(eq(a, b)); }
  /// `sizes`, less those that are plainly never above another, so their maximum stays the same.
  std::vector<Dim> keep_largest(const std::vector<Dim>& sizes) const;
  /// Values that satisfy the facts and `cond`, if some can be found.
  std::optional<SymbolValues> example(const Cond& cond) const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace supple

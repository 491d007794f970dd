#pragma once

#include "arith/analyzer/facts.h"

namespace supple::arith {

/// Rebuilds expressions with the knowledge of some facts, and remembers the results.
class Simplifier final : public Knowledge {
 public:
  explicit Simplifier(const Facts& facts) : facts_(facts) {}

  Dim simplify(const Dim& dim);
  Cond simplify(const Cond& cond);
  /// Simplifies what is inside `cond`, without asking whether it is itself known.
  Cond simplify_inside(const Cond& cond);
  /// To be called when the facts have grown.
  void forget() { memo_ = {}; }

  Range range(const Dim& dim) override;
  Range range(const Atom& atom) override;
  std::span<const Dim> inequalities() const override { return facts_.inequalities; }
  std::span<const Multiple> multiples() const override { return facts_.multiples; }
  int index_depth(const SymbolNames& symbols) const override;
  bool non_negative(const Dim& dim) override;
  bool non_zero(const Dim& dim) override;

 private:
  /// Empty if the atom stays as it is.
  std::optional<Dim> simplify_atom(const Atom& atom);
  Dim rebuild(const Atom& atom);
  Dim cancel_exact_divisions(Dim sum);
  Dim apply_rewrites(const Dim& sum);
  /// Simplifies the result of an equality. Equalities may form a cycle, so this gives up at last.
  Dim simplify_again(const Dim& dim);
  std::optional<bool> look_up(const Cond& cond) const;
  std::optional<bool> value_of(const Cond& simplified);

  struct Memo {
    std::unordered_map<Dim, Dim> dims;
    std::unordered_map<Atom, std::optional<Dim>, AtomHash> atoms;
    std::unordered_map<Cond, Cond> conds;
    std::unordered_map<Atom, Range, AtomHash> ranges;
    std::unordered_map<Dim, bool> non_negative;
  };

  const Facts& facts_;
  Memo memo_;
  int rewrite_depth_ = 0;
};

}  // namespace supple::arith

#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/error.h"

namespace supple {

class Cond;
class Dim;
struct Term;

/// Names of symbols, sorted and without repeats.
using SymbolNames = std::vector<std::string>;
using Substitution = std::map<std::string, Dim>;
using SymbolValues = std::map<std::string, int64_t>;

/// An immutable integer expression: a size, an index or an offset. It is always in canonical form,
/// a polynomial over atoms, so `==` compares structure. Folding throws Error on overflow.
class Dim {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): integers are dimensions
  Dim(int64_t value = 0) : constant_(value) {}

  std::optional<int64_t> constant() const;
  bool is_symbol() const;
  /// The name of a lone symbol.
  const std::string& name() const;

  /// The expression is the sum of `terms()` and `constant_term()`.
  const std::vector<Term>& terms() const;
  int64_t constant_term() const;

  const SymbolNames& symbols() const;
  bool uses(const std::string& symbol_name) const;
  /// Replaces symbols, all at once. A size may only be replaced by what is never negative.
  Dim substitute(const Substitution& replacements) const;
  /// `values` must hold every symbol.
  int64_t evaluate(const SymbolValues& values) const;
  /// The `c` for which this is `c * symbol + rest`, if neither `c` nor `rest` uses the symbol.
  std::optional<Dim> coefficient_of(const std::string& symbol_name) const;

  size_t hash() const;
  std::string to_string() const;
  friend bool operator==(const Dim& a, const Dim& b);

  struct Node;

 private:
  friend struct DimAccess;
  std::shared_ptr<const Node> node_;  // The terms; null for a constant.
  int64_t constant_;
};

/// An immutable statement about integers, in canonical form, with negations pushed inwards.
class Cond {
 public:
  enum class Kind : uint8_t { True, False, NonNegative, Zero, NonZero, And, Or };

  Cond() : Cond(true) {}
  explicit Cond(bool value);

  Kind kind() const;
  std::optional<bool> constant() const;
  /// What NonNegative, Zero and NonZero compare with 0.
  const Dim& operand() const;
  /// The two or more parts of And and Or.
  const std::vector<Cond>& parts() const;

  const SymbolNames& symbols() const;
  bool uses(const std::string& symbol_name) const;
  Cond substitute(const Substitution& replacements) const;
  /// Rebuilds the condition with `change` applied to each compared operand.
  Cond map(const std::function<Dim(const Dim&)>& change) const;
  bool evaluate(const SymbolValues& values) const;

  size_t hash() const;
  std::string to_string() const;
  friend bool operator==(const Cond& a, const Cond& b);

  struct Node;

 private:
  friend struct DimAccess;
  std::shared_ptr<const Node> node_;
};

/// A factor that polynomial arithmetic can't look into.
class Atom {
 public:
  enum class Kind : uint8_t { Symbol, FloorDiv, Mod, Min, Max, Select };

  Kind kind() const;
  /// Of a Symbol.
  const std::string& name() const;
  /// Exactly two, for all kinds but Symbol. Select gives the first where its condition holds.
  const std::vector<Dim>& operands() const;
  /// Of a Select.
  const Cond& condition() const;

  Dim to_dim() const;
  size_t hash() const;
  friend bool operator==(const Atom& a, const Atom& b);

  struct Node;

 private:
  friend struct DimAccess;
  std::shared_ptr<const Node> node_;
};

/// `coefficient` times the product of `factors`, of which there is at least one.
struct Term {
  int64_t coefficient;
  std::vector<Atom> factors;

  Dim to_dim() const;
};

/// A size or an index: an unknown integer that is never negative. Equal names are one symbol.
/// A name that starts with '$' is the exception: it stands for an integer of either sign.
Dim symbol(std::string name);
inline bool may_be_negative(const std::string& symbol_name) { return symbol_name.starts_with('$'); }

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
/// Division rounds down and the remainder has the divisor's sign. Both are total: `x / 0` is 0 and
/// `x % 0` is x, so `x / n * n + x % n` is always x.
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
/// Rounds up, for a divisor above 0.
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim select(const Cond& condition, const Dim& if_true, const Dim& if_false);
/// The polynomial `q` with `q * b == a`, where cancelling factors finds one.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

Cond eq(const Dim& a, const Dim& b);
Cond ne(const Dim& a, const Dim& b);
Cond lt(const Dim& a, const Dim& b);
Cond le(const Dim& a, const Dim& b);
Cond gt(const Dim& a, const Dim& b);
Cond ge(const Dim& a, const Dim& b);
Cond operator&&(const Cond& a, const Cond& b);
Cond operator||(const Cond& a, const Cond& b);
Cond operator!(const Cond& a);

/// A total order by structure, the same in every process.
std::strong_ordering compare(const Dim& a, const Dim& b);
std::strong_ordering compare(const Cond& a, const Cond& b);

}  // namespace supple

template <>
struct std::hash<supple::Dim> {
  size_t operator()(const supple::Dim& dim) const { return dim.hash(); }
};
template <>
struct std::hash<supple::Cond> {
  size_t operator()(const supple::Cond& cond) const { return cond.hash(); }
};

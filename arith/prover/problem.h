#pragma once

#include <map>
#include <set>
#include <string>

#include "arith/premises.h"
#include "arith/prover/poly.h"

namespace supple::prover {

/// A Cond over polynomials. An And of nothing is true.
struct Formula {
  enum class Kind : uint8_t { NonNegative, Zero, NonZero, And, Or };
  Kind kind = Kind::And;
  Poly poly;
  std::vector<Formula> parts;

  bool evaluate(const int64_t* values) const;
  /// The newest variable in it, or 0.
  Variable newest() const;
  Formula operator!() const;
  bool operator==(const Formula&) const = default;
};

inline Formula at_least(const Poly& a, const Poly& b) {
  return {Formula::Kind::NonNegative, a - b};
}
inline Formula equal(const Poly& a, const Poly& b) { return {Formula::Kind::Zero, a - b}; }
inline Formula all_of(std::vector<Formula> parts) {
  return {Formula::Kind::And, 0, std::move(parts)};
}

/// What a variable stands for: an atom, with polynomials of older variables as its operands.
struct Definition {
  Atom::Kind kind = Atom::Kind::Symbol;
  Poly a;
  Poly b;
  /// Of a Mod: `a / b`.
  Poly quotient;
  /// Of a Select.
  Formula condition;

  bool operator==(const Definition&) const = default;
};

/// The indices, and the symbols whose definitions depend on one.
std::set<std::string> varying_symbols(std::span<const Premise> premises);

/// Premises and a goal, with a variable for each atom and each name replaced by its value.
struct Problem {
  Problem(std::span<const Premise> premises, const Cond& claim);

  /// By variable, so the first is unused.
  std::vector<Definition> definitions;
  /// What holds of the sizes, and the ranges of the indices. Both lists are by rising variable.
  std::vector<Formula> facts;
  /// The other facts, which single out some values of the indices.
  std::vector<Formula> conditions;
  Formula goal;
  std::map<std::string, Poly> symbols;

  bool operator==(const Problem&) const = default;
};

struct ProblemHash {
  size_t operator()(const Problem& problem) const {
    size_t hash = problem.goal.poly.hash();
    for (const Formula& fact : problem.facts) hash = hash * 31 + fact.poly.hash();
    for (const Formula& fact : problem.conditions) hash = hash * 31 + fact.poly.hash();
    return hash;
  }
};

}  // namespace supple::prover

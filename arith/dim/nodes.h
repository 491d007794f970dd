#pragma once

#include <mutex>
#include <span>

#include "arith/dim.h"
#include "arith/dim/range.h"

namespace supple {
namespace arith {

/// The symbols of a node, listed on first use: most intermediate results are never asked.
struct LazySymbols {
  std::once_flag once;
  SymbolNames names;
};

struct AtomHash {
  size_t operator()(const Atom& atom) const { return atom.hash(); }
};

}  // namespace arith

struct Dim::Node {
  std::vector<Term> terms;
  size_t hash = 0;
  arith::Range range;
  mutable arith::LazySymbols symbols;
};

struct Atom::Node {
  Kind kind = Kind::Symbol;
  std::string name;
  std::vector<Dim> operands;
  std::optional<Cond> condition;
  size_t hash = 0;
  int height = 0;
  arith::Range range;
  mutable arith::LazySymbols symbols;
};

struct Cond::Node {
  Kind kind = Kind::True;
  Dim operand;
  std::vector<Cond> parts;
  size_t hash = 0;
  mutable arith::LazySymbols symbols;
};

/// Makes nodes of parts that are in canonical form already, and reads what nodes cache.
struct DimAccess {
  static Dim sum(std::vector<Term> terms, int64_t constant);
  static Dim with_constant(Dim dim, int64_t constant);
  static Atom symbol(std::string name);
  static Atom atom(Atom::Kind kind, Dim a, Dim b, std::optional<Cond> condition = std::nullopt);
  static Cond cond(Cond::Kind kind, Dim operand, std::vector<Cond> parts = {});

  /// The bounds that hold without any facts.
  static arith::Range range(const Dim& dim);
  static arith::Range range(const Atom& atom) { return atom.node_->range; }
  /// 0 for a symbol; otherwise more than that of any atom inside.
  static int height(const Atom& atom) { return atom.node_->height; }
  static const SymbolNames& symbols(const Atom& atom);
  static std::strong_ordering compare(const Atom& a, const Atom& b);
};

namespace arith {

/// The order of a sum's terms: higher degrees first. Multiplying both sides preserves it.
std::strong_ordering compare_products(std::span<const Atom> a, std::span<const Atom> b);

/// The range of an atom other than a symbol, from those of its operands.
Range operation_range(Atom::Kind kind, Range a, Range b);

/// The range of a sum of terms, from those of their factors.
template <class AtomRange>
Range terms_range(std::span<const Term> terms, const AtomRange& atom_range) {
  Range sum = Range::exactly(0);
  for (const Term& term : terms) {
    Range product = Range::exactly(term.coefficient);
    for (const Atom& factor : term.factors) product = product * atom_range(factor);
    sum = sum + product;
  }
  return sum;
}

inline bool is_comparison(const Cond& cond) {
  return cond.kind() == Cond::Kind::NonNegative || cond.kind() == Cond::Kind::Zero ||
         cond.kind() == Cond::Kind::NonZero;
}

}  // namespace arith
}  // namespace supple

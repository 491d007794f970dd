// The canonical form of conditions.
#include <algorithm>

#include "arith/dim/polynomial.h"
#include "arith/dim/rules.h"

namespace supple {
namespace arith {
namespace {

using Kind = Cond::Kind;

/// Compares `terms + constant` with 0. The constant is wide, because the two sides of a
/// comparison may be further apart than 64 bits can say.
Cond normalize(Kind kind, const Dim& terms, Wide constant);

Cond normalize(Kind kind, const Dim& operand) {
  return normalize(kind, without_constant(operand), operand.constant_term());
}

/// Turns a comparison of a few booleans, which travel as selects of constants, into logic.
std::optional<Cond> expand_booleans(Kind kind, const Dim& operand) {
  constexpr size_t most_booleans = 3;
  const auto is_boolean = [](const Atom& atom) {
    return atom.kind() == Atom::Kind::Select && atom.operands()[0].constant() &&
           atom.operands()[1].constant();
  };
  const Atom& first = operand.terms().front().factors.front();
  if (!is_boolean(first)) return std::nullopt;
  const std::vector<Atom> atoms = atoms_of(operand);
  if (atoms.size() > most_booleans || !std::ranges::all_of(atoms, is_boolean)) return std::nullopt;
  const auto with_value = [&](const Dim& value) {
    const Dim sum = map_atoms(without_constant(operand), [&](const Atom& atom) {
      return atom == first ? std::optional(value) : std::nullopt;
    });
    return normalize(kind, without_constant(sum),
                     Wide{sum.constant_term()} + operand.constant_term());
  };
  const Cond if_true = with_value(first.operands()[0]);
  const Cond if_false = with_value(first.operands()[1]);
  const Cond& condition = first.condition();
  if (implies(if_false, if_true)) return if_false || (condition && if_true);
  if (implies(if_true, if_false)) return if_true || (!condition && if_false);
  return (condition && if_true) || (!condition && if_false);
}

/// The atom `x / n` if `operand` only compares that with a constant, for a constant `n` above 0.
const Atom* compared_quotient(const Dim& operand) {
  const Atom* atom = only_atom(operand);
  if (atom == nullptr || atom->kind() != Atom::Kind::FloorDiv) return nullptr;
  return atom->operands()[1].constant().value_or(0) > 0 ? atom : nullptr;
}

Cond normalize_inequality(const Dim& terms, Wide constant) {
  const int64_t divisor = content(terms);
  const bool rising = divisor > 0;
  constant = floor_div(constant, std::abs(divisor));
  // The primitive part is itself a 64-bit integer, so it can't make up for more than this.
  const Range reach = rising ? Range{lowest + 1, highest} : Range{lowest, highest - 1};
  if (constant < reach.low || constant > reach.high) return Cond(constant > 0);
  const Dim reduced = std::abs(divisor) == 1 ? terms : split(terms, std::abs(divisor)).quotient;
  const Dim operand = DimAccess::with_constant(reduced, narrow(constant));

  const Range range = DimAccess::range(operand);
  if (range.low >= 0 || range.high < 0) return Cond(range.low >= 0);
  if (auto logic = expand_booleans(Kind::NonNegative, operand)) return *logic;
  if (const Atom* quotient = compared_quotient(operand)) {
    const Dim& x = quotient->operands()[0];
    const Wide n = quotient->operands()[1].constant_term();
    if (rising) return normalize_inequality(without_constant(x), x.constant_term() + constant * n);
    return normalize_inequality(-without_constant(x), constant * n + n - 1 - x.constant_term());
  }
  if (range.high == 0) return normalize(Kind::Zero, operand);
  return DimAccess::cond(Kind::NonNegative, operand);
}

Cond normalize_equality(Kind kind, const Dim& terms, Wide constant) {
  const Cond unequal(kind == Kind::NonZero);
  const int64_t divisor = content(terms);
  if (constant % divisor != 0) return unequal;
  const Wide value = -constant / divisor;
  if (value < lowest || value > highest) return unequal;
  const Dim primitive = primitive_part(terms);
  const Dim operand = value == lowest ? add(-primitive, lowest) : add(primitive, narrow(-value));

  const Range range = DimAccess::range(primitive);
  if (!range.contains(narrow(value))) return unequal;
  if (auto logic = expand_booleans(kind, operand)) return *logic;
  // At the edge of a range an equality is also an inequality; only one form may stand for both.
  const bool at_low = range.has_low() && value == range.low;
  const bool at_high = range.has_high() && value == range.high;
  if (kind == Kind::NonZero) {
    if (at_low) return normalize_inequality(primitive, -value - 1);
    if (at_high) return normalize_inequality(-primitive, value - 1);
  } else if (compared_quotient(operand) != nullptr) {
    if (at_low) return normalize_inequality(-primitive, value);
    if (at_high) return normalize_inequality(primitive, -value);
  }
  return DimAccess::cond(kind, operand);
}

Cond normalize(Kind kind, const Dim& terms, Wide constant) {
  if (terms.constant()) {
    return Cond(kind == Kind::NonNegative ? constant >= 0
                                          : (constant == 0) == (kind == Kind::Zero));
  }
  return kind == Kind::NonNegative ? normalize_inequality(terms, constant)
                                   : normalize_equality(kind, terms, constant);
}

Cond compare_sides(Kind kind, const Dim& a, const Dim& b) {
  return comparison(kind, without_constant(a) - without_constant(b),
                    Wide{a.constant_term()} - b.constant_term());
}

/// +1 or -1 if the terms of `a` are that times the terms of `b`; otherwise 0.
int relative_sign(const Dim& a, const Dim& b) {
  const int sign =
      (a.terms().front().coefficient < 0) == (b.terms().front().coefficient < 0) ? 1 : -1;
  const auto matches = [&](const Term& x, const Term& y) {
    return x.coefficient == sign * y.coefficient && x.factors == y.factors;
  };
  return std::ranges::equal(a.terms(), b.terms(), matches) ? sign : 0;
}

bool comparison_implies(const Cond& premise, const Cond& goal) {
  const int sign = relative_sign(premise.operand(), goal.operand());
  if (sign == 0 || premise.kind() == Kind::NonZero) return false;
  // The goal's operand is `sign * (the premise's operand) + offset`.
  const Wide offset =
      goal.operand().constant_term() - Wide{sign} * premise.operand().constant_term();
  const bool exact = premise.kind() == Kind::Zero;
  switch (goal.kind()) {
    case Kind::NonNegative: return offset >= 0 && (exact || sign > 0);
    case Kind::Zero: return exact && offset == 0;
    default: return exact ? offset != 0 : sign * offset > 0;
  }
}

/// Whether all of `premises` together imply `goal`.
bool entail(const std::vector<Cond>& premises, const Cond& goal) {
  if (std::ranges::any_of(premises, [&](const Cond& premise) { return implies(premise, goal); })) {
    return true;
  }
  const auto follows = [&](const Cond& part) { return entail(premises, part); };
  return goal.kind() == Kind::And ? std::ranges::all_of(goal.parts(), follows)
                                  : std::ranges::any_of(goal.parts(), follows);
}

/// Flattens, sorts and folds constants, without comparing the parts' meanings.
Cond assemble(Kind kind, const std::vector<Cond>& parts) {
  const bool neutral = kind == Kind::And;
  std::vector<Cond> flat;
  for (const Cond& part : parts) {
    if (part.constant() == !neutral) return part;
    if (part.kind() == kind) {
      flat.insert(flat.end(), part.parts().begin(), part.parts().end());
    } else if (!part.constant()) {
      flat.push_back(part);
    }
  }
  std::sort(flat.begin(), flat.end(),
            [](const Cond& a, const Cond& b) { return compare(a, b) < 0; });
  flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
  if (flat.size() < 2) return flat.empty() ? Cond(neutral) : flat.front();
  return DimAccess::cond(kind, 0, std::move(flat));
}

/// Drops the parts of an And that the others imply, and finds those that the others refute.
Cond prune(const Cond& conjunction) {
  if (conjunction.kind() != Kind::And) return conjunction;
  std::vector<Cond> kept = conjunction.parts();
  for (const Cond& part : conjunction.parts()) {
    std::erase(kept, part);
    if (entail(kept, !part)) return Cond(false);
    if (!entail(kept, part)) kept.push_back(part);
  }
  return kept.size() == conjunction.parts().size() ? conjunction : assemble(Kind::And, kept);
}

}  // namespace

Cond comparison(Kind kind, const Dim& operand, Wide offset) {
  const Cond cond = normalize(kind, without_constant(operand), offset + operand.constant_term());
  const std::optional<bool> value = is_comparison(cond) ? settle(cond, structure()) : std::nullopt;
  return value ? Cond(*value) : cond;
}

std::optional<bool> settle(const Cond& comparison, Knowledge& knowledge) {
  const Dim& operand = comparison.operand();
  const bool wants_zero = comparison.kind() == Kind::Zero;
  if (knowledge.at_most(operand, -1)) return comparison.kind() == Kind::NonZero;
  if (!knowledge.non_negative(operand)) return std::nullopt;
  if (comparison.kind() == Kind::NonNegative) return true;
  if (knowledge.positive(operand)) return !wants_zero;
  if (knowledge.at_most(operand, 0)) return wants_zero;
  return std::nullopt;
}

Cond junction(Kind kind, const std::vector<Cond>& parts) {
  const Cond whole = assemble(kind, parts);
  if (whole.kind() != kind) return whole;
  return kind == Kind::And ? prune(whole) : !prune(!whole);
}

bool implies(const Cond& premise, const Cond& goal) {
  if (premise == goal || premise.kind() == Kind::False || goal.kind() == Kind::True) return true;
  if (is_comparison(premise) && is_comparison(goal)) return comparison_implies(premise, goal);
  const auto is_implied = [&](const Cond& part) { return implies(premise, part); };
  const auto is_enough = [&](const Cond& part) { return implies(part, goal); };
  if (goal.kind() == Kind::And) return std::ranges::all_of(goal.parts(), is_implied);
  if (premise.kind() == Kind::Or) return std::ranges::all_of(premise.parts(), is_enough);
  return std::ranges::any_of(goal.parts(), is_implied) ||
         std::ranges::any_of(premise.parts(), is_enough);
}

}  // namespace arith

Cond eq(const Dim& a, const Dim& b) { return arith::compare_sides(Cond::Kind::Zero, a, b); }
Cond ne(const Dim& a, const Dim& b) { return arith::compare_sides(Cond::Kind::NonZero, a, b); }
Cond lt(const Dim& a, const Dim& b) { return !ge(a, b); }
Cond le(const Dim& a, const Dim& b) { return ge(b, a); }
Cond gt(const Dim& a, const Dim& b) { return !ge(b, a); }

Cond ge(const Dim& a, const Dim& b) {
  if (a == arith::highest || b == arith::lowest) return Cond(true);
  return arith::compare_sides(Cond::Kind::NonNegative, a, b);
}

Cond operator&&(const Cond& a, const Cond& b) { return arith::junction(Cond::Kind::And, {a, b}); }
Cond operator||(const Cond& a, const Cond& b) { return arith::junction(Cond::Kind::Or, {a, b}); }

Cond operator!(const Cond& a) {
  using Kind = Cond::Kind;
  switch (a.kind()) {
    case Kind::True: return Cond(false);
    case Kind::False: return Cond(true);
    case Kind::Zero: return arith::normalize(Kind::NonZero, a.operand());
    case Kind::NonZero: return arith::normalize(Kind::Zero, a.operand());
    case Kind::NonNegative:
      return arith::normalize_inequality(-arith::without_constant(a.operand()),
                                         -arith::Wide{a.operand().constant_term()} - 1);
    default: break;
  }
  std::vector<Cond> parts;
  parts.reserve(a.parts().size());
  for (const Cond& part : a.parts()) parts.push_back(!part);
  return arith::assemble(a.kind() == Kind::And ? Kind::Or : Kind::And, parts);
}

}  // namespace supple

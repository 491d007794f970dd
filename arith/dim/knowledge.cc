// Proves inequalities by replacing one atom after another with its bounds.
#include "arith/dim/knowledge.h"

#include <algorithm>

#include "arith/dim/polynomial.h"

namespace supple::arith {
namespace {

/// Most attempts fail, so each gets only this many steps.
constexpr int proof_steps = 64;

class Prover {
 public:
  explicit Prover(Knowledge& knowledge) : knowledge_(knowledge) {}

  bool non_negative(const Dim& goal) {
    const Range range = knowledge_.range(goal);
    if (range.low >= 0) return true;
    if (range.high < 0 || --steps_ < 0) return false;
    if (const int64_t divisor = std::abs(content(goal)); divisor > 1) {
      return non_negative(split(goal, divisor).quotient);
    }
    for (const Atom& atom : elimination_order(goal)) {
      const Split parts = split(goal, atom);
      const std::optional<Side> side = side_needed(parts.quotient);
      if (by_facts(goal, atom, parts, side)) return true;
      if (side) return by_definition(atom, parts, *side) || by_range(atom, parts, *side);
    }
    return false;
  }

 private:
  /// Inner indices go before those that bound them, and an atom before those inside it.
  std::vector<Atom> elimination_order(const Dim& goal) const {
    std::vector<Atom> atoms = atoms_of(goal);
    const auto priority = [&](const Atom& atom) {
      return std::pair{depth_of(atom), DimAccess::height(atom)};
    };
    std::sort(atoms.begin(), atoms.end(), [&](const Atom& a, const Atom& b) {
      const std::strong_ordering order = priority(a) <=> priority(b);
      return order != 0 ? order > 0 : DimAccess::compare(a, b) < 0;
    });
    return atoms;
  }

  int depth_of(const Atom& atom) const { return knowledge_.index_depth(DimAccess::symbols(atom)); }

  /// Which bound of an atom makes its product with `cofactor` smallest.
  std::optional<Side> side_needed(const Dim& cofactor) {
    if (knowledge_.range(cofactor).high <= 0) return Side::Upper;
    if (non_negative(cofactor)) return Side::Lower;
    if (non_negative(-cofactor)) return Side::Upper;
    return std::nullopt;
  }

  /// The goal is an integer, so it is enough that `scale` times it is above `-scale`.
  bool with_bound(const Split& goal, const Bound& bound) {
    const Dim scaled = add(goal.quotient * bound.limit, goal.rest * bound.scale);
    return non_negative(add(scaled, subtract(bound.scale, 1)));
  }

  bool by_facts(const Dim& goal, const Atom& atom, const Split& parts, std::optional<Side> side) {
    for (const Dim& fact : knowledge_.inequalities()) {
      if (std::ranges::count(facts_in_use_, &fact) > 0) continue;
      if (!std::ranges::includes(fact.symbols(), DimAccess::symbols(atom))) continue;
      if (knowledge_.index_depth(fact.symbols()) > knowledge_.index_depth(goal.symbols())) continue;
      facts_in_use_.push_back(&fact);
      const bool proved = by_fact(goal, parts, side, fact, split(fact, atom));
      facts_in_use_.pop_back();
      if (proved) return true;
    }
    return false;
  }

  bool by_fact(const Dim& goal, const Split& parts, std::optional<Side> side, const Dim& fact,
               const Split& fact_parts) {
    const auto& [cofactor, rest] = fact_parts;
    const Range range = knowledge_.range(cofactor);
    if (side == Side::Lower && range.low > 0 && cofactor.constant()) {
      return with_bound(parts, {cofactor, -rest});
    }
    if (side == Side::Upper && range.high < 0 && cofactor.constant()) {
      return with_bound(parts, {-cofactor, rest});
    }
    const std::optional<Dim> times = exact_quotient(parts.quotient, cofactor);
    return times && knowledge_.range(*times).low >= 0 &&
           non_negative(subtract(goal, *times * fact));
  }

  bool by_definition(const Atom& atom, const Split& goal, Side side) {
    const Atom::Kind either_operand = side == Side::Lower ? Atom::Kind::Min : Atom::Kind::Max;
    if (atom.kind() == either_operand || atom.kind() == Atom::Kind::Select) {
      return std::ranges::all_of(atom.operands(),
                                 [&](const Dim& value) { return with_bound(goal, {1, value}); });
    }
    const auto holds = [&](const Dim& premise) { return non_negative(premise); };
    return std::ranges::any_of(defining_bounds(atom, side, holds),
                               [&](const Bound& bound) { return with_bound(goal, bound); });
  }

  bool by_range(const Atom& atom, const Split& goal, Side side) {
    const Range range = knowledge_.range(atom);
    if (side == Side::Lower) return range.has_low() && with_bound(goal, {1, range.low});
    return range.has_high() && with_bound(goal, {1, range.high});
  }

  Knowledge& knowledge_;
  std::vector<const Dim*> facts_in_use_;
  int steps_ = proof_steps;
};

/// For a weighted sum of independent symbols, ranges say all that there is to say.
bool is_linear(const Dim& dim) {
  return std::ranges::all_of(dim.terms(), [](const Term& term) {
    return term.factors.size() == 1 && term.factors.front().kind() == Atom::Kind::Symbol;
  });
}

}  // namespace

bool Knowledge::non_negative(const Dim& dim) {
  if (inequalities().empty() && is_linear(dim)) return range(dim).low >= 0;
  return unless_overflow([&] { return Prover(*this).non_negative(dim); });
}

bool Knowledge::at_most(const Dim& a, const Dim& b) {
  if (a == lowest || b == highest) return true;
  const Wide gap = Wide{b.constant_term()} - a.constant_term();
  if (gap <= lowest) return false;
  return unless_overflow([&] {
    if (gap > highest) return le(a, b).kind() == Cond::Kind::True;
    return non_negative(subtract(b, a));
  });
}

Knowledge& structure() {
  static Knowledge instance;
  return instance;
}

std::vector<Bound> defining_bounds(const Atom& atom, Side side,
                                   const std::function<bool(const Dim&)>& non_negative) {
  if (atom.kind() == Atom::Kind::Symbol) return {};
  const Dim& a = atom.operands()[0];
  const Dim& b = atom.operands()[1];
  if (atom.kind() == (side == Side::Lower ? Atom::Kind::Max : Atom::Kind::Min)) {
    return {{1, a}, {1, b}};
  }
  const bool is_quotient = atom.kind() == Atom::Kind::FloorDiv;
  if (!is_quotient && atom.kind() != Atom::Kind::Mod) return {};

  const Dim largest_remainder = subtract(b, 1);
  std::vector<Bound> bounds;
  if (side == Side::Lower) {
    if (is_quotient && non_negative(largest_remainder)) {
      bounds.push_back({b, subtract(a, largest_remainder)});
    }
    return bounds;
  }
  if (non_negative(largest_remainder)) {
    bounds.push_back(is_quotient ? Bound{b, a} : Bound{1, largest_remainder});
  }
  if (non_negative(b) && non_negative(a)) bounds.push_back({1, a});
  return bounds;
}

}  // namespace supple::arith

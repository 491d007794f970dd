// The operations that pick one of their operands: min, max and select.
#include <algorithm>

#include "arith/dim/polynomial.h"
#include "arith/dim/rules.h"

namespace supple {
namespace arith {
namespace {

void flatten(Atom::Kind kind, const Dim& dim, std::vector<Dim>& operands) {
  if (const Atom* atom = as_atom(dim, kind)) {
    for (const Dim& operand : atom->operands()) flatten(kind, operand, operands);
  } else {
    operands.push_back(dim);
  }
}

/// A min or a max, as a sorted nest of the operands that can decide it.
Dim extreme(Atom::Kind kind, const Dim& a, const Dim& b, Knowledge& knowledge) {
  const auto beats = [&](const Dim& winner, const Dim& loser) {
    return kind == Atom::Kind::Min ? knowledge.at_most(winner, loser)
                                   : knowledge.at_most(loser, winner);
  };
  const bool in_order = compare(a, b) <= 0;
  const Dim& first = in_order ? a : b;
  const Dim& second = in_order ? b : a;
  if (beats(first, second)) return first;
  if (beats(second, first)) return second;

  std::vector<Dim> operands;
  flatten(kind, first, operands);
  flatten(kind, second, operands);
  std::sort(operands.begin(), operands.end(),
            [](const Dim& x, const Dim& y) { return compare(x, y) < 0; });
  for (size_t i = operands.size() > 2 ? operands.size() : 0; i-- > 0;) {
    const Dim& operand = operands[i];
    const auto makes_redundant = [&](const Dim& other) {
      return &other != &operand && beats(other, operand);
    };
    if (std::ranges::any_of(operands, makes_redundant)) {
      operands.erase(operands.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  Dim nested = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    nested = DimAccess::atom(kind, nested, operands[i]).to_dim();
  }
  return nested;
}

/// Looks through selects that `condition` decides.
Dim assuming(const Cond& condition, const Dim& dim) {
  const Atom* inner = as_atom(dim, Atom::Kind::Select);
  if (inner == nullptr) return dim;
  if (implies(condition, inner->condition())) return assuming(condition, inner->operands()[0]);
  if (implies(condition, !inner->condition())) return assuming(condition, inner->operands()[1]);
  return dim;
}

bool makes_equal(const Cond& condition, const Dim& a, const Dim& b) {
  return condition.kind() == Cond::Kind::Zero && unless_overflow([&] {
           return exact_quotient(subtract(a, b), condition.operand()).has_value();
         });
}

/// min(a, b) + max(a + k, b + k) == a + b + k
std::optional<Dim> join_extremes_once(const Dim& sum) {
  const auto is_lone = [](const Term& term, Atom::Kind kind) {
    return term.factors.size() == 1 && term.factors[0].kind() == kind;
  };
  for (const Term& low : sum.terms()) {
    if (!is_lone(low, Atom::Kind::Min)) continue;
    const std::vector<Dim>& x = low.factors[0].operands();
    for (const Term& high : sum.terms()) {
      if (!is_lone(high, Atom::Kind::Max) || high.coefficient != low.coefficient) continue;
      const std::vector<Dim>& y = high.factors[0].operands();
      for (const int side : {0, 1}) {
        const Dim joined = add(x[0], y[side]);
        if (joined != add(x[1], y[1 - side])) continue;
        return add(subtract(sum, add(low.to_dim(), high.to_dim())), joined, low.coefficient);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Dim join_extremes(Dim sum) {
  while (auto joined = unless_overflow([&] { return join_extremes_once(sum); })) {
    sum = std::move(*joined);
  }
  return sum;
}

Dim apply(Atom::Kind kind, const Dim& a, const Dim& b, Knowledge& knowledge) {
  if (kind == Atom::Kind::FloorDiv) return divide(a, b, knowledge);
  if (kind == Atom::Kind::Mod) return remainder(a, b, knowledge);
  return extreme(kind, a, b, knowledge);
}

}  // namespace arith

Dim min(const Dim& a, const Dim& b) {
  return arith::extreme(Atom::Kind::Min, a, b, arith::structure());
}

Dim max(const Dim& a, const Dim& b) {
  return arith::extreme(Atom::Kind::Max, a, b, arith::structure());
}

Dim select(const Cond& condition, const Dim& if_true, const Dim& if_false) {
  if (const auto value = condition.constant()) return *value ? if_true : if_false;
  const Cond opposite = !condition;
  if (const auto value = opposite.constant()) return *value ? if_false : if_true;
  Dim a = arith::assuming(condition, if_true);
  Dim b = arith::assuming(opposite, if_false);
  if (a == b || arith::makes_equal(condition, a, b)) return b;
  if (arith::makes_equal(opposite, a, b)) return a;
  const bool swapped = compare(opposite, condition) < 0;
  if (swapped) std::swap(a, b);
  return DimAccess::atom(Atom::Kind::Select, a, b, swapped ? opposite : condition).to_dim();
}

}  // namespace supple

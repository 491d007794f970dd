// Putting expressions or numbers in the place of symbols.
#include <algorithm>

#include "arith/dim/polynomial.h"
#include "arith/dim/rules.h"

namespace supple {
namespace {

using arith::narrow;
using arith::Wide;

bool replaces_any(const Substitution& replacements, const SymbolNames& names) {
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return replacements.contains(name); });
}

std::optional<Dim> substitute_atom(const Atom& atom, const Substitution& replacements) {
  if (atom.kind() == Atom::Kind::Symbol) {
    const auto found = replacements.find(atom.name());
    if (found == replacements.end()) return std::nullopt;
    return found->second;
  }
  if (!replaces_any(replacements, DimAccess::symbols(atom))) return std::nullopt;
  const auto operand = [&](size_t i) { return atom.operands()[i].substitute(replacements); };
  if (atom.kind() != Atom::Kind::Select) {
    return arith::apply(atom.kind(), operand(0), operand(1), arith::structure());
  }
  const Cond condition = atom.condition().substitute(replacements);
  if (const auto value = condition.constant()) return operand(*value ? 0 : 1);
  return select(condition, operand(0), operand(1));
}

int64_t evaluate_atom(const Atom& atom, const SymbolValues& values) {
  const auto operand = [&](size_t i) { return atom.operands()[i].evaluate(values); };
  switch (atom.kind()) {
    case Atom::Kind::FloorDiv: return narrow(arith::floor_div(operand(0), operand(1)));
    case Atom::Kind::Mod: return narrow(arith::floor_mod(operand(0), operand(1)));
    case Atom::Kind::Min: return std::min(operand(0), operand(1));
    case Atom::Kind::Max: return std::max(operand(0), operand(1));
    case Atom::Kind::Select: return operand(atom.condition().evaluate(values) ? 0 : 1);
    case Atom::Kind::Symbol: break;
  }
  const auto found = values.find(atom.name());
  if (found == values.end()) fail("the symbol {} has no value", atom.to_dim());
  return found->second;
}

Wide evaluate_wide(const Dim& dim, const SymbolValues& values) {
  Wide sum = dim.constant_term();
  for (const Term& term : dim.terms()) {
    Wide product = term.coefficient;
    for (const Atom& factor : term.factors) {
      product = Wide{narrow(product)} * evaluate_atom(factor, values);
    }
    // A subtracted term may be the lowest integer, whose negation does not fit.
    sum += product == -Wide{arith::lowest} ? product : narrow(product);
  }
  return sum;
}

template <class Change>
Cond map_parts(const Cond& cond, const Change& change) {
  std::vector<Cond> parts;
  parts.reserve(cond.parts().size());
  for (const Cond& part : cond.parts()) parts.push_back(change(part));
  return parts == cond.parts() ? cond : arith::junction(cond.kind(), parts);
}

}  // namespace

Dim Dim::substitute(const Substitution& replacements) const {
  if (!replaces_any(replacements, symbols())) return *this;
  const auto change = [&](const Atom& atom) { return substitute_atom(atom, replacements); };
  return arith::recombine(arith::map_atoms(*this, change), arith::structure());
}

Cond Cond::substitute(const Substitution& replacements) const {
  if (!replaces_any(replacements, symbols())) return *this;
  if (!arith::is_comparison(*this)) {
    return map_parts(*this, [&](const Cond& part) { return part.substitute(replacements); });
  }
  // The constant joins last: it may be so large that adding to it would overflow.
  return arith::comparison(kind(), arith::without_constant(operand()).substitute(replacements),
                           operand().constant_term());
}

Cond Cond::map(const std::function<Dim(const Dim&)>& change) const {
  if (!arith::is_comparison(*this)) {
    return map_parts(*this, [&](const Cond& part) { return part.map(change); });
  }
  const Dim changed = change(operand());
  return changed == operand() ? *this : arith::comparison(kind(), changed, 0);
}

int64_t Dim::evaluate(const SymbolValues& values) const {
  return narrow(evaluate_wide(*this, values));
}

bool Cond::evaluate(const SymbolValues& values) const {
  const auto holds = [&](const Cond& part) { return part.evaluate(values); };
  switch (kind()) {
    case Kind::NonNegative: return evaluate_wide(operand(), values) >= 0;
    case Kind::Zero: return evaluate_wide(operand(), values) == 0;
    case Kind::NonZero: return evaluate_wide(operand(), values) != 0;
    case Kind::And: return std::ranges::all_of(parts(), holds);
    case Kind::Or: return std::ranges::any_of(parts(), holds);
    default: return kind() == Kind::True;
  }
}

}  // namespace supple

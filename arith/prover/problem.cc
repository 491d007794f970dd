#include "arith/prover/problem.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "arith/dim/nodes.h"

namespace supple::prover {
namespace {

bool has_any(const std::set<std::string>& set, const SymbolNames& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

class Translator {
 public:
  Translator(Problem& problem, std::span<const Premise> premises, const Cond& claim)
      : problem_(problem), premises_(premises) {
    for (size_t i = 0; i < premises.size(); ++i) {
      if (!premises[i].values.empty()) ages_[premises[i].symbol.name()] = i + 1;
    }
    for (const Premise& premise : premises) {
      collect(premise.condition);
      for (const Dim& value : premise.values) collect(value);
      collect(premise.symbol);
    }
    collect(claim);
    // A proof eliminates the newest variable first, so each atom closely follows its symbols.
    std::ranges::stable_sort(atoms_, {}, &AgedAtom::age);
    for (const AgedAtom& each : atoms_) translate(each.atom);
  }

  Formula translate(const Cond& cond) {
    Formula formula{.poly = translate(cond.operand())};
    for (const Cond& part : cond.parts()) formula.parts.push_back(translate(part));
    switch (cond.kind()) {
      case Cond::Kind::NonNegative: formula.kind = Formula::Kind::NonNegative; break;
      case Cond::Kind::Zero: formula.kind = Formula::Kind::Zero; break;
      case Cond::Kind::NonZero: formula.kind = Formula::Kind::NonZero; break;
      case Cond::Kind::True:
      case Cond::Kind::And: formula.kind = Formula::Kind::And; break;
      case Cond::Kind::False:
      case Cond::Kind::Or: formula.kind = Formula::Kind::Or; break;
    }
    return formula;
  }

 private:
  struct AgedAtom {
    std::pair<size_t, int> age;
    Atom atom;
  };

  size_t age_of(const std::string& name) const {
    const auto found = ages_.find(name);
    return found == ages_.end() ? 0 : found->second;
  }

  void collect(const Cond& cond) {
    collect(cond.operand());
    for (const Cond& part : cond.parts()) collect(part);
  }

  void collect(const Dim& dim) {
    for (const Term& term : dim.terms()) {
      for (const Atom& atom : term.factors) collect(atom);
    }
  }

  void collect(const Atom& atom) {
    if (!seen_.insert(atom).second) return;
    for (const Dim& operand : atom.operands()) collect(operand);
    if (atom.kind() == Atom::Kind::Select) collect(atom.condition());
    size_t age = 0;
    for (const std::string& name : DimAccess::symbols(atom)) age = std::max(age, age_of(name));
    atoms_.push_back({{age, DimAccess::height(atom)}, atom});
  }

  Poly translate(const Dim& dim) {
    Poly sum = dim.constant_term();
    for (const Term& term : dim.terms()) {
      Poly product = term.coefficient;
      for (const Atom& atom : term.factors) product = product * translate(atom);
      sum = sum + product;
    }
    return sum;
  }

  const Poly& translate(const Atom& atom) {
    if (const auto found = values_.find(atom); found != values_.end()) return found->second;
    Poly value;
    if (atom.kind() == Atom::Kind::Symbol) {
      value = problem_.symbols[atom.name()] = introduce(atom.name());
    } else {
      const std::vector<Dim>& operands = atom.operands();
      Definition definition{atom.kind(), translate(operands[0]), translate(operands[1])};
      if (atom.kind() == Atom::Kind::Mod)
        definition.quotient = translate(operands[0] / operands[1]);
      if (atom.kind() == Atom::Kind::Select) definition.condition = translate(atom.condition());
      value = variable_for(std::move(definition));
    }
    return values_.emplace(atom, std::move(value)).first->second;
  }

  Poly introduce(const std::string& name) {
    const size_t age = age_of(name);
    const Premise* premise = age > 0 ? &premises_[age - 1] : nullptr;
    if (premise != nullptr && premise->kind == Premise::Kind::Definition) {
      Poly largest = translate(premise->values[0]);
      for (const Dim& value : std::span(premise->values).subspan(1)) {
        largest = variable_for({Atom::Kind::Max, largest, translate(value)});
      }
      return largest;
    }
    const Poly variable = new_variable({});
    if (premise != nullptr || !may_be_negative(name)) {
      problem_.facts.push_back(at_least(variable, 0));
    }
    if (premise != nullptr) {
      problem_.facts.push_back(at_least(translate(premise->values[0]), variable + 1));
    }
    return variable;
  }

  Poly variable_for(Definition definition) {
    const std::vector<Definition>& known = problem_.definitions;
    const auto found = std::ranges::find(known, definition);
    if (found == known.end()) return new_variable(std::move(definition));
    return Poly::of(static_cast<Variable>(found - known.begin()));
  }

  Poly new_variable(Definition definition) {
    if (problem_.definitions.size() >= UINT16_MAX) fail("a proof has too many variables");
    problem_.definitions.push_back(std::move(definition));
    return Poly::of(static_cast<Variable>(problem_.definitions.size() - 1));
  }

  Problem& problem_;
  std::span<const Premise> premises_;
  /// The place, from 1, of the premise that introduces each symbol.
  std::unordered_map<std::string, size_t> ages_;
  std::unordered_set<Atom, arith::AtomHash> seen_;
  std::vector<AgedAtom> atoms_;
  std::unordered_map<Atom, Poly, arith::AtomHash> values_;
};

}  // namespace

bool Formula::evaluate(const int64_t* values) const {
  const auto holds = [&](const Formula& part) { return part.evaluate(values); };
  switch (kind) {
    case Formula::Kind::NonNegative: return poly.evaluate(values) >= 0;
    case Formula::Kind::Zero: return poly.evaluate(values) == 0;
    case Formula::Kind::NonZero: return poly.evaluate(values) != 0;
    case Formula::Kind::And: return std::ranges::all_of(parts, holds);
    default: return std::ranges::any_of(parts, holds);
  }
}

Variable Formula::newest() const {
  Variable variable = poly.newest();
  for (const Formula& part : parts) variable = std::max(variable, part.newest());
  return variable;
}

Formula Formula::operator!() const {
  if (kind == Formula::Kind::NonNegative) return at_least(-1, poly);
  if (kind == Formula::Kind::Zero) return {Formula::Kind::NonZero, poly};
  if (kind == Formula::Kind::NonZero) return {Formula::Kind::Zero, poly};
  Formula opposite{kind == Formula::Kind::And ? Formula::Kind::Or : Formula::Kind::And};
  for (const Formula& part : parts) opposite.parts.push_back(!part);
  return opposite;
}

std::set<std::string> varying_symbols(std::span<const Premise> premises) {
  std::set<std::string> varying;
  const auto varies = [&](const Dim& value) { return has_any(varying, value.symbols()); };
  for (const Premise& premise : premises) {
    if (premise.kind == Premise::Kind::Index || std::ranges::any_of(premise.values, varies)) {
      varying.insert(premise.symbol.name());
    }
  }
  return varying;
}

Problem::Problem(std::span<const Premise> premises, const Cond& claim) : definitions(1) {
  Translator translator(*this, premises, claim);
  const std::set<std::string> varying = varying_symbols(premises);
  for (const Premise& premise : premises) {
    if (premise.kind != Premise::Kind::Fact) continue;
    const bool varies = has_any(varying, premise.condition.symbols());
    (varies ? conditions : facts).push_back(translator.translate(premise.condition));
  }
  std::ranges::stable_sort(facts, {}, &Formula::newest);
  std::ranges::stable_sort(conditions, {}, &Formula::newest);
  goal = translator.translate(claim);
}

}  // namespace supple::prover

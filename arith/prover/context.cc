#include "arith/prover/context.h"

#include <algorithm>
#include <numeric>

#include "arith/dim/nodes.h"

namespace supple::prover {
namespace {

using arith::Range;
// Consequences multiply, and the large ones seldom help.
constexpr size_t most_derived_facts = 32;
constexpr size_t most_terms_of_consequence = 8;

/// Division rounds down, the remainder has the divisor's sign, and `x / 0` is 0.
std::vector<Case> division_cases(const Poly& divisor, const Poly& remainder, Formula if_zero) {
  return {
      {at_least(divisor, 1), all_of({at_least(remainder, 0), at_least(divisor, remainder + 1)})},
      {equal(divisor, 0), std::move(if_zero)},
      {at_least(-1, divisor), all_of({at_least(0, remainder), at_least(remainder, divisor + 1)})}};
}

bool implies(const Constraint& a, const Constraint& b) {
  if (!a.poly.has_terms_of(b.poly)) return false;
  return b.is_equality ? a.is_equality && a.poly == b.poly
                       : a.poly.constant_term() <= b.poly.constant_term();
}

}  // namespace

Cancellation cancel(const Poly& poly, const Poly& other, Variable variable, int sign) {
  Poly own = poly.split(variable).first;
  Poly theirs = other.split(variable).first;
  if (auto [times, left] = own.divide(theirs); left == 0) return {1, times, poly - times * other};
  // They may differ by a constant ratio.
  const int64_t content = std::gcd(theirs.content(), theirs.constant_term());
  if (auto [times, left] = (own * content).divide(theirs); left == 0) {
    return {content, times, poly * content - times * other};
  }
  own = own * sign;
  theirs = theirs * sign;
  return {theirs, own, theirs * poly - own * other};
}

Context::Context(const Problem& problem)
    : definitions_(&problem.definitions),
      constraints_(problem.definitions.size()),
      ranges_(problem.definitions.size()) {
  auto fact = problem.facts.begin();
  for (size_t variable = 0; variable < ranges_.size(); ++variable) {
    define(static_cast<Variable>(variable));
    for (; fact != problem.facts.end() && fact->newest() == variable; ++fact) assume(*fact);
  }
  for (size_t variable = 1; variable < ranges_.size(); ++variable) {
    const std::optional<int64_t> value = ranges_[variable].only_value();
    if (value && definitions()[variable].kind == Atom::Kind::Mod)
      use_remainder(definitions()[variable], *value);
  }
}

/// If `n % 4` is known, `(n + 3) / 4` is a known amount above `n / 4`.
void Context::use_remainder(const Definition& remainder, int64_t value) {
  if (!remainder.b.is_constant() || remainder.b == 0) return;
  for (size_t variable = 1; variable < ranges_.size(); ++variable) {
    const Definition& other = definitions()[variable];
    if (other.kind != Atom::Kind::FloorDiv || other.b != remainder.b ||
        !other.a.has_terms_of(remainder.a))
      continue;
    const Poly excess = other.a - remainder.a + value;
    const int64_t more =
        arith::narrow(arith::floor_div(excess.constant_term(), other.b.constant_term()));
    assume(equal(Poly::of(static_cast<Variable>(variable)), remainder.quotient + more));
  }
}

void Context::define(Variable variable) {
  const auto& [kind, a, b, quotient, condition] = definitions()[variable];
  if (kind == Atom::Kind::Symbol) return;
  const Poly x = Poly::of(variable);
  limit(variable, arith::operation_range(kind, range(a), range(b)));
  const auto either = [&](const Formula& first) {
    return std::vector<Case>{{first, equal(x, a)}, {!first, equal(x, b)}};
  };
  std::vector<Case> cases;
  switch (kind) {
    case Atom::Kind::FloorDiv: cases = division_cases(b, a - b * x, equal(x, 0)); break;
    case Atom::Kind::Mod:
      assume(equal(x, a - b * quotient));
      cases = division_cases(b, x, {});
      break;
    case Atom::Kind::Min:
      assume(all_of({at_least(a, x), at_least(b, x)}));
      cases = either(at_least(b, a));
      break;
    case Atom::Kind::Max:
      assume(all_of({at_least(x, a), at_least(x, b)}));
      cases = either(at_least(a, b));
      break;
    default: cases = either(condition);
  }
  add_choice({variable, std::move(cases), false});
}

void Context::assume(const Formula& fact) {
  if (fact.kind == Formula::Kind::And) {
    for (const Formula& part : fact.parts) assume(part);
  } else if (fact.kind == Formula::Kind::Or) {
    Choice choice{fact.newest(), {}, true};
    for (const Formula& part : fact.parts) choice.cases.push_back({part});
    add_choice(std::move(choice));
  } else if (fact.kind == Formula::Kind::NonZero) {
    if (is_evident(fact)) return;
    non_zero_.push_back(fact.poly);
    add_choice({fact.newest(), {{at_least(fact.poly, 1)}, {at_least(-1, fact.poly)}}, true});
  } else {
    add({fact.poly, fact.kind == Formula::Kind::Zero});
    for (size_t i = 0; i < most_derived_facts && !pending_.empty(); ++i) {
      const auto smallest = std::ranges::min_element(
          pending_, {}, [](const Constraint& each) { return each.poly.size(); });
      Constraint next = std::move(*smallest);
      pending_.erase(smallest);
      arith::unless_overflow([&] { add(std::move(next)); });
    }
    pending_.clear();
  }
}

void Context::add_choice(Choice choice) {
  std::erase_if(choice.cases, [&](const Case& each) { return is_evident(!each.when); });
  contradictory_ = contradictory_ || choice.cases.empty();
  if (choice.cases.size() == 1) return choose(choice, choice.cases[0]);
  const auto place = std::ranges::upper_bound(choices_, choice.variable, {}, &Choice::variable);
  choices_.insert(place, std::make_shared<const Choice>(std::move(choice)));
}

void Context::choose(const Choice& choice, const Case& chosen) {
  const Formula both = all_of({chosen.when, chosen.then});
  std::erase_if(choices_, [&](const ChoiceRef& each) { return each.get() == &choice; });
  assume(both);
}

void Context::close_evident_choices() {
  for (const ChoiceRef& choice : std::vector(choices_)) {
    const auto evident = std::ranges::find_if(
        choice->cases, [&](const Case& each) { return is_evident(each.when); });
    if (evident != choice->cases.end()) choose(*choice, *evident);
  }
}

Poly Context::with_fixed_values(Poly poly) const {
  for (const Variable variable : poly.variables()) {
    const std::optional<int64_t> value = ranges_[variable].only_value();
    while (value && poly.uses(variable)) {
      const auto [cofactor, rest] = poly.split(variable);
      poly = cofactor * *value + rest;
    }
  }
  return poly;
}

bool Context::is_evident(const Formula& formula) const {
  const auto evident = [&](const Formula& part) { return is_evident(part); };
  switch (formula.kind) {
    case Formula::Kind::NonNegative:
      return range(formula.poly).low >= 0 || is_stored({formula.poly.tightened()});
    case Formula::Kind::Zero:
      return range(formula.poly).only_value() == 0 || is_stored({formula.poly, true});
    case Formula::Kind::NonZero:
      return !range(formula.poly).contains(0) || std::ranges::count(non_zero_, formula.poly) > 0;
    case Formula::Kind::And: return std::ranges::all_of(formula.parts, evident);
    default: return std::ranges::any_of(formula.parts, evident);
  }
}

void Context::add(Constraint constraint) {
  Poly& poly = constraint.poly;
  const Range known = range(poly);
  const bool divisible = poly.is_constant() || poly.constant_term() % poly.content() == 0;
  if (known.high < 0 || (constraint.is_equality && (known.low > 0 || !divisible))) {
    contradictory_ = true;
  }
  if (contradictory_ || poly.is_constant() || (known.low >= 0 && !constraint.is_equality)) return;
  poly = poly.tightened();
  const auto added = std::make_shared<const Constraint>(std::move(constraint));
  if (!store(added)) return;
  narrow_range(*added);
  bound_factors(added->poly);
  if (added->is_equality) bound_factors(-added->poly);
  for (const ConstraintRef& other : constraints_[added->poly.newest()]) {
    if (other == added) continue;
    arith::unless_overflow(
        [&] { other->is_equality ? resolve(*added, *other) : resolve(*other, *added); });
  }
}

bool Context::is_stored(const Constraint& constraint) const {
  return std::ranges::any_of(constraints_[constraint.poly.newest()],
                             [&](const ConstraintRef& each) { return implies(*each, constraint); });
}

/// False if it says nothing new. It replaces what says less.
bool Context::store(const ConstraintRef& constraint) {
  if (is_stored(*constraint)) return false;
  std::vector<ConstraintRef>& known = constraints_[constraint->poly.newest()];
  std::erase_if(known, [&](const ConstraintRef& each) { return implies(*constraint, *each); });
  known.push_back(constraint);
  return true;
}

void Context::narrow_range(const Constraint& constraint) {
  const Variable variable = constraint.poly.newest();
  const auto [cofactor, others] = constraint.poly.split(variable);
  if (!cofactor.is_constant()) return;
  const int64_t slope = cofactor.constant_term();
  Range product = -range(others);
  if (!constraint.is_equality) product.high = arith::highest;
  if (slope < 0) product = -product;
  // Only the lower end must round up.
  const Range step = Range::exactly(std::abs(slope));
  limit(variable, {(-(-product / step)).low, (product / step).high});
}

void Context::limit(Variable variable, Range range) {
  Range& known = ranges_[variable];
  if (std::max(known.low, range.low) > std::min(known.high, range.high)) {
    contradictory_ = true;
    return;
  }
  const auto keep = [&](Poly bound) {
    store(std::make_shared<const Constraint>(Constraint{bound}));
  };
  if (range.low > known.low) keep(Poly::of(variable) - range.low);
  if (range.high < known.high) keep(range.high - Poly::of(variable));
  known = intersect(known, range);
}

/// If a positive product has a factor that is not negative, both are positive.
void Context::bound_factors(const Poly& poly) {
  const Poly cofactor = poly.split(poly.newest()).first;
  if (cofactor.is_constant()) return;
  const auto [factor, others] = poly.divide(cofactor);
  if (range(others).high >= 0 || (range(factor).low < 0 && range(cofactor).low < 0)) return;
  pending_.push_back({factor - 1});
  pending_.push_back({cofactor - 1});
}

/// Notes what two constraints on one variable say of older ones. If just one is an equality, it is
/// `b`.
void Context::resolve(const Constraint& a, const Constraint& b) {
  const Variable variable = a.poly.newest();
  const Range own = range(a.poly.split(variable).first);
  const Range theirs = range(b.poly.split(variable).first);
  const bool opposed = (own.low >= 0 && theirs.high <= 0) || (own.high <= 0 && theirs.low >= 0);
  if (!b.is_equality && !opposed) return;
  auto [scale, multiplier, rest] = cancel(a.poly, b.poly, variable, theirs.low >= 0 ? 1 : -1);
  const bool follows =
      (a.is_equality || range(scale).low >= 0) && (b.is_equality || range(multiplier).high <= 0);
  const bool is_small = rest.size() <= most_terms_of_consequence &&
                        rest.degree() <= std::max(a.poly.degree(), b.poly.degree());
  if (!follows || !is_small || rest.newest() >= variable) return;
  const bool is_equality = a.is_equality && b.is_equality;
  if (is_equality || range(rest).low < 0) pending_.push_back({std::move(rest), is_equality});
}

}  // namespace supple::prover

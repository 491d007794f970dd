#include "arith/dim/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace supple {
namespace arith {
namespace {

bool atom_less(const Atom& a, const Atom& b) { return DimAccess::compare(a, b) < 0; }

/// Also refuses the lowest integer, so that any coefficient can change its sign.
int64_t to_coefficient(Wide value) { return -narrow(-Wide{narrow(value)}); }

void push_term(std::vector<Term>& terms, Wide coefficient, std::vector<Atom> factors) {
  if (coefficient != 0) terms.push_back({to_coefficient(coefficient), std::move(factors)});
}

/// The sum of terms in any order, among which products may repeat.
Dim collect(std::vector<Term> terms, Wide constant) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) {
    return compare_products(a.factors, b.factors) < 0;
  });
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (size_t i = 0; i < terms.size();) {
    Term& first = terms[i];
    Wide coefficient = 0;
    for (; i < terms.size() && terms[i].factors == first.factors; ++i) {
      coefficient += terms[i].coefficient;
    }
    push_term(merged, coefficient, std::move(first.factors));
  }
  return DimAccess::sum(std::move(merged), narrow(constant));
}

/// Divides the terms that are multiples of `divisor`, which here may have no factors.
Split split_terms(const Dim& dividend, const Term& divisor) {
  std::vector<Term> quotient;
  std::vector<Term> rest;
  int64_t constant = 0;
  for (const Term& term : dividend.terms()) {
    if (term.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(term.factors, divisor.factors, atom_less)) {
      rest.push_back(term);
      continue;
    }
    Term part{term.coefficient / divisor.coefficient, {}};
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(part.factors),
                                atom_less);
    if (part.factors.empty()) {
      constant = part.coefficient;
    } else {
      quotient.push_back(std::move(part));
    }
  }
  if (rest.size() == dividend.terms().size()) return {0, dividend};
  return {DimAccess::sum(std::move(quotient), constant),
          DimAccess::sum(std::move(rest), dividend.constant_term())};
}

Split split_by_constant(const Dim& dividend, int64_t divisor) {
  const auto [quotient, rest] = split_terms(dividend, {divisor, {}});
  const int64_t constant = dividend.constant_term();
  return {DimAccess::with_constant(quotient, narrow(floor_div(constant, divisor))),
          DimAccess::with_constant(rest, narrow(floor_mod(constant, divisor)))};
}

}  // namespace

Dim add(const Dim& a, const Dim& b, int64_t scale) {
  const int64_t constant = narrow(a.constant_term() + Wide{scale} * b.constant_term());
  if (b.constant() || scale == 0) return DimAccess::with_constant(a, constant);
  if (a.constant() && scale == 1) return DimAccess::with_constant(b, constant);

  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  auto next = a.terms().begin();
  const auto end = a.terms().end();
  for (const Term& term : b.terms()) {
    while (next != end && compare_products(next->factors, term.factors) < 0) {
      terms.push_back(*next++);
    }
    Wide coefficient = Wide{scale} * term.coefficient;
    if (next != end && next->factors == term.factors) coefficient += (next++)->coefficient;
    push_term(terms, coefficient, term.factors);
  }
  terms.insert(terms.end(), next, end);
  return DimAccess::sum(std::move(terms), constant);
}

Dim map_atoms(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& change) {
  std::vector<Term> terms;
  Wide constant = dim.constant_term();
  bool changed = false;
  for (const Term& term : dim.terms()) {
    Dim product = term.coefficient;
    std::vector<Atom> kept;
    for (const Atom& factor : term.factors) {
      if (const std::optional<Dim> value = change(factor)) {
        product = product * *value;
      } else {
        kept.push_back(factor);
      }
    }
    if (kept.size() == term.factors.size()) {
      terms.push_back({term.coefficient, std::move(kept)});
      continue;
    }
    changed = true;
    if (!kept.empty()) product = product * DimAccess::sum({Term{1, std::move(kept)}}, 0);
    terms.insert(terms.end(), product.terms().begin(), product.terms().end());
    constant += product.constant_term();
  }
  return changed ? collect(std::move(terms), constant) : dim;
}

std::vector<Atom> atoms_of(const Dim& dim) {
  std::vector<Atom> atoms;
  for (const Term& term : dim.terms()) {
    for (const Atom& factor : term.factors) {
      if (std::find(atoms.begin(), atoms.end(), factor) == atoms.end()) atoms.push_back(factor);
    }
  }
  return atoms;
}

const Atom* only_atom(const Dim& dim) {
  if (dim.terms().size() != 1 || dim.terms().front().factors.size() != 1) return nullptr;
  return &dim.terms().front().factors.front();
}

const Atom* as_atom(const Dim& dim, Atom::Kind kind) {
  const Atom* atom = only_atom(dim);
  if (atom == nullptr || atom->kind() != kind) return nullptr;
  return dim.constant_term() == 0 && dim.terms().front().coefficient == 1 ? atom : nullptr;
}

int64_t content(const Dim& dim) {
  if (dim.constant()) return 1;
  int64_t divisor = 0;
  for (const Term& term : dim.terms()) divisor = std::gcd(divisor, term.coefficient);
  return dim.terms().front().coefficient < 0 ? -divisor : divisor;
}

Dim primitive_part(const Dim& dim) {
  const int64_t divisor = content(dim);
  return divisor == 1 ? without_constant(dim) : split_terms(dim, {divisor, {}}).quotient;
}

Split split(const Dim& dividend, const Dim& divisor) {
  if (const auto constant = divisor.constant()) return split_by_constant(dividend, *constant);
  const Term& first = divisor.terms().front();
  Split result = split_terms(dividend, first);
  if (result.quotient == 0) return result;
  const Dim tail = subtract(divisor, first.to_dim());
  // Each round trades terms for ones that come later in the order of terms, so this ends.
  for (Dim step = result.quotient; step != 0 && tail != 0;) {
    Split next = split_terms(subtract(result.rest, step * tail), first);
    step = next.quotient;
    result = {add(result.quotient, step), std::move(next.rest)};
  }
  return result;
}

Split split(const Dim& dividend, const Atom& divisor) {
  return split_terms(dividend, {1, {divisor}});
}

Term common_factor(const Term& a, const Term& b) {
  Term result{std::gcd(a.coefficient, b.coefficient), {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(result.factors),
                                atom_less);
  return result;
}

std::optional<std::pair<Dim, Dim>> factorize(const Dim& dim) {
  if (dim.constant() || dim.terms().front().factors.size() < 2) return std::nullopt;
  for (const Atom& atom : dim.terms().front().factors) {
    // If the atom occurs in one factor only, what multiplies it holds the other.
    const auto [cofactor, rest] = split(dim, atom);
    if (rest == 0) return std::pair{atom.to_dim(), cofactor};
    const int64_t scale = std::gcd(content(cofactor), cofactor.constant_term());
    const Dim factor = split(cofactor, content(cofactor) < 0 ? -scale : scale).quotient;
    if (const auto other = exact_quotient(dim, factor)) return std::pair{*other, factor};
  }
  return std::nullopt;
}

}  // namespace arith

Dim Term::to_dim() const {
  if (factors.empty()) return coefficient;
  std::vector<Atom> sorted = factors;
  std::sort(sorted.begin(), sorted.end(), arith::atom_less);
  std::vector<Term> terms;
  arith::push_term(terms, coefficient, std::move(sorted));
  return DimAccess::sum(std::move(terms), 0);
}

Dim operator-(const Dim& a) { return arith::add(0, a, -1); }

Dim operator*(const Dim& a, const Dim& b) {
  using arith::push_term;
  using arith::Wide;
  if (const auto scale = a.constant()) return arith::add(0, b, *scale);
  if (const auto scale = b.constant()) return arith::add(0, a, *scale);
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      std::vector<Atom> factors;
      factors.reserve(left.factors.size() + right.factors.size());
      std::ranges::merge(left.factors, right.factors, std::back_inserter(factors),
                         arith::atom_less);
      push_term(terms, Wide{left.coefficient} * right.coefficient, std::move(factors));
    }
    push_term(terms, Wide{left.coefficient} * b.constant_term(), left.factors);
  }
  for (const Term& right : b.terms()) {
    push_term(terms, Wide{right.coefficient} * a.constant_term(), right.factors);
  }
  return arith::collect(std::move(terms), Wide{a.constant_term()} * b.constant_term());
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  return arith::unless_overflow([&]() -> std::optional<Dim> {
    const auto [quotient, rest] = arith::split(a, b);
    if (rest != 0) return std::nullopt;
    return quotient;
  });
}

std::optional<Dim> Dim::coefficient_of(const std::string& symbol_name) const {
  if (!uses(symbol_name)) return Dim(0);
  const auto [coefficient, rest] = arith::split(*this, DimAccess::symbol(symbol_name));
  if (coefficient.uses(symbol_name) || rest.uses(symbol_name)) return std::nullopt;
  return coefficient;
}

}  // namespace supple

#include "arith/prover/poly.h"

#include <algorithm>
#include <numeric>

namespace supple::prover {
namespace {

using arith::narrow;
using arith::Range;
using arith::Wide;

constexpr int variable_bits = 16;
constexpr int top_shift = 128 - variable_bits;

Variable first(Monomial monomial) { return static_cast<Variable>(monomial >> top_shift); }
Monomial rest(Monomial monomial) { return monomial << variable_bits; }

Monomial product(Monomial a, Monomial b) {
  if (a == 0 || b == 0) return a | b;
  Monomial result = 0;
  for (int shift = top_shift; a != 0 || b != 0; shift -= variable_bits) {
    if (shift < 0) fail("a product has too many factors");
    Monomial& newer = first(a) >= first(b) ? a : b;
    result |= Monomial{first(newer)} << shift;
    newer = rest(newer);
  }
  return result;
}

std::optional<Monomial> quotient(Monomial a, Monomial b) {
  Monomial result = 0;
  for (int shift = top_shift; a != 0 && first(b) <= first(a); a = rest(a)) {
    if (first(a) == first(b)) {
      b = rest(b);
    } else {
      result |= Monomial{first(a)} << shift;
      shift -= variable_bits;
    }
  }
  return b == 0 ? std::optional(result) : std::nullopt;
}

/// Refuses the lowest integer too, so that every coefficient can be negated.
int64_t checked(Wide value) { return -narrow(-Wide{narrow(value)}); }

}  // namespace

Poly Poly::of(Variable variable) {
  Poly poly;
  poly.append({Monomial{variable} << top_shift, 1});
  return poly;
}

void Poly::append(Term term) {
  if (term.monomial == 0) {
    constant_ = checked(Wide{constant_} + term.coefficient);
  } else if (term.coefficient != 0) {
    terms_.push_back(term);
  }
}

Poly Poly::without_constant() const {
  Poly result = *this;
  result.constant_ = 0;
  return result;
}

int Poly::degree() const {
  Monomial all = 0;
  for (const Term& term : terms_) all |= term.monomial;
  int degree = 0;
  for (; all != 0; all = rest(all)) ++degree;
  return degree;
}

Variable Poly::newest() const { return first(first_term().monomial); }

std::vector<Variable> Poly::variables() const {
  std::vector<Variable> all;
  for (const Term& term : terms_) {
    for (Monomial m = term.monomial; m != 0; m = rest(m)) all.push_back(first(m));
  }
  std::sort(all.begin(), all.end(), std::greater());
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

int64_t Poly::content() const {
  int64_t divisor = 0;
  for (size_t i = 0; i < terms_.size() && divisor != 1; ++i) {
    divisor = std::gcd(divisor, terms_[i].coefficient);
  }
  return divisor;
}

Poly Poly::tightened() const {
  const int64_t divisor = content();
  Poly result = *this;
  if (divisor <= 1) return result;
  for (Term& term : result.terms_) term.coefficient /= divisor;
  result.constant_ = narrow(arith::floor_div(constant_, divisor));
  return result;
}

std::pair<Poly, Poly> Poly::split(Variable variable) const {
  std::pair<Poly, Poly> parts{0, constant_};
  for (const Term& term : terms_) {
    if (const auto cofactor = quotient(term.monomial, Monomial{variable} << top_shift)) {
      parts.first.append({*cofactor, term.coefficient});
    } else {
      parts.second.append(term);
    }
  }
  return parts;
}

std::pair<Poly, Poly> Poly::divide(const Poly& divisor) const {
  const Term head = divisor.first_term();
  if (head.coefficient == 0) return {0, *this};
  std::pair<Poly, Poly> parts;
  for (Poly left = *this; left != 0;) {
    const Term term = left.first_term();
    const std::optional<Monomial> cofactor = quotient(term.monomial, head.monomial);
    if (cofactor && Wide{term.coefficient} % head.coefficient == 0) {
      const int64_t times = checked(Wide{term.coefficient} / head.coefficient);
      parts.first.append({*cofactor, times});
      left = left.plus(divisor, {*cofactor, -times});
      continue;
    }
    parts.second.append(term);
    if (left.is_constant()) break;
    left.terms_.erase(left.terms_.begin());
  }
  return parts;
}

int64_t Poly::evaluate(const int64_t* values) const {
  uint64_t sum = constant_;
  for (const Term& term : terms_) {
    uint64_t value = term.coefficient;
    for (Monomial m = term.monomial; m != 0; m = rest(m)) value *= values[first(m)];
    sum += value;
  }
  return static_cast<int64_t>(sum);
}

Range Poly::range(std::span<const Range> ranges) const {
  Range sum = Range::exactly(constant_);
  for (const Term& term : terms_) {
    Range value = Range::exactly(term.coefficient);
    for (Monomial m = term.monomial; m != 0; m = rest(m)) value = value * ranges[first(m)];
    sum = sum + value;
    if (!sum.has_low() && !sum.has_high()) break;
  }
  return sum;
}

Poly Poly::plus(const Poly& other, Term factor) const {
  Poly sum(constant_);
  sum.terms_.reserve(terms_.size() + other.terms_.size() + (factor.monomial != 0 ? 1 : 0));
  auto own = terms_.begin();
  const auto add = [&](const Term& term) {
    const Monomial monomial = product(term.monomial, factor.monomial);
    Wide coefficient = Wide{term.coefficient} * factor.coefficient;
    for (; own != terms_.end() && own->monomial > monomial; ++own) sum.terms_.push_back(*own);
    if (own != terms_.end() && own->monomial == monomial) coefficient += (own++)->coefficient;
    sum.append({monomial, checked(coefficient)});
  };
  for (const Term& term : other.terms_) add(term);
  add({0, other.constant_});
  sum.terms_.insert(sum.terms_.end(), own, terms_.end());
  return sum;
}

Poly operator*(const Poly& a, const Poly& b) {
  if (a.size() > b.size()) return b * a;
  Poly sum = a.constant_ == 0 ? Poly() : Poly().plus(b, {0, a.constant_});
  for (const Poly::Term& term : a.terms_) sum = sum.plus(b, term);
  return sum;
}

size_t Poly::hash() const {
  size_t hash = constant_;
  for (const Term& term : terms_) {
    hash = (hash * 1000003 + static_cast<size_t>(term.monomial >> 64) % 1000000007) * 31 +
           term.coefficient;
  }
  return hash;
}

}  // namespace supple::prover

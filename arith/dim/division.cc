// Floor division and its remainder, and the sums that undo them.
#include <algorithm>

#include "arith/dim/polynomial.h"
#include "arith/dim/rules.h"

namespace supple {
namespace arith {
namespace {

/// Restates a division of `a` by `n` as a simpler one:
///   a / n == whole + dividend / divisor
///   a % n == part + scale * (dividend % divisor)
/// Both operators share the rules that make these, so their results always fit together again.
struct Reduction {
  Dim whole = 0;
  Dim part = 0;
  Dim scale = 1;
  Dim dividend = 0;
  Dim divisor = 1;
};

/// `a / n`, where that is the same for all values.
std::optional<int64_t> constant_quotient(const Dim& a, const Dim& n, Knowledge& knowledge) {
  if (const auto value = (knowledge.range(a) / knowledge.range(n)).only_value()) return value;
  if (n.constant() || !knowledge.positive(n)) return std::nullopt;
  for (const int64_t quotient : {0, -1}) {
    const Dim rest = add(a, n, -quotient);
    if (knowledge.non_negative(rest) && knowledge.at_most(add(rest, 1), n)) return quotient;
  }
  return std::nullopt;
}

/// x / -n == -x / n
std::optional<Reduction> negate_both(const Dim& a, const Dim& n, Knowledge& /*knowledge*/) {
  if (!n.constant() || n.constant_term() > 0) return std::nullopt;
  return Reduction{.scale = -1, .dividend = -a, .divisor = -n};
}

/// j / n == 0, if 0 <= j < n
std::optional<Reduction> stay_in_range(const Dim& a, const Dim& n, Knowledge& knowledge) {
  const std::optional<int64_t> quotient = constant_quotient(a, n, knowledge);
  if (!quotient) return std::nullopt;
  return Reduction{.whole = *quotient, .part = subtract(a, n * *quotient)};
}

/// (i*n + j) / n == i + j/n, if n != 0
std::optional<Reduction> pull_out_multiples(const Dim& a, const Dim& n, Knowledge& knowledge) {
  const auto [quotient, rest] = split(a, n);
  if (quotient == 0 || !knowledge.non_zero(n)) return std::nullopt;
  return Reduction{.whole = quotient, .dividend = rest, .divisor = n};
}

/// The factors of `n` that also divide some of the terms of `a`.
std::vector<Dim> shared_factors(const Dim& a, const Dim& n) {
  Term all_of_n = n.constant_term() == 0 ? n.terms().front() : Term{n.constant_term(), {}};
  if (all_of_n.coefficient == lowest) return {};
  for (const Term& term : n.terms()) all_of_n = common_factor(all_of_n, term);

  std::vector<Term> products = {all_of_n};
  std::vector<Dim> factors;
  for (const Term& term : a.terms()) {
    for (size_t i = products.size(); i-- > 0;) {
      Term product = common_factor(products[i], term);
      Dim factor = product.to_dim();
      if (factor == 1 || std::ranges::count(factors, factor) > 0) continue;
      products.push_back(std::move(product));
      factors.push_back(std::move(factor));
    }
  }
  if (n.terms().size() + (n.constant_term() != 0 ? 1 : 0) > 1) {
    for (const Atom& atom : atoms_of(a)) {
      Dim stride = split(a, atom).quotient;
      if (!stride.constant()) factors.push_back(std::move(stride));
    }
  }
  return factors;
}

/// (i*m + j) / (k*m) == i/k, if 0 <= j < m and k >= 0
std::optional<Reduction> cancel_factor(const Dim& a, const Dim& n, Knowledge& knowledge) {
  for (const Dim& factor : shared_factors(a, n)) {
    const std::optional<Dim> divisor = exact_quotient(n, factor);
    if (!divisor || !knowledge.positive(factor)) continue;
    const auto [dividend, rest] = split(a, factor);
    if (rest != 0 && !knowledge.non_negative(*divisor)) continue;
    if (const auto carry = constant_quotient(rest, factor, knowledge)) {
      return Reduction{.part = subtract(rest, factor * *carry),
                       .scale = factor,
                       .dividend = add(dividend, *carry),
                       .divisor = *divisor};
    }
  }
  return std::nullopt;
}

/// (k*x + j) / n == k*(x/n) + j/n, if x % n == 0 and n != 0
std::optional<Reduction> pull_out_known_multiple(const Dim& a, const Dim& n, Knowledge& knowledge) {
  for (const auto& [value, divisor] : knowledge.multiples()) {
    if (!exact_quotient(divisor, n)) continue;
    const auto [times, rest] = split(a, value);
    // Taking a sum out of what holds only a part of it would add terms.
    if (times == 0 || (value.terms().size() > 1 && !rest.constant())) continue;
    if (!knowledge.non_zero(n)) continue;
    return Reduction{.whole = times * (value / n), .dividend = rest, .divisor = n};
  }
  return std::nullopt;
}

using DivisionRule = std::optional<Reduction> (*)(const Dim& a, const Dim& n, Knowledge&);

constexpr DivisionRule division_rules[] = {
    negate_both, stay_in_range, pull_out_multiples, cancel_factor, pull_out_known_multiple,
};

std::optional<Reduction> reduce(const Dim& a, const Dim& n, Knowledge& knowledge) {
  for (const DivisionRule rule : division_rules) {
    if (auto reduction = unless_overflow([&] { return rule(a, n, knowledge); })) return reduction;
  }
  return std::nullopt;
}

/// (x/m + c) / n == (x + c*m) / (m*n), and x % (k*n) / n == x/n % k
std::optional<Dim> divide_nested(const Dim& a, const Dim& n, Knowledge& knowledge) {
  if (const Atom* inner = as_atom(without_constant(a), Atom::Kind::FloorDiv)) {
    const Dim& m = inner->operands()[1];
    if (knowledge.non_negative(n) && (a.constant_term() == 0 || knowledge.non_zero(m))) {
      return divide(add(inner->operands()[0], m, a.constant_term()), m * n, knowledge);
    }
  }
  if (const Atom* inner = as_atom(a, Atom::Kind::Mod)) {
    const std::optional<Dim> k = exact_quotient(inner->operands()[1], n);
    if (k && knowledge.non_negative(*k)) {
      return remainder(divide(inner->operands()[0], n, knowledge), *k, knowledge);
    }
  }
  return std::nullopt;
}

/// Uses `x % n + n * digits == joined` on a sum whose terms with `x % n` are in `low.quotient`,
/// provided that the sum has every term of the matching multiple of `digits`.
std::optional<Dim> join(const Split& low, const Dim& n, const Dim& digits, const Dim& joined) {
  const Dim high = low.quotient * n * digits;
  if (high.constant() || high.terms().size() > low.rest.terms().size()) return std::nullopt;
  const Dim rest = subtract(low.rest, high);
  if (rest.terms().size() + high.terms().size() != low.rest.terms().size()) return std::nullopt;
  return add(rest, low.quotient * joined);
}

/// n*(x/n) + x%n == x, and n*(x/n % k) + x%n == x % (k*n) if k >= 0
std::optional<Dim> recombine_once(const Dim& sum, Knowledge& knowledge) {
  const std::vector<Atom> atoms = atoms_of(sum);
  for (const bool whole_quotient : {true, false}) {
    for (const Atom& atom : atoms) {
      if (atom.kind() != Atom::Kind::Mod) continue;
      const Dim& x = atom.operands()[0];
      const Dim& n = atom.operands()[1];
      const Split low = split(sum, atom);
      const Dim quotient = divide(x, n, knowledge);
      if (whole_quotient) {
        if (auto joined = join(low, n, quotient, x)) return joined;
        continue;
      }
      for (const Atom& digit : atoms) {
        if (digit.kind() != Atom::Kind::Mod || digit.operands()[0] != quotient) continue;
        const Dim& k = digit.operands()[1];
        if (!knowledge.non_negative(k)) continue;
        if (auto joined = join(low, n, digit.to_dim(), remainder(x, k * n, knowledge))) {
          return joined;
        }
      }
    }
  }
  return std::nullopt;
}

bool may_recombine(const Dim& sum) {
  int remainders = 0;
  int quotients = 0;
  for (const Term& term : sum.terms()) {
    for (const Atom& factor : term.factors) {
      remainders += factor.kind() == Atom::Kind::Mod ? 1 : 0;
      quotients += factor.kind() == Atom::Kind::FloorDiv ? 1 : 0;
    }
  }
  return remainders > 0 && remainders + quotients > 1;
}

}  // namespace

Dim divide(const Dim& a, const Dim& b, Knowledge& knowledge) {
  if (a == 0 || b == 0) return 0;
  if (b == 1) return a;
  if (a.constant() && b.constant()) return narrow(floor_div(a.constant_term(), b.constant_term()));
  if (const auto step = reduce(a, b, knowledge)) {
    return step->whole + divide(step->dividend, step->divisor, knowledge);
  }
  if (auto flat = unless_overflow([&] { return divide_nested(a, b, knowledge); })) return *flat;
  return DimAccess::atom(Atom::Kind::FloorDiv, a, b).to_dim();
}

Dim remainder(const Dim& a, const Dim& b, Knowledge& knowledge) {
  if (a == 0 || b == 0) return a;
  if (a.constant() && b.constant()) return narrow(floor_mod(a.constant_term(), b.constant_term()));
  if (exact_quotient(a, b)) return 0;
  if (const auto step = reduce(a, b, knowledge)) {
    return step->part + step->scale * remainder(step->dividend, step->divisor, knowledge);
  }
  const Atom* inner = as_atom(a, Atom::Kind::Mod);
  if (inner != nullptr && exact_quotient(inner->operands()[1], b)) {
    return remainder(inner->operands()[0], b, knowledge);
  }
  return DimAccess::atom(Atom::Kind::Mod, a, b).to_dim();
}

Dim recombine(Dim sum, Knowledge& knowledge) {
  while (may_recombine(sum)) {
    std::optional<Dim> joined = unless_overflow([&] { return recombine_once(sum, knowledge); });
    if (!joined) break;
    sum = std::move(*joined);
  }
  return sum;
}

}  // namespace arith

Dim operator+(const Dim& a, const Dim& b) {
  const Dim sum = arith::add(a, b);
  return a.constant() || b.constant() ? sum : arith::recombine(sum, arith::structure());
}

Dim operator-(const Dim& a, const Dim& b) {
  const Dim sum = arith::subtract(a, b);
  return a.constant() || b.constant() ? sum : arith::recombine(sum, arith::structure());
}

Dim operator/(const Dim& a, const Dim& b) { return arith::divide(a, b, arith::structure()); }
Dim operator%(const Dim& a, const Dim& b) { return arith::remainder(a, b, arith::structure()); }
Dim ceil_div(const Dim& a, const Dim& b) { return (a + (b - 1)) / b; }

}  // namespace supple

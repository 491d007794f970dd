// Proves that two offsets differ, by comparing their digits in a mixed radix.
#include <algorithm>

#include "arith/prover/search.h"

namespace supple::prover {
namespace {

/// How often digits may be joined and split again.
constexpr int most_digit_rounds = 3;

/// Uses `zero == 0` to take `variable` out of `poly`. Its cofactor in `zero` is 1 or -1.
Poly substitute(Poly poly, Variable variable, const Poly& zero) {
  for (Poly cofactor; (cofactor = poly.split(variable).first) != 0;) {
    poly = poly - cofactor * zero.split(variable).first * zero;
  }
  return poly;
}

}  // namespace

bool Search::never_all_zero(std::vector<Poly> values, int depth) {
  std::vector<Poly> digits;
  while (!values.empty()) {
    const Poly value = std::move(values.back());
    values.pop_back();
    if (value == 0) continue;
    if (never_zero(value)) return true;
    if (auto parts = split_digits(value)) {
      values.push_back(std::move(parts->first));
      values.push_back(std::move(parts->second));
    } else {
      digits.push_back(value);
    }
  }
  if (depth >= most_digit_rounds) return false;
  std::vector<Poly> joined = join_digits(digits);
  if (joined != digits && attempt([&] { return never_all_zero(joined, depth + 1); })) return true;

  // One digit may differ only where the others agree.
  for (size_t i = 0; digits.size() > 1 && i < digits.size(); ++i) {
    std::vector<Poly> others = digits;
    others.erase(others.begin() + static_cast<ptrdiff_t>(i));
    const auto differs = [&](Search& inner) { return inner.never_all_zero(others, depth + 1); };
    if (attempt([&] { return assuming(equal(digits[i], 0), differs); })) return true;
  }
  return false;
}

bool Search::never_zero(const Poly& value) {
  if (value.is_constant() || value.constant_term() % value.content() != 0) return value != 0;
  const Poly reduced = value.tightened();
  return attempt([&] { return non_negative(reduced - 1); }) ||
         attempt([&] { return non_negative(-reduced - 1); });
}

/// `high * radix + low` is 0 only if both parts are, provided that `low` lies within one radix of
/// 0.
std::optional<std::pair<Poly, Poly>> Search::split_digits(const Poly& value) {
  std::vector<Poly> radixes;
  for (const Variable variable : value.variables()) {
    const Poly cofactor = value.split(variable).first;
    for (const Poly& radix : {cofactor, -cofactor, Poly(cofactor.content())}) {
      const bool fits =
          radix != 1 && context_.range(radix).high > 1 && samples().at_least(radix, 1);
      if (fits && std::ranges::count(radixes, radix) == 0) radixes.push_back(radix);
    }
  }
  for (const Poly& radix : radixes) {
    const auto [quotient, remainder] = value.divide(radix);
    const int64_t whole =
        radix.is_constant() ? remainder.constant_term() / radix.constant_term() : 0;
    for (const int64_t carry : {whole, whole + 1, whole - 1}) {
      const Poly low = remainder - radix * carry;
      if (quotient.is_constant() || (low == 0 && radix.is_constant())) break;
      const Formula small = all_of({at_least(radix, low + 1), at_least(low, 1 - radix)});
      if (samples().satisfy(small) && attempt([&] { return prove(small); })) {
        return std::pair(quotient + carry, low);
      }
    }
  }
  return std::nullopt;
}

/// Digits that are the quotient and the remainder of one number tell of that number. This gives
/// what follows from all `digits` being 0, with fewer of either.
std::vector<Poly> Search::join_digits(std::vector<Poly> digits) const {
  const std::vector<Definition>& definitions = context_.definitions();
  const auto take_out = [&](Variable variable, const Poly& zero) {
    for (Poly& digit : digits) digit = substitute(digit, variable, zero);
  };
  std::vector<Variable> remainders;
  for (const Poly& digit : digits) {
    for (const Variable variable : digit.variables()) {
      if (definitions[variable].kind == Atom::Kind::Mod) remainders.push_back(variable);
    }
  }
  for (const Variable variable : remainders) {
    const Definition& definition = definitions[variable];
    take_out(variable, Poly::of(variable) - definition.a + definition.b * definition.quotient);
  }
  for (size_t pass = 0; pass < digits.size() * digits.size(); ++pass) {
    const Poly digit = digits[pass % digits.size()];
    for (const Variable variable : digit.variables()) {
      const Poly cofactor = digit.split(variable).first;
      if (definitions[variable].kind != Atom::Kind::FloorDiv || (cofactor != 1 && cofactor != -1)) {
        continue;
      }
      const auto uses = [&](const Poly& each) { return each.uses(variable); };
      if (std::ranges::count_if(digits, uses) > 1) take_out(variable, digit);
      break;
    }
  }
  return digits;
}

}  // namespace supple::prover

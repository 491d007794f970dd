// Bounds a formula by products of its symbols, and forgets the coefficients:
//
//   64*n*((h + 1)/2)*((w + 1)/2) + 30*n*min(h, 7) - w      =>      h*n*w
//
// Subtracting turns a lower bound into an upper one, so each part has a bound on either side of 0.

#include "tools/reports/growth.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "ir/text.h"

namespace supple::tools {
namespace {

using Monomial = std::multiset<std::string>;
/// Their sum. Without any it is 0.
using Monomials = std::set<Monomial>;

bool covers(const Monomials& sum, const Monomial& part) {
  return std::ranges::any_of(
      sum, [&](const Monomial& each) { return std::ranges::includes(each, part); });
}

Monomials either(Monomials a, const Monomials& b) {
  for (const Monomial& added : b) {
    if (covers(a, added)) continue;
    std::erase_if(a, [&](const Monomial& each) { return std::ranges::includes(added, each); });
    a.insert(added);
  }
  return a;
}

Monomials times(const Monomials& a, const Monomials& b) {
  Monomials products;
  for (const Monomial& left : a) {
    for (Monomial product : b) {
      product.insert(left.begin(), left.end());
      products = either(std::move(products), {product});
    }
  }
  return products;
}

/// Where neither is lower, both are valid bounds of a minimum.
Monomials lesser(const Monomials& a, const Monomials& b) {
  return std::ranges::all_of(b, [&](const Monomial& each) { return covers(a, each); }) ? b : a;
}

/// How far a value can get above 0, and how far below.
struct Reach {
  Monomials up;
  Monomials down;

  static Reach of(int64_t constant) {
    const Monomials one{Monomial()};
    return {constant > 0 ? one : Monomials(), constant < 0 ? one : Monomials()};
  }
  Reach operator+(const Reach& b) const { return {either(up, b.up), either(down, b.down)}; }
  Reach operator*(const Reach& b) const {
    return {either(times(up, b.up), times(down, b.down)),
            either(times(up, b.down), times(down, b.up))};
  }
};

class ReachFinder {
 public:
  const Reach& define(const vm::Formula& formula) {
    Monomials up;
    for (const std::string& choice : formula.choices) up = either(up, of(parse_dim(choice)).up);
    return defined_[formula.name] = {up, {}};
  }

 private:
  Reach of(const Dim& dim) const {
    Reach sum = Reach::of(dim.constant_term());
    for (const Term& term : dim.terms()) {
      Reach product = Reach::of(term.coefficient);
      for (const Atom& factor : term.factors) product = product * of(factor);
      sum = sum + product;
    }
    return sum;
  }

  Reach of(const Atom& atom) const {
    if (atom.kind() == Atom::Kind::Symbol) {
      if (defined_.contains(atom.name())) return defined_.at(atom.name());
      const Monomials itself{Monomial{atom.name()}};
      return {itself, may_be_negative(atom.name()) ? itself : Monomials()};
    }
    const Reach a = of(atom.operands()[0]);
    const Reach b = of(atom.operands()[1]);
    switch (atom.kind()) {
      case Atom::Kind::FloorDiv: return b.down.empty() ? a : a + a * Reach::of(-1);
      case Atom::Kind::Mod: return atom.operands()[1].constant() ? b : a + b;  // x % 0 is x
      case Atom::Kind::Min: return {lesser(a.up, b.up), either(a.down, b.down)};
      case Atom::Kind::Max: return {either(a.up, b.up), lesser(a.down, b.down)};
      default: return a + b;
    }
  }

  std::map<std::string, Reach> defined_;
};

std::string monomial_text(const Monomial& monomial) {
  std::vector<std::string> powers;
  for (auto name = monomial.begin(); name != monomial.end(); name = monomial.upper_bound(*name)) {
    const size_t power = monomial.count(*name);
    powers.push_back(symbol(*name).to_string() + (power > 1 ? fmt::format("^{}", power) : ""));
  }
  return powers.empty() ? "1" : fmt::format("{}", fmt::join(powers, "*"));
}

}  // namespace

std::vector<std::string> order_of_growth(std::span<const vm::Formula> formulas) {
  ReachFinder finder;
  Monomials bound;
  for (const vm::Formula& formula : formulas) bound = finder.define(formula).up;
  std::vector<std::string> terms;
  for (const Monomial& each : either(bound, {Monomial()})) terms.push_back(monomial_text(each));
  return terms;
}

}  // namespace supple::tools

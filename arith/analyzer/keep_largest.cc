// Compares sums of sizes term by term. That is quick, where the solver would be slow and often
// fail.

#include <algorithm>
#include <array>

#include "arith/analyzer.h"
#include "arith/measures.h"

namespace supple {
namespace {

bool is_never_negative(const Analyzer& facts, const Dim& dim) {
  return facts.bounds(dim).low.value_or(-1) >= 0;
}

/// Whether each factor of `b` has one of its own in `a` that is no smaller, and none is left over.
bool covers_factors(const Analyzer& facts, const Term& a, const Term& b) {
  std::vector<Atom> unmatched = a.factors;
  for (const Atom& factor : b.factors) {
    auto match = std::ranges::find(unmatched, factor);
    if (match == unmatched.end()) {
      const Dim smaller = factor.to_dim();
      match = std::ranges::find_if(unmatched, [&](const Atom& other) {
        const Dim larger = other.to_dim();
        return larger.symbols().size() == 1 && larger.symbols() == smaller.symbols() &&
               facts.proves(ge(larger, smaller));
      });
    }
    if (match == unmatched.end()) return false;
    unmatched.erase(match);
  }
  return unmatched.empty();
}

/// Whether `a >= b`, because positive terms of the difference pay for each negative one.
bool covers(const Analyzer& facts, const Dim& a, const Dim& b) {
  const Dim difference = a - b;
  if (is_never_negative(facts, difference)) return true;
  if (difference.constant_term() < 0) return false;

  std::vector<Term> terms = difference.terms();
  for (Term& debt : terms) {
    for (Term& credit : terms) {
      if (debt.coefficient >= 0 || credit.coefficient <= 0 || !covers_factors(facts, credit, debt))
        continue;
      const int64_t paid = std::min(credit.coefficient, -debt.coefficient);
      credit.coefficient -= paid;
      debt.coefficient += paid;
    }
    if (debt.coefficient < 0) return false;
  }
  return std::ranges::all_of(terms, [&](const Term& term) {
    return std::ranges::all_of(term.factors, [&](const Atom& factor) {
      return is_never_negative(facts, factor.to_dim());
    });
  });
}

/// A size with its values at a few settings, which rule out most comparisons at little cost.
struct Probed {
  explicit Probed(const Dim& size) : size(size) {
    for (double& value : values)
      value = arith::approximate(size, [&](const std::string&) { return value; });
  }

  Dim size;
  std::array<double, 3> values{1, 30, 500};
};

}  // namespace

std::vector<Dim> Analyzer::keep_largest(const std::vector<Dim>& sizes) const {
  std::vector<Probed> kept;
  const auto reaches = [&](const Probed& a, const Probed& b) {
    return std::ranges::equal(a.values, b.values, std::greater_equal()) &&
           covers(*this, a.size, b.size);
  };
  for (const Dim& size : sizes) {
    const Probed next(size);
    if (std::ranges::any_of(kept, [&](const Probed& other) { return reaches(other, next); }))
      continue;
    std::erase_if(kept, [&](const Probed& other) { return reaches(next, other); });
    kept.push_back(next);
  }
  std::vector<Dim> largest;
  for (const Probed& each : kept) largest.push_back(each.size);
  return largest;
}

}  // namespace supple

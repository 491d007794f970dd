#include "transforms/size_order.h"

#include <algorithm>

#include "transforms/analysis/access.h"

namespace supple {
namespace {

/// A size with its values at a few settings, which rule out most comparisons at little cost.
struct Sampled {
  Dim size;
  std::vector<double> values;
};

Sampled sample(const Dim& size) {
  Sampled sampled{size};
  for (const int64_t value : {1, 30, 500}) {
    SymbolValues settings;
    for (const std::string& name : size.symbols()) settings[name] = value;
    sampled.values.push_back(estimate(size, settings));
  }
  return sampled;
}

}  // namespace

bool SizeOrder::covers(const Dim& a, const Dim& b) {
  const Dim difference = a - b;
  if (no_facts_.bounds(difference).low.value_or(-1) >= 0) return true;
  if (difference.constant_term() < 0) return false;

  // Each negative term is paid for out of positive ones that are no smaller, factor by factor.
  std::vector<Term> terms = difference.terms();
  for (Term& debt : terms) {
    for (Term& credit : terms) {
      if (debt.coefficient >= 0 || credit.coefficient <= 0 || !covers(credit, debt)) continue;
      const int64_t paid = std::min(credit.coefficient, -debt.coefficient);
      credit.coefficient -= paid;
      debt.coefficient += paid;
    }
    if (debt.coefficient < 0) return false;
  }
  return std::ranges::all_of(terms, [&](const Term& term) {
    return std::ranges::all_of(term.factors, [&](const Atom& factor) {
      return no_facts_.bounds(factor.to_dim()).low.value_or(-1) >= 0;
    });
  });
}

/// Leaves out the coefficients.
bool SizeOrder::covers(const Term& a, const Term& b) {
  std::vector<Atom> unmatched = a.factors;
  for (const Atom& factor : b.factors) {
    auto match = std::ranges::find(unmatched, factor);
    if (match == unmatched.end()) {
      const Dim smaller = factor.to_dim();
      match = std::ranges::find_if(unmatched, [&](const Atom& other) {
        const Dim larger = other.to_dim();
        return larger.symbols().size() == 1 && larger.symbols() == smaller.symbols() &&
               holds(ge(larger, smaller));
      });
    }
    if (match == unmatched.end()) return false;
    unmatched.erase(match);
  }
  return unmatched.empty();
}

bool SizeOrder::holds(const Cond& condition) {
  auto [entry, added] = known_.try_emplace(condition);
  if (added) entry->second = no_facts_.proves(condition);
  return entry->second;
}

Shape SizeOrder::keep_largest(const Shape& sizes) {
  std::vector<Sampled> kept;
  const auto reaches = [&](const Sampled& a, const Sampled& b) {
    return std::ranges::equal(a.values, b.values, std::greater_equal()) && covers(a.size, b.size);
  };
  for (const Dim& size : sizes) {
    const Sampled next = sample(size);
    if (std::ranges::any_of(kept, [&](const Sampled& other) { return reaches(other, next); }))
      continue;
    std::erase_if(kept, [&](const Sampled& other) { return reaches(next, other); });
    kept.push_back(next);
  }
  Shape largest;
  for (const Sampled& each : kept) largest.push_back(each.size);
  return largest;
}

}  // namespace supple

#include "arith/measures.h"

#include <algorithm>
#include <cmath>

namespace supple::arith {
namespace {

/// Visits all that `cond` compares.
void for_each_operand(const Cond& cond, const std::function<void(const Dim&)>& visit) {
  visit(cond.operand());
  for (const Cond& part : cond.parts()) for_each_operand(part, visit);
}

void spend_on_parts(const Dim& dim, int64_t& budget) {
  const auto spend = [&](const Dim& inner) { spend_on_parts(inner, budget); };
  for (const Term& term : dim.terms()) {
    --budget;
    for (const Atom& atom : term.factors) {
      if (--budget <= 0) return;
      std::ranges::for_each(atom.operands(), spend);
      if (atom.kind() == Atom::Kind::Select) for_each_operand(atom.condition(), spend);
    }
  }
}

double magnitude_of(int64_t number) { return std::abs(static_cast<double>(number)); }

/// Magnitudes where one symbol has the whole volume, and the others are 1.
struct Corner {
  std::string symbol;
  double volume;
  double peak = 0;

  double of(const Dim& dim) {
    double sum = magnitude_of(dim.constant_term());
    for (const Term& term : dim.terms()) {
      double product = magnitude_of(term.coefficient);
      for (const Atom& atom : term.factors) product *= of(atom);
      sum += product;
    }
    peak = std::max(peak, sum);
    return sum;
  }

  double of(const Atom& atom) {
    if (atom.kind() == Atom::Kind::Symbol) return atom.name() == symbol ? volume : 1;
    if (atom.kind() == Atom::Kind::Select) {
      for_each_operand(atom.condition(), [&](const Dim& compared) { of(compared); });
    }
    const double a = of(atom.operands()[0]);
    const double b = of(atom.operands()[1]);
    const bool by_constant = atom.operands()[1].constant() && b > 0;
    if (atom.kind() == Atom::Kind::FloorDiv) return by_constant ? a / b + 1 : a;
    return atom.kind() == Atom::Kind::Mod && by_constant ? b : std::max(a, b);
  }
};

struct RoughValues {
  const std::function<double(const std::string&)>& value_of;

  double of(const Dim& size) const {
    auto total = static_cast<double>(size.constant_term());
    for (const Term& term : size.terms()) {
      auto product = static_cast<double>(term.coefficient);
      for (const Atom& factor : term.factors) product *= of(factor);
      total += product;
    }
    return total;
  }

  double of(const Atom& atom) const {
    if (atom.kind() == Atom::Kind::Symbol) return value_of(atom.name());
    const double a = of(atom.operands()[0]);
    const double b = of(atom.operands()[1]);
    const double quotient = b == 0 ? 0 : std::floor(a / b);
    switch (atom.kind()) {
      case Atom::Kind::FloorDiv: return quotient;
      case Atom::Kind::Mod: return a - quotient * b;
      case Atom::Kind::Min: return std::min(a, b);
      case Atom::Kind::Max: return std::max(a, b);
      default: return holds(atom.condition()) ? a : b;
    }
  }

  bool holds(const Cond& condition) const {
    return condition.map([&](const Dim& side) {
      return static_cast<int64_t>(std::clamp(of(side), -1.0, 1.0));
    }) == Cond(true);
  }
};

}  // namespace

double approximate(const Dim& dim, const std::function<double(const std::string&)>& value_of) {
  return RoughValues{value_of}.of(dim);
}

int64_t count_parts(const Dim& dim, int64_t most) {
  int64_t budget = most;
  spend_on_parts(dim, budget);
  return most - std::max<int64_t>(budget, 0);
}

double peak_magnitude(const Dim& dim, double volume) {
  // Sums, products and maxima are convex in the symbols' logarithms, so they peak in a corner.
  double peak = magnitude_of(dim.constant_term());
  for (const std::string& name : dim.symbols()) {
    Corner corner{name, volume};
    corner.of(dim);
    peak = std::max(peak, corner.peak);
  }
  return peak;
}

}  // namespace supple::arith

#include "arith/prover/counterexample.h"

#include <algorithm>

#include "arith/prover/samples.h"

namespace supple::prover {
namespace {

constexpr int tries = 2000;
/// More than one, since a sample whose arithmetic has wrapped is no counterexample.
constexpr size_t candidates = 4;

class Hunt {
 public:
  Hunt(const std::vector<Premise>& premises, const Cond& goal)
      : premises_(premises), goal_(goal), problem_(premises, goal), context_(problem_) {
    context_.assume(all_of(problem_.conditions));
    context_.assume(!problem_.goal);
  }

  Verdict run(Effort effort) {
    if (context_.is_contradictory()) return {.proved = true};
    if (find_in(context_) && effort == Effort::Full) {
      for (size_t variable = 1; variable < point_.size(); ++variable)
        shrink(static_cast<Variable>(variable));
    }
    return {.counterexample = values_};
  }

 private:
  bool find_in(const Context& context) {
    Samples samples;
    samples.draw(context, candidates, tries);
    return std::ranges::any_of(samples.points(), [&](const int64_t* at) {
      SymbolValues values;
      for (const auto& [name, poly] : problem_.symbols) values[name] = poly.evaluate(at);
      if (!refutes(values, premises_, goal_)) return false;
      values_ = std::move(values);
      point_.assign(at, at + problem_.definitions.size());
      return true;
    });
  }

  /// Bisects for the least value that still leaves a counterexample, and keeps to it from then on.
  void shrink(Variable variable) {
    if (problem_.definitions[variable].kind != Atom::Kind::Symbol) return;
    for (int64_t low = 0; low < point_[variable];) {
      const int64_t middle = low + (point_[variable] - low) / 2;
      Context smaller = context_;
      smaller.assume(at_least(middle, Poly::of(variable)));
      if (!find_in(smaller)) low = middle + 1;
    }
    context_.assume(equal(Poly::of(variable), point_[variable]));
  }

  const std::vector<Premise>& premises_;
  const Cond& goal_;
  Problem problem_;
  Context context_;
  std::vector<int64_t> point_;
  std::optional<SymbolValues> values_;
};

}  // namespace

bool refutes(const SymbolValues& values, const std::vector<Premise>& premises, const Cond& goal) {
  const auto holds = [&](const Premise& premise) {
    if (premise.values.empty()) return premise.condition.evaluate(values);
    const int64_t value = premise.symbol.evaluate(values);
    int64_t largest = arith::lowest;
    for (const Dim& each : premise.values) largest = std::max(largest, each.evaluate(values));
    return premise.kind == Premise::Kind::Index ? 0 <= value && value < largest : value == largest;
  };
  const auto is_allowed = [](const auto& entry) {
    return entry.second >= 0 || may_be_negative(entry.first);
  };
  return arith::unless_overflow([&] {
    return std::ranges::all_of(values, is_allowed) && std::ranges::all_of(premises, holds) &&
           !goal.evaluate(values);
  });
}

Verdict hunt(const std::vector<Premise>& premises, const Cond& goal, Effort effort) {
  return Hunt(premises, goal).run(effort);
}

}  // namespace supple::prover

// The ways to split an inequality into cases, where no one bound proves it.
#include <algorithm>

#include "arith/prover/search.h"

namespace supple::prover {
namespace {

/// The latest choice about `variable`, or null. One between the two signs of `goal` itself is no
/// help.
const Choice* open_choice(const Context& context, const Poly& goal, Variable variable) {
  const auto restates_goal = [&](const Case& each) {
    return each.when.kind == Formula::Kind::NonNegative && each.when.poly.has_terms_of(goal);
  };
  const Choice* latest = nullptr;
  for (const Context::ChoiceRef& choice : context.choices()) {
    if (choice->variable != variable) continue;
    if (!choice->is_fact || std::ranges::none_of(choice->cases, restates_goal))
      latest = choice.get();
  }
  return latest;
}

}  // namespace

/// Takes in turn each case of a variable.
bool Search::by_choice(const Poly& goal, Variable variable) {
  const Choice* open = open_choice(context_, goal, variable);
  return open != nullptr &&
         by_cases(*open, [&](Search& inner) { return inner.non_negative(goal); });
}

/// A minimum that is subtracted has bounds to stand for it, but one that is added has only its
/// cases. Taking those first usually settles which bound to use, as in `min(b, n) - min(a, n)`.
bool Search::by_older_choice(const Poly& goal) {
  const auto direction = [&](Variable variable) {
    const Atom::Kind kind = context_.definitions()[variable].kind;
    if (kind != Atom::Kind::Min && kind != Atom::Kind::Max) return 0;
    return samples().at_least(goal.split(variable).first, 0) == (kind == Atom::Kind::Min) ? 1 : -1;
  };
  if (direction(goal.newest()) >= 0) return false;
  const std::vector<Variable> variables = goal.variables();
  const auto found = std::ranges::find_if(variables, [&](Variable variable) {
    return direction(variable) > 0 && open_choice(context_, goal, variable) != nullptr;
  });
  return found != variables.end() && by_choice(goal, *found);
}

/// Where an elimination fails only at the largest value of a small factor, it takes that case
/// apart.
bool Search::by_extreme(const Poly& goal, const std::vector<Reduction>& eliminations) {
  const Search* root = this;
  while (root->is_case_) root = root->parent_;
  for (const Variable variable : goal.variables()) {
    const int64_t high = root->context_.range(Poly::of(variable)).high;
    if (high > largest_constant_bound ||
        context_.definitions()[variable].kind != Atom::Kind::FloorDiv)
      continue;
    const Formula below = at_least(high - 1, Poly::of(variable));
    const Samples usual = samples().where(below);
    const auto usually_holds = [&](const Reduction& each) {
      return !each.is_rough && each.may_hold(usual) && !each.may_hold(samples());
    };
    if (!usual.empty() && std::ranges::any_of(eliminations, usually_holds))
      return either_way(below, goal);
  }
  return false;
}

/// Where no one bound on the newest variable always does, it takes in turn the cases of which is
/// tighter.
bool Search::by_tightest_bound(const Poly& goal, std::vector<Reduction> eliminations) {
  std::erase_if(eliminations, [&](const Reduction& each) {
    return each.is_rough || each.goals.size() < 2 || !samples().at_least(each.goals[0], 0);
  });
  if (open_choice(context_, goal, goal.newest()) != nullptr) return false;
  // The first bound is the one that does most often, and the second does most often where that
  // fails.
  std::vector<Reduction> best;
  const auto suffices = [&](const Reduction& each) { return at_least(each.goals.back(), 0); };
  for (Samples open = samples(); best.size() < 2; open = open.where(!suffices(best.back()))) {
    const auto successes = [&](const Reduction& each) { return open.where(suffices(each)).size(); };
    const auto found = std::ranges::max_element(eliminations, {}, successes);
    if (found == eliminations.end() || successes(*found) == 0) return false;
    best.push_back(*found);
  }
  const Poly advantage = best[0].goals.back() - best[1].goals.back();
  const auto [simpler, left] = advantage.divide(best[0].goals[0]);
  return either_way(at_least(left == 0 ? simpler : advantage, 0), goal);
}

bool Search::either_way(const Formula& condition, const Poly& goal) {
  const CaseProof again = [&](Search& inner) { return inner.non_negative(goal); };
  return assuming(condition, again) && assuming(!condition, again);
}

/// Takes in turn each sign of the newest variable's cofactor.
bool Search::by_sign(const Poly& goal) {
  const Poly cofactor = goal.split(goal.newest()).first;
  if (samples().at_least(cofactor, 0) || samples().at_least(-cofactor, 0)) return false;
  return either_way(at_least(cofactor, 0), goal);
}

}  // namespace supple::prover

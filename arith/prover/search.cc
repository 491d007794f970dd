// Proofs by cases.
#include "arith/prover/search.h"

#include <algorithm>

namespace supple::prover {
namespace {

/// A case draws more samples if it is left with less than this share of the first.
constexpr size_t least_share_of_samples = 4;
constexpr int tries_per_sample = 8;
/// How far a guessed bound may be from the true one.
constexpr int64_t most_corrections = 3;
/// What entering a case or looking for a counterexample costs, as steps of elimination.
constexpr int64_t heavy_step = 4;
/// Without samples nothing is pruned, so a long search is hopeless.
constexpr int64_t most_blind_failures = 200;

/// However deep it lies, an attempt may fail so often.
constexpr int64_t least_failures = 100;

}  // namespace

Search::Search(const Problem& problem, Budget& budget) : context_(problem), budget_(budget) {}

Search::Search(Search& parent, const std::vector<Formula>& conditions)
    : context_(parent.context_),
      parent_(&parent),
      split_variable_(conditions.front().newest()),
      budget_(parent.budget_) {
  context_.assume(all_of(conditions));
  context_.close_evident_choices();
}

Search::Search(Search& parent, const Choice& choice, const Case& chosen)
    : context_(parent.context_),
      samples_(parent.samples().where(chosen.when)),
      has_drawn_(parent.is_void()),
      is_case_(true),
      parent_(&parent),
      split_variable_(chosen.when.newest()),
      budget_(parent.budget_) {
  context_.choose(choice, chosen);
  context_.close_evident_choices();
}

/// Conditions can leave so few points that much is true by accident, and hard to prove. So what is
/// older than all of them is first sought without them.
bool Search::solve(const Problem& problem, Budget budget) {
  Search whole(problem, budget);
  if (problem.conditions.empty()) return whole.prove_thoroughly(problem.goal);
  return Search(whole, problem.conditions).prove_thoroughly(problem.goal);
}

const Samples& Search::samples() {
  if (std::exchange(has_drawn_, true)) return samples_;
  const size_t wanted = budget_.samples / (is_case_ ? least_share_of_samples : 1);
  samples_.draw(context_, wanted, static_cast<int>(wanted) * tries_per_sample);
  if (!is_case_) prepare();
  return samples_;
}

bool Search::refute(const Poly& goal) {
  if (is_void() || !samples().at_least(goal, 0)) return !is_void();
  budget_.failures -= heavy_step;
  const Samples found = samples().descend(context_, goal);
  for (Search* outer = this; outer != nullptr; outer = outer->parent_) outer->samples_.add(found);
  return !found.empty();
}

bool Search::within(int64_t failures, const Attempt& proof) {
  if (budget_.depth <= 0) return false;
  const int64_t reserve = std::max<int64_t>(budget_.failures - failures, 0);
  budget_.failures -= reserve;
  --budget_.depth;
  const bool proved = arith::unless_overflow(proof);
  ++budget_.depth;

  budget_.failures += reserve;
  return proved;
}

bool Search::attempt(const Attempt& proof) {
  const int64_t share = std::max(budget_.failures - budget_.failures / 8, least_failures);
  return within(is_void() ? std::min(share, most_blind_failures) : share, proof);
}

bool Search::prove_thoroughly(const Formula& goal) {
  if (context_.is_contradictory() || context_.is_evident(goal)) return true;
  if (!samples().satisfy(goal)) return false;
  const CaseProof again = [&](Search& inner) { return inner.prove_thoroughly(goal); };
  const std::vector<Context::ChoiceRef> choices = context_.choices();
  const auto by_any = [&](const auto& is_worthwhile) {
    return std::any_of(choices.rbegin(), choices.rend(), [&](const Context::ChoiceRef& choice) {
      return is_worthwhile(*choice) &&
             within(budget_.failures / 2, [&] { return by_cases(*choice, again); });
    });
  };
  const auto is_fixed = [&](const Choice& choice) {
    const bool is_select = context_.definitions()[choice.variable].kind == Atom::Kind::Select;
    return is_select && !choice.is_fact &&
           std::ranges::any_of(context_.constraints_on(choice.variable), &Constraint::is_equality);
  };
  return by_any(is_fixed) ||
         within(budget_.failures / 2, [&] { return attempt([&] { return prove(goal); }); }) ||
         by_any([&](const Choice& choice) { return choice.is_fact; });
}

bool Search::prove(const Formula& goal) {
  if (context_.is_contradictory() || context_.is_evident(goal)) return true;
  switch (goal.kind) {
    case Formula::Kind::NonNegative: return non_negative(goal.poly);
    case Formula::Kind::Zero: return non_negative(goal.poly) && non_negative(-goal.poly);
    case Formula::Kind::NonZero: return samples().satisfy(goal) && never_all_zero({goal.poly}, 0);
    case Formula::Kind::And:
      return std::ranges::all_of(goal.parts, [&](const Formula& part) { return prove(part); });
    default: return samples().satisfy(goal) && any_holds(goal.parts);
  }
}

bool Search::any_holds(const std::vector<Formula>& goals) {
  if (goals.size() <= 1)
    return goals.empty() ? context_.is_contradictory() : prove_thoroughly(goals[0]);
  for (const Formula& goal : goals) {
    if (samples().satisfy(goal) && attempt([&] { return prove(goal); })) return true;
  }
  if (goals.size() == 2 && (by_combining(goals[0], goals[1]) || by_combining(goals[1], goals[0]))) {
    return true;
  }
  // Equalities and what seldom holds are likely to be the exceptions to the real goal.
  std::vector<Formula> others = goals;
  const auto rarest = std::ranges::min_element(others, {}, [&](const Formula& goal) {
    return goal.kind == Formula::Kind::Zero ? 0 : samples().where(goal).size();
  });
  const Formula usual = !*rarest;
  others.erase(rarest);
  return assuming(usual, [&](Search& inner) { return inner.any_holds(others); });
}

/// `a >= 0 || b != 0` holds if `a + k * b >= 0` always does. That is often the real reason, and it
/// is easier to find than a proof among the few points where `b` is 0.
bool Search::by_combining(const Formula& inequality, const Formula& exception) {
  if (inequality.kind != Formula::Kind::NonNegative || exception.kind != Formula::Kind::NonZero)
    return false;
  return std::ranges::any_of(inequality.poly.variables(), [&](Variable variable) {
    const Poly cofactor = inequality.poly.split(variable).first;
    const Poly multiple = cofactor * exception.poly;
    return attempt([&] { return non_negative(inequality.poly + multiple); }) ||
           attempt([&] { return non_negative(inequality.poly - multiple); });
  });
}

bool Search::assuming(const Formula& fact, const CaseProof& proof) {
  return in_case({}, {fact}, proof);
}

bool Search::by_cases(const Choice& choice, const CaseProof& proof) {
  return std::ranges::all_of(choice.cases, [&](const Case& each) {
    return rule_out(choice, each) || in_case(choice, each, proof);
  });
}

/// A case without samples is more likely impossible than rare, and a search within it would be
/// blind.
bool Search::rule_out(const Choice& choice, const Case& chosen) {
  if (is_void() || !samples().where(chosen.when).empty()) return false;
  if (!choice.is_fact && chosen.when.kind == Formula::Kind::Zero) return false;
  const Attempt opposite = [&] { return prove(!chosen.when); };
  return choice.is_fact ? attempt(opposite) : within(most_optional_failures, opposite);
}

bool Search::in_case(const Choice& choice, const Case& chosen, const CaseProof& proof) {
  if (budget_.is_spent()) return false;
  budget_.steps -= heavy_step;
  Search inner(*this, choice, chosen);
  return inner.context_.is_contradictory() || proof(inner);
}

/// Learns what most proofs need: the signs of divisors, and the ranges of quotients.
void Search::prepare() {
  for (const Context::ChoiceRef& choice : std::vector(context_.choices())) {
    const Atom::Kind kind = context_.definitions()[choice->variable].kind;
    if (choice->is_fact || kind == Atom::Kind::FloorDiv || kind == Atom::Kind::Mod) settle(*choice);
  }
  for (size_t variable = 1; variable < context_.definitions().size(); ++variable) {
    const Definition& definition = context_.definitions()[variable];
    if (definition.kind != Atom::Kind::FloorDiv || definition.b.is_constant()) continue;
    bound_quotient(static_cast<Variable>(variable));
  }
}

/// If all samples fall in one case, it tries to rule out the others for good.
void Search::settle(const Choice& choice) {
  const auto always = std::ranges::find_if(
      choice.cases, [&](const Case& each) { return samples().satisfy(each.when); });
  if (always != choice.cases.end()) learn(always->when, [&] { context_.choose(choice, *always); });
}

void Search::bound_quotient(Variable variable) {
  for (const int sign : {1, -1}) {
    // A failure may leave a sample that shows a better guess. If that is far off, there is no
    // bound.
    const std::optional<Poly> first = observed_slack(variable, sign);
    for (std::optional<Poly> tried, slack = first; slack && slack != tried;) {
      const Formula bound = at_least(*slack, 0);
      if (slack->constant_term() > first->constant_term() + most_corrections) break;
      learn(bound, [&] { context_.assume(bound); });
      tried = std::exchange(slack, observed_slack(variable, sign));
    }
  }
}

void Search::learn(const Formula& fact, const std::function<void()>& record) {
  if (!within(most_optional_failures, [&] { return prove(fact); })) return;
  record();
  std::erase_if(results_, [](const auto& result) { return !result.second; });
}

}  // namespace supple::prover

// Proofs by cases.
#include "arith/prover/search.h"

#include <algorithm>

namespace supple::prover {
namespace {

using Kind = Formula::Kind;

/// A case draws more samples if it is left with less than this share of the first.
constexpr size_t least_share_of_samples = 4;
constexpr int tries_per_sample = 8;
constexpr size_t most_guesses = 4;
/// What entering a case or looking for a counterexample costs, as steps of elimination.
constexpr int64_t heavy_step = 4;
/// Without samples nothing is pruned, so a long search is hopeless.
constexpr int64_t most_blind_failures = 200;

/// However deep it lies, an attempt may fail so often.
constexpr int64_t least_failures = 100;

}  // namespace

Search::Search(const Problem& problem, Budget& budget) : context_(problem), budget_(budget) {}

Search::Search(Search& parent, const Choice& choice, const Case& chosen)
    : context_(parent.context_),
      samples_(parent.samples().where(chosen.when)),
      has_drawn_(parent.is_void()),
      parent_(&parent),
      split_variable_(chosen.when.newest()),
      budget_(parent.budget_) {
  context_.choose(choice, chosen);
  context_.close_evident_choices();
}

const Samples& Search::samples() {
  if (std::exchange(has_drawn_, true)) return samples_;
  const size_t wanted = budget_.samples / (parent_ == nullptr ? 1 : least_share_of_samples);
  samples_.draw(context_, wanted, static_cast<int>(wanted) * tries_per_sample);
  if (parent_ == nullptr) prepare();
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
  const int64_t reserve = std::max<int64_t>(budget_.failures - failures, 0);
  budget_.failures -= reserve;
  const bool proved = arith::unless_overflow(proof);
  budget_.failures += reserve;
  return proved;
}

bool Search::attempt(const Attempt& proof) {
  const int64_t share = std::max(budget_.failures - budget_.failures / 8, least_failures);
  return within(is_void() ? std::min(share, most_blind_failures) : share, proof);
}

bool Search::prove_thoroughly(const Formula& goal) {
  if (context_.is_evident(goal)) return true;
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
  if (context_.is_contradictory()) return true;
  switch (goal.kind) {
    case Kind::NonNegative: return non_negative(goal.poly);
    case Kind::Zero: return non_negative(goal.poly) && non_negative(-goal.poly);
    case Kind::NonZero: return samples().satisfy(goal) && never_all_zero({goal.poly}, 0);
    case Kind::And:
      return std::ranges::all_of(goal.parts, [&](const Formula& part) { return prove(part); });
    default: return samples().satisfy(goal) && any_holds(goal.parts);
  }
}

bool Search::any_holds(const std::vector<Formula>& goals) {
  if (goals.size() <= 1) return goals.empty() ? context_.is_contradictory() : prove(goals[0]);
  for (const Formula& goal : goals) {
    if (samples().satisfy(goal) && attempt([&] { return prove(goal); })) return true;
  }
  if (goals.size() == 2 && (by_combining(goals[0], goals[1]) || by_combining(goals[1], goals[0]))) {
    return true;
  }
  // The goal that holds most often is the likeliest to be the real one, and the rest exceptions.
  std::vector<Formula> others = goals;
  const auto rarest = std::ranges::min_element(
      others, {}, [&](const Formula& goal) { return samples().where(goal).size(); });
  const Formula exception = *rarest;
  others.erase(rarest);
  return assuming(!exception, [&](Search& inner) { return inner.any_holds(others); });
}

/// `a >= 0 || b != 0` holds if `a + k * b >= 0` always does. That is often the real reason, and it
/// is easier to find than a proof among the few points where `b` is 0.
bool Search::by_combining(const Formula& inequality, const Formula& exception) {
  if (inequality.kind != Kind::NonNegative || exception.kind != Kind::NonZero) return false;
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

const Choice* Search::open_choice(Variable variable) const {
  const auto& choices = context_.choices();
  const auto found =
      std::find_if(choices.rbegin(), choices.rend(), [&](const Context::ChoiceRef& each) {
        return each->variable == variable && std::ranges::count(being_ruled_out_, each.get()) == 0;
      });
  return found == choices.rend() ? nullptr : found->get();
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
  if (!choice.is_fact && chosen.when.kind == Kind::Zero) return false;
  const Attempt opposite = [&] { return prove(!chosen.when); };
  being_ruled_out_.push_back(&choice);
  const bool proved = choice.is_fact ? attempt(opposite) : within(most_optional_failures, opposite);
  being_ruled_out_.pop_back();
  return proved;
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
    // A failure may leave a sample that shows a better guess.
    for (size_t seen = 0, guesses = 0; seen < samples().size() && guesses < most_guesses;
         ++guesses) {
      seen = samples().size();
      const std::optional<Poly> slack = observed_slack(variable, sign);
      if (slack) learn(at_least(*slack, 0), [&] { context_.assume(at_least(*slack, 0)); });
    }
  }
}

void Search::learn(const Formula& fact, const std::function<void()>& record) {
  if (!within(most_optional_failures, [&] { return prove(fact); })) return;
  record();
  std::erase_if(results_, [](const auto& result) { return !result.second; });
}

}  // namespace supple::prover

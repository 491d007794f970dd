// Tries the cheapest means first: few premises, more of them, a counterexample, and then Z3.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "arith/analyzer.h"
#include "arith/prover/counterexample.h"
#include "arith/prover/search.h"

namespace supple {
namespace {

using prover::Problem;
constexpr prover::Budget second_budget{.steps = 50'000, .failures = 8'000, .samples = 768};
constexpr size_t most_cached_results = 1024;

/// `symbols`, and those in the definitions and extents that they depend on.
std::set<std::string> sources_of(const SymbolNames& symbols, const std::vector<Premise>& all) {
  std::set<std::string> sources(symbols.begin(), symbols.end());
  for (size_t i = all.size(); i-- > 0;) {
    if (all[i].values.empty() || !sources.contains(all[i].symbol.name())) continue;
    for (const Dim& value : all[i].values) {
      sources.insert(value.symbols().begin(), value.symbols().end());
    }
  }
  return sources;
}

/// The premises that introduce what `claim` depends on, and the facts about `subjects` alone.
std::vector<Premise> closest_premises(const std::vector<Premise>& all, const Cond& claim,
                                      const std::set<std::string>& subjects) {
  const std::set<std::string> needed = sources_of(claim.symbols(), all);
  std::vector<Premise> closest;
  std::ranges::copy_if(all, std::back_inserter(closest), [&](const Premise& premise) {
    return premise.kind == Premise::Kind::Fact
               ? std::ranges::includes(subjects, premise.condition.symbols())
               : needed.contains(premise.symbol.name());
  });
  return closest;
}

/// Drops each definition whose symbols nothing else needs, and the facts about those. If a number
/// of rows is only ever used whole, it is a needless trouble that it is a product.
std::vector<Premise> generalized(const std::vector<Premise>& premises, const Cond& goal) {
  std::map<std::string, int> users;
  for (const std::string& name : goal.symbols()) ++users[name];
  const std::set<std::string> varying = prover::varying_symbols(premises);
  for (const Premise& premise : premises) {
    for (const Dim& value : premise.values) {
      for (const std::string& name : value.symbols()) ++users[name];
    }
  }
  const auto is_private = [&](const std::string& name) {
    return users[name] == 1 && !varying.contains(name);
  };
  std::vector<Premise> kept;
  std::ranges::copy_if(premises, std::back_inserter(kept), [&](const Premise& premise) {
    return premise.kind != Premise::Kind::Definition || premise.values[0].is_symbol() ||
           !std::ranges::all_of(premise.values[0].symbols(), is_private) ||
           premise.values[0].constant();
  });
  return closest_premises(kept, goal, sources_of(goal.symbols(), kept));
}

/// Kernels repeat themselves up to the names of symbols, which a Problem does not compare.
bool follows(std::span<const Premise> premises, const Cond& goal, prover::Budget budget) {
  // Each result is kept with the number of samples that it took, or that did not suffice.
  thread_local std::unordered_map<Problem, std::pair<bool, size_t>, prover::ProblemHash> results;
  return arith::unless_overflow([&] {
    Problem problem(premises, goal);
    problem.symbols.clear();
    if (results.size() >= most_cached_results) results.clear();
    auto& [key, result] = *results.try_emplace(std::move(problem)).first;
    if (!result.first && result.second < budget.samples) {
      result.second = budget.samples;
      result.first = prover::Search::solve(key, budget);
    }
    return result.first;
  });
}

bool follows_in_general(const std::vector<Premise>& premises, const Cond& goal,
                        const prover::Budget& budget) {
  const std::vector<Premise> general = generalized(premises, goal);
  return (general.size() < premises.size() && follows(general, goal, budget)) ||
         follows(premises, goal, budget);
}

/// Needless facts thin out the samples, and offer the search false trails.
bool follows_from_some(const Premises& premises, const Cond& goal,
                       const prover::Budget& budget = {}) {
  if (goal.kind() == Cond::Kind::And) {
    return std::ranges::all_of(
        goal.parts(), [&](const Cond& part) { return follows_from_some(premises, part, budget); });
  }
  if (goal.constant()) return *goal.constant();
  const std::vector<Premise> all = premises.list();
  const std::set<std::string> subjects = sources_of(goal.symbols(), all);
  const std::vector<Premise> closest = closest_premises(all, goal, subjects);
  if (follows_in_general(closest, goal, budget)) return true;

  // As an exception to the goal, an equality can be used without confining the samples to it.
  const std::vector<Premise> related = premises.about(goal.symbols());
  const auto latest = std::find_if(related.rbegin(), related.rend(), [&](const Premise& premise) {
    return premise.condition.kind() == Cond::Kind::Zero &&
           !std::ranges::includes(subjects, premise.condition.symbols());
  });
  if (latest != related.rend()) {
    const Cond claim = goal || !latest->condition;
    if (follows_in_general(closest_premises(all, claim, subjects), claim, budget)) return true;
  }
  return related.size() > closest.size() && follows(related, goal, budget);
}

/// Whether some premise contradicts those before it, as in code that never runs.
bool is_contradictory(const std::vector<Premise>& premises) {
  Premises earlier;
  for (const Premise& premise : premises) {
    if (premise.kind == Premise::Kind::Fact && follows_from_some(earlier, !premise.condition))
      return true;
    if (premise.kind == Premise::Kind::Index &&
        follows_from_some(earlier, le(premise.values[0], 0)))
      return true;
    earlier.add(premise);
  }
  return false;
}

Analyzer analyzer_of(const std::vector<Premise>& premises) {
  Analyzer facts;
  for (const Premise& premise : premises) {
    facts.assume(premise.condition);
    if (premise.kind == Premise::Kind::Index)
      facts.declare_index(premise.symbol, premise.values[0]);
    if (premise.kind != Premise::Kind::Definition) continue;
    Cond attained(false);
    for (const Dim& value : premise.values) {
      if (premise.values.size() > 1) facts.assume(ge(premise.symbol, value));
      attained = attained || eq(premise.symbol, value);
    }
    facts.assume(attained);
  }
  return facts;
}

Verdict ask_solver(const Premises& premises, const Cond& goal) {
  if (analyzer_of(premises.about(goal.symbols())).proves(goal)) return {.proved = true};
  const std::vector<Premise> all = premises.list();
  std::optional<SymbolValues> values = analyzer_of(all).example(!goal);
  if (!values) return {};
  for (const Premise& premise : all) {
    for (const std::string& name : premise.symbols()) values->emplace(name, 0);
  }
  return {.counterexample = prover::refutes(*values, all, goal) ? values : std::nullopt};
}

}  // namespace

Verdict decide(const Premises& premises, const Cond& goal, Effort effort) {
  if (follows_from_some(premises, goal)) return {.proved = true};
  const std::vector<Premise> all = premises.list();
  Verdict verdict = arith::unless_overflow([&] { return prover::hunt(all, goal, effort); });
  if (verdict.proved || verdict.counterexample) return verdict;
  if (is_contradictory(all)) return {.proved = true};
  if (effort == Effort::Quick) return {};
  if (follows_from_some(premises, goal, second_budget)) return {.proved = true};
  return arith::unless_overflow([&] { return ask_solver(premises, goal); });
}

}  // namespace supple

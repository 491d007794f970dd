// Tries the cheapest means first: few premises, then more, then a hunt for a counterexample, then
// Z3.
#include <algorithm>
#include <set>
#include <unordered_map>

#include "arith/analyzer.h"
#include "arith/prover/search.h"

namespace supple {
namespace {

using prover::Problem;
using Kind = Premise::Kind;

constexpr prover::Budget second_budget{.steps = 50'000, .failures = 8'000, .samples = 768};
constexpr size_t counterexamples_to_compare = 16;
constexpr int counterexample_tries = 2000;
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
    return premise.kind == Kind::Fact ? std::ranges::includes(subjects, premise.condition.symbols())
                                      : needed.contains(premise.symbol.name());
  });
  return closest;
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
      result.first = prover::Search(key, budget).prove_thoroughly(key.goal);
    }
    return result.first;
  });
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
  if (follows(closest, goal, budget)) return true;

  const std::vector<Premise> related = premises.about(goal.symbols());
  const auto latest = std::find_if(related.rbegin(), related.rend(), [&](const Premise& premise) {
    return premise.condition.kind() == Cond::Kind::Zero &&
           !std::ranges::includes(subjects, premise.condition.symbols());
  });
  if (latest != related.rend()) {
    const Cond claim = goal || !latest->condition;
    if (follows(closest_premises(all, claim, subjects), claim, budget)) return true;
  }
  return related.size() > closest.size() && follows(related, goal, budget);
}

/// Whether some premise contradicts those before it, as in code that never runs.
bool is_contradictory(const std::vector<Premise>& premises) {
  Premises earlier;
  for (const Premise& premise : premises) {
    if (premise.kind == Kind::Fact && follows_from_some(earlier, !premise.condition)) return true;
    if (premise.kind == Kind::Index && follows_from_some(earlier, le(premise.values[0], 0)))
      return true;
    earlier.add(premise);
  }
  return false;
}

/// Checks a counterexample against the expressions as they were given, whatever has found it.
bool refutes(const SymbolValues& values, const std::vector<Premise>& premises, const Cond& goal) {
  const auto holds = [&](const Premise& premise) {
    if (premise.values.empty()) return premise.condition.evaluate(values);
    const int64_t value = premise.symbol.evaluate(values);
    int64_t largest = arith::lowest;
    for (const Dim& each : premise.values) largest = std::max(largest, each.evaluate(values));
    return premise.kind == Kind::Index ? 0 <= value && value < largest : value == largest;
  };
  const auto is_allowed = [](const auto& entry) {
    return entry.second >= 0 || entry.first.starts_with('$');
  };
  return arith::unless_overflow([&] {
    return std::ranges::all_of(values, is_allowed) && std::ranges::all_of(premises, holds) &&
           !goal.evaluate(values);
  });
}

/// Assumes the opposite of the goal, and takes the smallest of a few points that satisfy it.
Verdict hunt(const std::vector<Premise>& premises, const Cond& goal) {
  const Problem problem(premises, goal);
  prover::Context context(problem);
  context.assume(!problem.goal);
  Verdict verdict{.proved = context.is_contradictory()};
  prover::Samples samples;
  samples.draw(context, counterexamples_to_compare, counterexample_tries);
  double least_size = 0;
  for (const int64_t* at : samples.points()) {
    SymbolValues values;
    double size = 0;
    for (const auto& [name, poly] : problem.symbols) {
      size += std::abs(static_cast<double>(values[name] = poly.evaluate(at)));
    }
    if ((verdict.counterexample && size >= least_size) || !refutes(values, premises, goal))
      continue;
    verdict.counterexample = std::move(values);
    least_size = size;
  }
  return verdict;
}

Analyzer analyzer_of(const std::vector<Premise>& premises) {
  Analyzer facts;
  for (const Premise& premise : premises) {
    facts.assume(premise.condition);
    if (premise.kind == Kind::Index) facts.declare_index(premise.symbol, premise.values[0]);
    if (premise.kind != Kind::Definition) continue;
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
  return {.counterexample = refutes(*values, all, goal) ? values : std::nullopt};
}

}  // namespace

Verdict decide(const Premises& premises, const Cond& goal, Effort effort) {
  if (follows_from_some(premises, goal)) return {.proved = true};
  const std::vector<Premise> all = premises.list();
  Verdict verdict = arith::unless_overflow([&] { return hunt(all, goal); });
  if (verdict.proved || verdict.counterexample) return verdict;
  if (is_contradictory(all)) return {.proved = true};
  if (effort == Effort::Quick) return {};
  if (follows_from_some(premises, goal, second_budget)) return {.proved = true};
  return arith::unless_overflow([&] { return ask_solver(premises, goal); });
}

}  // namespace supple

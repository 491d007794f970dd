#include "arith/analyzer.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "arith/analyzer/sampler.h"
#include "arith/analyzer/simplifier.h"
#include "arith/analyzer/solver.h"

namespace supple {

using arith::Facts;
using arith::Range;

struct Analyzer::State {
  explicit State(Facts known) : facts(std::move(known)) {}

  Facts facts;
  /// Copies of an Analyzer share what follows, and may be on different threads.
  std::mutex mutex;
  arith::Simplifier simplifier{facts};
  std::unordered_map<Cond, bool> proofs;
};

namespace {

constexpr int sample_count = 32;

/// The facts of `state`, for changing. Other copies of the Analyzer keep the old ones.
Facts& edit(std::shared_ptr<Analyzer::State>& state) {
  Facts facts = state.use_count() == 1 ? std::move(state->facts) : state->facts;
  state = std::make_shared<Analyzer::State>(std::move(facts));
  return state->facts;
}

/// The facts that share a symbol with `cond`, directly or through other facts.
std::vector<Cond> connected_facts(const Facts& facts, const Cond& cond) {
  std::set<std::string> reached(cond.symbols().begin(), cond.symbols().end());
  const auto is_reached = [&](const std::string& name) { return reached.contains(name); };
  std::vector<Cond> connected;
  for (size_t before = 0; before != reached.size();) {
    before = reached.size();
    connected.clear();
    for (const Cond& fact : facts.assumed) {
      if (!std::ranges::any_of(fact.symbols(), is_reached)) continue;
      connected.push_back(fact);
      reached.insert(fact.symbols().begin(), fact.symbols().end());
    }
  }
  return connected;
}

/// The symbols of `conditions`, with those that depend on others last.
std::vector<arith::Unknown> unknowns_of(Analyzer::State& state, std::span<const Cond> conditions) {
  std::set<std::tuple<int, bool, std::string>> ordered;
  for (const Cond& cond : conditions) {
    for (const std::string& name : cond.symbols()) {
      ordered.emplace(state.simplifier.index_depth({name}), state.facts.replacements.contains(name),
                      name);
    }
  }
  std::vector<arith::Unknown> unknowns;
  unknowns.reserve(ordered.size());
  for (const auto& [depth, replaced, name] : ordered) {
    unknowns.push_back({name, state.simplifier.range(DimAccess::symbol(name))});
  }
  return unknowns;
}

/// Looks for values that satisfy `facts` and `goal`: by guessing, and then with the solver.
arith::Solution search(Analyzer::State& state, std::vector<Cond> facts, const Cond& goal) {
  facts.push_back(goal);
  if (std::ranges::count(facts, Cond(false)) > 0) return {.impossible = true};
  arith::Sampler sampler(unknowns_of(state, facts), facts);
  for (int i = 0; i < sample_count; ++i) {
    if (auto values = sampler.next()) return {.values = std::move(values)};
  }
  return arith::solve(facts);
}

/// `cond` is simplified, and `state` is locked.
bool prove(Analyzer::State& state, const Cond& cond) {
  if (const auto value = cond.constant()) return *value;
  if (const auto found = state.proofs.find(cond); found != state.proofs.end()) return found->second;
  const bool proved = search(state, connected_facts(state.facts, cond), !cond).impossible;
  state.proofs.emplace(cond, proved);
  return proved;
}

}  // namespace

Analyzer::Analyzer() : state_(std::make_shared<State>(Facts{})) {}

void Analyzer::assume(const Cond& fact) {
  if (fact.kind() == Cond::Kind::True) return;
  const auto known = state_->facts.truths.find(fact);
  if (known != state_->facts.truths.end() && known->second) return;
  arith::learn(edit(state_), fact);
}

void Analyzer::declare(const Dim& symbol) {
  if (state_->facts.ages.contains(symbol.name())) return;
  auto& ages = edit(state_).ages;
  ages.emplace(symbol.name(), static_cast<int>(ages.size()));
}

void Analyzer::declare_index(const Dim& index, const Dim& extent) {
  for (const std::string& name : extent.symbols()) declare(symbol(name));
  declare(index);
  auto& depths = edit(state_).index_depths;
  depths.emplace(index.name(), static_cast<int>(depths.size()) + 1);
  assume(gt(extent, 0));
  assume(ge(index, 0));
  assume(lt(index, extent));
}

Dim Analyzer::simplify(const Dim& dim) const {
  if (dim.constant()) return dim;
  const std::scoped_lock lock(state_->mutex);
  return state_->simplifier.simplify(dim);
}

Cond Analyzer::simplify(const Cond& cond) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->simplifier.simplify(cond);
}

Interval Analyzer::bounds(const Dim& dim) const {
  const Dim simplified = simplify(dim);
  if (const auto value = simplified.constant()) return {value, value};
  const std::scoped_lock lock(state_->mutex);
  arith::Simplifier& simplifier = state_->simplifier;
  Range range = intersect(simplifier.range(simplified), simplifier.range(dim));
  // Ranges miss how terms offset each other, and the sign matters most.
  for (const int64_t low : {0, 1}) {
    if (range.low < low && simplifier.at_most(low, simplified)) range.low = low;
  }
  return {range.has_low() ? std::optional(range.low) : std::nullopt,
          range.has_high() ? std::optional(range.high) : std::nullopt};
}

Answer Analyzer::decide(const Cond& cond) const {
  const std::scoped_lock lock(state_->mutex);
  const Cond simplified = state_->simplifier.simplify(cond);
  if (prove(*state_, simplified)) return Answer::Yes;
  return prove(*state_, !simplified) ? Answer::No : Answer::Unknown;
}

bool Analyzer::proves(const Cond& cond) const {
  const std::scoped_lock lock(state_->mutex);
  return prove(*state_, state_->simplifier.simplify(cond));
}

std::optional<SymbolValues> Analyzer::example(const Cond& cond) const {
  const std::scoped_lock lock(state_->mutex);
  if (state_->simplifier.simplify(cond).kind() == Cond::Kind::False) return std::nullopt;
  return search(*state_, state_->facts.assumed, cond).values;
}

}  // namespace supple

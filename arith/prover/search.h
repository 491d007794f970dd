#pragma once

#include <functional>
#include <unordered_map>

#include "arith/prover/samples.h"

namespace supple::prover {

/// An inequality holds if all of `goals` are at least 0.
struct Reduction {
  std::vector<Poly> goals;
  /// Whether it gives much away, so that the goals are often false or hard to prove.
  bool is_rough = false;

  bool may_hold(const Samples& samples) const {
    return std::ranges::all_of(goals, [&](const Poly& goal) { return samples.at_least(goal, 0); });
  }
};

/// Bounds a search. A long proof is welcome, so the tighter limit is on steps that lead nowhere.
struct Budget {
  int64_t steps = 20'000;
  int64_t failures = 1'000;
  int depth = 200;
  size_t samples = 96;

  bool is_spent() const { return steps <= 0 || failures <= 0; }
};

/// Looks for proofs in one case. Every method returns false where it finds none.
class Search {
 public:
  static bool solve(const Problem& problem, Budget budget);

 private:
  /// For what is a guess, and not needed to go on.
  static constexpr int64_t most_optional_failures = 16;
  /// A larger bound is more likely an accident of the samples than true.
  static constexpr int64_t largest_constant_bound = 256;

  using Attempt = std::function<bool()>;
  using CaseProof = std::function<bool(Search&)>;

  Search(const Problem& problem, Budget& budget);
  Search(Search& parent, const std::vector<Formula>& conditions);
  Search(Search& parent, const Choice& choice, const Case& chosen);

  // The logic: search.cc.
  /// Also tries the choices that facts speak of, though the goal does not depend on them.
  bool prove_thoroughly(const Formula& goal);
  bool prove(const Formula& goal);
  /// Whether no point is known to satisfy the context.
  bool is_void() { return samples_.empty() && samples().empty(); }

  const Samples& samples();
  /// Looks for a point at which `goal` is negative, and makes it a sample.
  bool refute(const Poly& goal);
  /// Leaves part of the budget to what may be tried next.
  bool attempt(const Attempt& proof);
  bool within(int64_t failures, const Attempt& proof);
  bool any_holds(const std::vector<Formula>& goals);
  bool by_combining(const Formula& inequality, const Formula& exception);
  bool assuming(const Formula& fact, const CaseProof& proof);

  bool rule_out(const Choice& choice, const Case& chosen);
  bool by_cases(const Choice& choice, const CaseProof& proof);
  bool in_case(const Choice& choice, const Case& chosen, const CaseProof& proof);
  void prepare();
  void settle(const Choice& choice);
  void bound_quotient(Variable variable);
  void learn(const Formula& fact, const std::function<void()>& record);

  // Inequalities: inequality.cc.
  bool non_negative(const Poly& goal);
  bool search_inequality(const Poly& goal);
  bool carry_out(const Reduction& reduction);
  std::vector<Reduction> take_apart(const Poly& goal);
  std::vector<Reduction> eliminate(const Poly& goal);
  std::optional<Poly> observed_slack(Variable variable, int sign);
  bool by_exclusion(const Poly& goal);
  bool by_guessed_bound(const Poly& goal);

  // Their cases: inequality_cases.cc.
  bool by_choice(const Poly& goal, Variable variable);
  bool by_older_choice(const Poly& goal);
  bool by_extreme(const Poly& goal, const std::vector<Reduction>& eliminations);
  bool by_tightest_bound(const Poly& goal, std::vector<Reduction> eliminations);
  bool by_sign(const Poly& goal);
  bool either_way(const Formula& condition, const Poly& goal);

  // Disequalities: digits.cc.
  bool never_all_zero(std::vector<Poly> values, int depth);
  bool never_zero(const Poly& value);
  std::optional<std::pair<Poly, Poly>> split_digits(const Poly& value);
  std::vector<Poly> join_digits(std::vector<Poly> digits) const;

  Context context_;
  Samples samples_;
  bool has_drawn_ = false;
  /// Whether it is within one case of a split, and not about a whole problem.
  bool is_case_ = false;
  /// Of a search within one case: the search around it, and the newest variable of the condition.
  Search* parent_ = nullptr;
  Variable split_variable_ = 0;
  Budget& budget_;

  /// Whether each inequality was proved. One under way counts as failed.
  std::unordered_map<Poly, bool, PolyHash> results_;
};

}  // namespace supple::prover

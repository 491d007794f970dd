// Proves that a polynomial is at least 0, by putting bounds in the place of its variables.
#include <algorithm>
#include <numeric>

#include "arith/prover/search.h"

namespace supple::prover {
namespace {

using arith::Range;

constexpr size_t most_terms = 64;

bool share_variables(const Poly& a, const Poly& b, const Poly& except) {
  return std::ranges::any_of(b.variables(),
                             [&](Variable each) { return a.uses(each) && !except.uses(each); });
}

/// The factors of products, each alone and as the sums that multiply another. The coefficient of a
/// quotient counts too, since cancelling it would forget that it is an integer, and that of a
/// select, whose cases would multiply with those of the other axes.
std::vector<Poly> likely_strides(const Poly& goal, const std::vector<Definition>& definitions) {
  std::vector<Poly> strides;
  std::vector<Poly> sums;
  for (const Variable variable : goal.variables()) {
    const Poly cofactor = goal.split(variable).first;
    const Atom::Kind kind = definitions[variable].kind;
    if (!cofactor.is_constant()) {
      strides.push_back(Poly::of(variable));
      const Poly sum =
          cofactor.divide(std::gcd(cofactor.content(), cofactor.constant_term())).first;
      if (sum.degree() == 1 && (sum.size() > 1 || sum.constant_term() != 0))
        sums.insert(sums.end(), {sum, -sum});
    } else if (variable == goal.newest() &&
               (kind == Atom::Kind::FloorDiv || kind == Atom::Kind::Select)) {
      if (const int64_t size = std::abs(cofactor.constant_term()); size > 1)
        sums.emplace_back(size);
    }
  }
  for (Poly& sum : sums) {
    if (std::ranges::count(strides, sum) == 0) strides.push_back(std::move(sum));
  }
  return strides;
}

/// A `k` for which `cofactor >= k` and `k * stride + rest >= 0` at all samples. For a stride that
/// varies, the one nearest to 0.
std::optional<int64_t> bound_between(const Samples& samples, const Poly& cofactor,
                                     const Poly& stride, const Poly& rest) {
  Range fitting{INT32_MIN, INT32_MAX};
  for (const int64_t* at : samples.points()) {
    const int64_t step = stride.evaluate(at);
    const int64_t spare = rest.evaluate(at);
    if (step <= 0 && spare < 0) return std::nullopt;
    if (step > 0 && spare < arith::Wide{step} * -fitting.low) {
      const arith::Wide needed = -arith::floor_div(spare, step);
      if (needed > fitting.high) return std::nullopt;
      fitting.low = static_cast<int64_t>(needed);
    }
    fitting.high = std::min(fitting.high, cofactor.evaluate(at));
    if (fitting.low > fitting.high) return std::nullopt;
  }
  return stride.is_constant() ? fitting.low : std::clamp<int64_t>(0, fitting.low, fitting.high);
}

}  // namespace

bool Search::non_negative(const Poly& goal) {
  const Poly tight = goal.tightened();
  if (context_.is_contradictory() || context_.is_evident(at_least(tight, 0))) return true;
  if (context_.range(tight).high < 0 || goal.size() > most_terms) return false;
  for (const Search* each = this; each != nullptr; each = each->parent_) {
    const auto found = each->results_.find(tight);
    if (found != each->results_.end() && (found->second || each == this)) return found->second;
  }
  if (budget_.is_spent() || !samples_.at_least(tight, 0)) return false;
  --budget_.steps;
  // What does not depend on this case is proved once for its siblings too.
  Search* outer = this;
  while (tight.newest() < outer->split_variable_) outer = outer->parent_;
  if (outer != this && within(most_optional_failures, [&] { return outer->non_negative(tight); })) {
    return true;
  }
  if (!samples().at_least(tight, 0)) return false;
  results_[tight] = false;
  const bool proved = search_inequality(tight);
  results_[tight] = proved;
  if (proved) return true;
  // A failure for want of budget says nothing.
  if (budget_.is_spent()) results_.erase(tight);
  --budget_.failures;
  return false;
}

/// The steps that lose least come first.
bool Search::search_inequality(const Poly& goal) {
  if (const Poly simpler = context_.with_fixed_values(goal); simpler != goal)
    return non_negative(simpler);

  // A step that the samples allowed has usually failed because it was false. The goal may be so
  // too.
  bool refuted = false;
  const auto by = [&](const Attempt& proof) {
    const int64_t before = budget_.steps;
    if (refuted || budget_.is_spent()) return false;
    if (attempt(proof)) return true;
    refuted = budget_.steps < before && refute(goal);
    return false;
  };
  const auto by_any = [&](const std::vector<Reduction>& reductions, bool rough) {
    return std::ranges::any_of(reductions, [&](const Reduction& each) {
      return each.is_rough == rough && by([&] { return carry_out(each); });
    });
  };
  if (by([&] { return by_exclusion(goal); })) return true;
  const std::vector<Reduction> strides = take_apart(goal);
  if (by_any(strides, false)) return true;
  const std::vector<Reduction> eliminations = eliminate(goal);
  return by_any(eliminations, false) || by([&] { return by_extreme(goal, eliminations); }) ||
         by([&] { return by_older_choice(goal); }) ||
         by([&] { return by_choice(goal, goal.newest()); }) ||
         by([&] { return by_guessed_bound(goal); }) || by_any(eliminations, true) ||
         by([&] { return by_tightest_bound(goal, eliminations); }) || by_any(strides, true) ||
         by([&] { return by_sign(goal); });
}

bool Search::carry_out(const Reduction& reduction) {
  return reduction.may_hold(samples()) &&
         std::ranges::all_of(reduction.goals, [&](const Poly& each) { return non_negative(each); });
}

/// If the goal is known not to be -1, one less will do.
bool Search::by_exclusion(const Poly& goal) {
  const auto is_non_zero = [&](const Poly& poly) { return context_.is_evident(!equal(poly, 0)); };
  return (is_non_zero(goal + 1) || is_non_zero(-goal - 1)) && non_negative(goal + 1);
}

/// `stride * cofactor + rest >= 0` if `cofactor >= k` and `stride * k + rest >= 0`, for a stride
/// that is not negative. That takes an offset apart axis by axis, and uses that the cofactor is an
/// integer.
std::vector<Reduction> Search::take_apart(const Poly& goal) {
  std::vector<Reduction> reductions;
  if (is_void()) return reductions;
  for (const Poly& unit : likely_strides(goal, context_.definitions())) {
    const Poly whole = goal.divide(unit).first;
    if (whole.is_constant() || !samples().at_least(unit, 0)) continue;
    const Poly cofactor = whole.without_constant().tightened();
    const Poly stride = unit * whole.content();
    const Poly rest = goal - stride * cofactor;
    const std::optional<int64_t> bound = bound_between(samples(), cofactor, stride, rest);
    if (!bound) continue;
    // An axis has variables of its own, compares an index with its extent, and leaves one stride or
    // none.
    const Range range = context_.range(cofactor);
    const arith::Wide left = arith::Wide{*bound} * whole.content() + whole.constant_term();
    const bool compares =
        range.high > 0 && (*bound == 0 || range.low < 0) && left <= whole.content();
    const Poly others = stride * *bound + rest;
    const bool is_axis =
        (compares || unit.is_constant()) && !share_variables(cofactor, others, unit);
    if (is_axis || *bound == 0) reductions.push_back({{unit, cofactor - *bound, others}, !is_axis});
  }
  return reductions;
}

/// Cancels the newest variable against each constraint. The goal is an integer, so it is enough
/// that `scale` times it is above `-scale`.
std::vector<Reduction> Search::eliminate(const Poly& goal) {
  const Variable variable = goal.newest();
  const Range own = context_.range(goal.split(variable).first);
  // An equality loses nothing, but that of a remainder only puts off the use of its bounds.
  const bool is_remainder = context_.definitions()[variable].kind == Atom::Kind::Mod;
  std::vector<Reduction> reductions;
  for (const Context::ConstraintRef& known : context_.constraints_on(variable)) {
    const Poly cofactor = known->poly.split(variable).first;
    if (known->is_equality && !is_remainder && (cofactor == 1 || cofactor == -1)) {
      return {{{cancel(goal, known->poly, variable, 1).rest}, false}};
    }
    const Range theirs = context_.range(cofactor);
    const bool opposed = (own.low >= 0 && theirs.high < 0) || (own.high <= 0 && theirs.low > 0);
    if (opposed && !known->is_equality) continue;
    const int sign = theirs.high > 0 && samples().at_least(cofactor, 0) ? 1 : -1;
    arith::unless_overflow([&] {
      const auto [scale, multiplier, rest] = cancel(goal, known->poly, variable, sign);
      reductions.push_back({{known->is_equality ? 0 : multiplier, scale - 1,
                             context_.with_fixed_values(rest + scale - 1)},
                            scale != 1});
    });
  }
  std::ranges::stable_sort(reductions, {}, [](const Reduction& each) {
    return std::pair(each.goals.back().newest(), each.goals.back().size());
  });
  return reductions;
}

/// The most or the least that the samples show of a variable, as what is left to that bound.
std::optional<Poly> Search::observed_slack(Variable variable, int sign) {
  int64_t least = arith::highest;
  for (const int64_t* at : samples().points()) least = std::min(least, sign * at[variable]);
  if (least < -largest_constant_bound || least > largest_constant_bound) return std::nullopt;
  return Poly::of(variable) * sign - least;
}

/// Guesses a bound on the newest variable: a constant, or an older variable. Cancelling a quotient
/// forgets that it is an integer, which is a loss if it has few values.
bool Search::by_guessed_bound(const Poly& goal) {
  const Variable variable = goal.newest();
  const bool is_quotient = context_.definitions()[variable].kind == Atom::Kind::FloorDiv;
  if (is_void() || goal.size() < 2 || (goal.degree() <= 1 && !is_quotient)) return false;
  const Poly cofactor = goal.split(variable).first;
  const int sign = samples().at_least(cofactor, 0) ? 1 : -1;
  const auto suffices = [&](const Poly& slack) {
    return samples().at_least(slack, 0) &&
           carry_out({{cofactor * sign, slack, goal - cofactor * sign * slack}});
  };
  const std::optional<Poly> slack = observed_slack(variable, sign);
  if (slack && suffices(*slack)) return true;
  for (Variable other = 1; other < variable; ++other) {
    const Poly gap = (Poly::of(variable) - Poly::of(other)) * sign;
    const auto either = [&] {
      return (is_quotient && suffices(gap - 1)) || (goal.uses(other) && suffices(gap));
    };
    if (within(most_optional_failures, either)) return true;
  }
  return false;
}

}  // namespace supple::prover

// Derives ranges, replacements and other tables from facts.
#include "arith/analyzer/facts.h"

#include <algorithm>
#include <set>

#include "arith/analyzer/simplifier.h"
#include "arith/dim/polynomial.h"
#include "arith/dim/rules.h"

namespace supple::arith {
namespace {

// Facts can tighten each other without end (n > m and m > n), so the work for one is limited.
constexpr int most_consequences = 200;
constexpr int most_rounds = 6;

class Learner {
 public:
  explicit Learner(Facts& facts) : facts_(facts), simplifier_(facts) {}

  void run(const Cond& fact) {
    unless_overflow([&] { learn(fact); });
    mark_true(fact);
    for (int round = 0; round < most_rounds && !changed_.empty(); ++round) revisit();
  }

 private:
  void mark_true(const Cond& fact) {
    if (fact.constant()) return;
    facts_.truths.emplace(fact, true);
    facts_.truths.emplace(!fact, false);
    simplifier_.forget();
    if (fact.kind() != Cond::Kind::And) return;
    for (const Cond& part : fact.parts()) mark_true(part);
  }

  void learn(const Cond& fact) {
    if (fact.kind() == Cond::Kind::And) {
      for (const Cond& part : fact.parts()) learn(part);
      return;
    }
    const Cond restated = simplifier_.simplify_inside(fact);
    record(narrows_atom(restated) ? restated : simplifier_.simplify(fact));
  }

  /// Such a fact is worth storing even if it can be proved, since ranges are used without proofs.
  bool narrows_atom(const Cond& fact) {
    if (fact.kind() != Cond::Kind::NonNegative || only_atom(fact.operand()) == nullptr)
      return false;
    const Range range = simplifier_.range(fact.operand());
    return range.low < 0 && range.high >= 0;
  }

  /// Learns what follows from another fact, and so may be skipped.
  void deduce(const Cond& consequence) {
    if (!consequence.constant() && --budget_ >= 0) learn(consequence);
  }

  void record(const Cond& fact) {
    if (fact.constant()) return;
    if (fact.kind() == Cond::Kind::And) return learn(fact);
    if (fact.kind() == Cond::Kind::NonNegative && simplifier_.at_most(fact.operand(), 0)) {
      const Cond equality = eq(fact.operand(), 0);
      if (equality.kind() == Cond::Kind::Zero) {
        record(equality);
        return mark_true(fact);
      }
    }
    facts_.learned.push_back(fact);
    note_change(fact.symbols());
    mark_true(fact);
    if (fact.kind() == Cond::Kind::Zero) return learn_equality(fact.operand());
    if (fact.kind() == Cond::Kind::NonNegative) store_inequality(fact.operand());
    draw_consequences(fact);
  }

  /// A fact about an index says nothing new about sizes, other than through its consequences.
  void note_change(const SymbolNames& symbols) {
    const bool about_index = simplifier_.index_depth(symbols) > 0;
    for (const std::string& name : symbols) {
      if (!about_index || facts_.index_depths.contains(name)) changed_.insert(name);
    }
  }

  /// Restates the facts whose symbols are now better known.
  void revisit() {
    const std::set<std::string> changed = std::exchange(changed_, {});
    std::vector<Cond> affected;
    for (const Cond& fact : facts_.learned) {
      const auto is_changed = [&](const std::string& name) { return changed.contains(name); };
      if (std::ranges::any_of(fact.symbols(), is_changed)) affected.push_back(fact);
    }
    for (const Cond& fact : affected) {
      unless_overflow([&] {
        const Cond restated = simplifier_.simplify_inside(fact);
        if (restated == fact) return draw_consequences(fact);
        deduce(restated);
        if (uses_replaced_symbol(fact)) std::erase(facts_.learned, fact);
      });
    }
    for (const Multiple& multiple : std::vector(facts_.multiples)) {
      unless_overflow([&] { round_range(multiple); });
    }
  }

  bool uses_replaced_symbol(const Cond& fact) const {
    return std::ranges::any_of(fact.symbols(), [&](const std::string& name) {
      return facts_.replacements.contains(name);
    });
  }

  void store_inequality(const Dim& operand) {
    const int64_t constant = operand.constant_term();
    const Range range = content(operand) > 0 ? Range{.low = -constant} : Range{.high = constant};
    const Atom* atom = only_atom(operand);
    Range& stored =
        atom != nullptr ? facts_.atom_ranges[*atom] : facts_.sum_ranges[primitive_part(operand)];
    stored = intersect(stored, range);
    if (atom == nullptr) {
      const Dim terms = without_constant(operand);
      std::erase_if(facts_.inequalities,
                    [&](const Dim& weaker) { return without_constant(weaker) == terms; });
      facts_.inequalities.push_back(operand);
    }
    simplifier_.forget();
  }

  void draw_consequences(const Cond& fact) {
    const Dim& operand = fact.operand();
    if (fact.kind() == Cond::Kind::NonZero) {
      if (simplifier_.non_negative(operand)) deduce(gt(operand, 0));
      if (simplifier_.at_most(operand, 0)) deduce(lt(operand, 0));
      if (const auto factors = factorize(operand)) {
        deduce(ne(factors->first, 0) && ne(factors->second, 0));
      }
    } else if (fact.kind() == Cond::Kind::NonNegative) {
      bound_terms(operand);
      bound_factors(operand.constant_term() < 0 ? without_constant(operand) : Dim(0));
      bound_factors(operand + 1);
    }
  }

  /// Each term of a sum that is at least 0 must make up for the most that the others can be.
  void bound_terms(const Dim& sum) {
    for (const Term& term : sum.terms()) {
      const Dim product = term.to_dim();
      const Range others = simplifier_.range(subtract(sum, product));
      if (!others.has_high()) continue;
      if (sum.terms().size() > 1) {
        if (simplifier_.range(product).low < -Wide{others.high})
          deduce(ge(product, -Dim(others.high)));
      } else if (term.factors.size() == 1) {
        const bool rising = term.coefficient > 0;
        bound_operands(term.factors.front(), rising ? Side::Upper : Side::Lower,
                       rising ? -Dim(others.high) : others.high);
      } else if (term.coefficient < 0) {
        limit_factors(term.factors, others.high);
      }
    }
  }

  /// `value` is on the other side of the atom from the bounds on `side`.
  void bound_operands(const Atom& atom, Side side, const Dim& value) {
    const auto holds = [&](const Dim& premise) { return simplifier_.non_negative(premise); };
    for (const auto& [scale, limit] : defining_bounds(atom, side, holds)) {
      deduce(side == Side::Upper ? le(scale * value, limit) : ge(scale * value, limit));
    }
  }

  /// Of a product that is at most `limit`.
  void limit_factors(const std::vector<Atom>& factors, int64_t limit) {
    const Dim product = Term{1, factors}.to_dim();
    for (const Atom& factor : factors) {
      const int64_t others = simplifier_.range(split(product, factor).quotient).low;
      if (others > 0 && limit >= 0) deduce(le(factor.to_dim(), limit / others));
    }
  }

  /// The factors of a positive product are not 0, and have one sign.
  void bound_factors(const Dim& positive) {
    const auto factors = factorize(positive);
    if (!factors) return;
    const auto& [a, b] = *factors;
    const bool both_positive = simplifier_.non_negative(a) || simplifier_.non_negative(b);
    deduce(both_positive ? gt(a, 0) && gt(b, 0) : ne(a, 0) && ne(b, 0));
  }

  void round_range(const Multiple& multiple) {
    const auto& [value, divisor] = multiple;
    if (divisor.constant().value_or(0) <= 0) return;
    const Range range = simplifier_.range(value);
    if (range.has_low()) deduce(ge(value, ceil_div(range.low, divisor) * divisor));
    if (range.has_high()) deduce(le(value, range.high / divisor * divisor));
  }

  int age_of(const SymbolNames& symbols) const {
    int newest = 0;
    for (const std::string& name : symbols) {
      const auto found = facts_.ages.find(name);
      newest = std::max(
          newest, found == facts_.ages.end() ? std::numeric_limits<int>::max() : found->second);
    }
    return newest;
  }

  /// The term of `zero` to express by the others: the newest symbol that it can be solved for, or
  /// else the most complex term.
  const Term& term_to_eliminate(const Dim& zero) const {
    const auto preference = [&](const Term& term) {
      const Dim product = term.to_dim();
      int height = 0;
      for (const Atom& factor : term.factors) height = std::max(height, DimAccess::height(factor));
      return std::tuple{solves_for_symbol(zero, term), height, term.factors.size(),
                        age_of(product.symbols()), &term};
    };
    return *std::ranges::max_element(zero.terms(), {}, preference);
  }

  static bool solves_for_symbol(const Dim& zero, const Term& term) {
    const Atom& atom = term.factors.front();
    return std::abs(term.coefficient) == 1 && term.factors.size() == 1 &&
           atom.kind() == Atom::Kind::Symbol && !subtract(zero, term.to_dim()).uses(atom.name());
  }

  void learn_equality(const Dim& zero) {
    const Term& term = term_to_eliminate(zero);
    const int64_t sign = term.coefficient > 0 ? 1 : -1;
    const Dim pattern = term.to_dim() * sign;
    const Dim value = subtract(pattern, zero * sign);
    const Range range = simplifier_.range(pattern);
    changed_.insert(pattern.symbols().begin(), pattern.symbols().end());
    if (solves_for_symbol(zero, term)) {
      const Substitution replacement = {{pattern.name(), value}};
      for (auto& [name, older] : facts_.replacements) older = older.substitute(replacement);
      facts_.replacements.emplace(pattern.name(), value);
    } else {
      learn_divisibility(pattern, value);
      facts_.rewrites.push_back({pattern, value});
    }
    simplifier_.forget();

    // What was known of the pattern now has to be known of its value.
    if (range.has_low()) learn(ge(value, range.low));
    if (range.has_high()) learn(le(value, range.high));
    if (const Atom* atom = as_atom(pattern, term.factors.front().kind())) {
      bound_operands(*atom, Side::Lower, value);
      bound_operands(*atom, Side::Upper, value);
    } else if (term.factors.size() > 1) {
      const Range known = simplifier_.range(value);
      if (known.low > 0) bound_factors(pattern);
      if (known.has_high()) limit_factors(term.factors, known.high);
    }
  }

  /// Recognises `x % n == c` and `n * (x / n) == x`.
  void learn_divisibility(const Dim& pattern, const Dim& value) {
    const Atom* mod = as_atom(pattern, Atom::Kind::Mod);
    if (mod != nullptr && value.constant())
      add_multiple(mod->operands()[0] - value, mod->operands()[1]);
    for (const Atom& atom : atoms_of(pattern)) {
      if (atom.kind() != Atom::Kind::FloorDiv) continue;
      const Dim& x = atom.operands()[0];
      const Dim& n = atom.operands()[1];
      const Dim left_over = subtract(x, value);
      if (pattern == n * atom.to_dim() && left_over.constant()) add_multiple(value, n);
    }
  }

  void add_multiple(const Dim& value, const Dim& divisor) {
    if (!value.constant()) facts_.multiples.push_back({value, divisor});
  }

  Facts& facts_;
  Simplifier simplifier_;
  std::set<std::string> changed_;
  int budget_ = most_consequences;
};

}  // namespace

void learn(Facts& facts, const Cond& fact) {
  if (fact.kind() == Cond::Kind::And) {
    facts.assumed.insert(facts.assumed.end(), fact.parts().begin(), fact.parts().end());
  } else {
    facts.assumed.push_back(fact);
  }
  Learner(facts).run(fact);
}

}  // namespace supple::arith

#pragma once

#include <memory>

#include "arith/prover/problem.h"

namespace supple::prover {

/// States that `poly` is 0, or that it is at least 0.
struct Constraint {
  Poly poly;
  bool is_equality = false;
};

/// One way in which a Choice may turn out: if `when` holds, so does `then`.
struct Case {
  Formula when;
  Formula then;
};

/// Cases of which at least one holds.
struct Choice {
  /// The variable that it defines, or else the newest in it.
  Variable variable;
  std::vector<Case> cases;
  /// Whether a fact states it. If not, it is a definition, and holds for any older values.
  bool is_fact;
};

/// `scale * poly - multiplier * other` is `rest`, from which a variable has cancelled.
struct Cancellation {
  Poly scale;
  Poly multiplier;
  Poly rest;
};

/// The scale is 1 if possible. Otherwise it is `sign` times the variable's cofactor in `other`.
Cancellation cancel(const Poly& poly, const Poly& other, Variable variable, int sign);

/// What is known in one case of a proof. Each constraint is filed under its newest variable. What
/// it implies for older ones is filed too, so that eliminating a variable loses little.
class Context {
 public:
  /// It leaves out the problem's `conditions`.
  explicit Context(const Problem& problem);

  void assume(const Formula& fact);
  /// Replaces one of `choices()` by one of its cases.
  void choose(const Choice& choice, const Case& chosen);

  void close_evident_choices();

  bool is_contradictory() const { return contradictory_; }
  const std::vector<Definition>& definitions() const { return *definitions_; }
  arith::Range range(const Poly& poly) const { return poly.range(ranges_); }
  /// Replaces the variables that have only one value.
  Poly with_fixed_values(Poly poly) const;
  /// Whether ranges or a single constraint show it.
  bool is_evident(const Formula& formula) const;

  using ConstraintRef = std::shared_ptr<const Constraint>;
  using ChoiceRef = std::shared_ptr<const Choice>;
  const std::vector<ConstraintRef>& constraints_on(Variable variable) const {
    return constraints_[variable];
  }
  /// Those that are still open, by rising variable.
  const std::vector<ChoiceRef>& choices() const { return choices_; }

 private:
  void define(Variable variable);
  void use_remainder(const Definition& remainder, int64_t value);
  void add_choice(Choice choice);

  void add(Constraint constraint);
  bool is_stored(const Constraint& constraint) const;
  bool store(const ConstraintRef& constraint);
  void narrow_range(const Constraint& constraint);
  void limit(Variable variable, arith::Range range);
  void bound_factors(const Poly& poly);
  void resolve(const Constraint& a, const Constraint& b);

  const std::vector<Definition>* definitions_;
  std::vector<std::vector<ConstraintRef>> constraints_;
  std::vector<arith::Range> ranges_;
  std::vector<ChoiceRef> choices_;
  std::vector<Poly> non_zero_;
  /// Consequences that wait to be added.
  std::vector<Constraint> pending_;
  bool contradictory_ = false;
};

}  // namespace supple::prover

#include "arith/analyzer/solver.h"

#include <z3++.h>

#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <unordered_map>

#include "arith/dim/nodes.h"
#include "support/host/fork.h"
#include "support/interrupt.h"

namespace supple::arith {
namespace {

/// In Z3's own steps, which unlike time are the same on every machine.
constexpr unsigned effort_limit = 20'000;
/// On rare nonlinear problems the steps themselves grow without bound, and only a clock helps.
constexpr std::chrono::seconds patience(1);
constexpr unsigned simplex_arithmetic = 2;
constexpr size_t most_cached_solutions = 4096;

/// States conditions as polynomial constraints. They remain true of the integers when read over
/// the reals, so finding no real solution is also a proof.
class Encoder {
 public:
  Encoder(z3::solver& solver, z3::sort sort) : solver_(solver), sort_(std::move(sort)) {}

  void require(const Cond& cond) { solver_.add(encode(cond)); }

  std::optional<SymbolValues> values(const z3::model& model) const {
    SymbolValues result;
    for (const auto& [atom, variable] : atoms_) {
      if (atom.kind() != Atom::Kind::Symbol) continue;
      if (!model.eval(variable, true).is_numeral_i64(result[atom.name()])) return std::nullopt;
    }
    return result;
  }

 private:
  z3::expr number(int64_t value) const {
    return sort_.is_int() ? solver_.ctx().int_val(value) : solver_.ctx().real_val(value);
  }

  z3::expr fresh_variable() {
    return solver_.ctx().constant(solver_.ctx().int_symbol(variables_++), sort_);
  }

  z3::expr encode(const Cond& cond) {
    if (const auto value = cond.constant()) return solver_.ctx().bool_val(*value);
    if (is_comparison(cond)) {
      const z3::expr operand = encode(cond.operand());
      if (cond.kind() == Cond::Kind::NonNegative) return operand >= 0;
      return cond.kind() == Cond::Kind::Zero ? operand == 0 : operand >= 1 || operand <= -1;
    }
    z3::expr_vector parts(solver_.ctx());
    for (const Cond& part : cond.parts()) parts.push_back(encode(part));
    return cond.kind() == Cond::Kind::And ? z3::mk_and(parts) : z3::mk_or(parts);
  }

  z3::expr encode(const Dim& dim) {
    z3::expr_vector terms(solver_.ctx());
    terms.push_back(number(dim.constant_term()));
    for (const Term& term : dim.terms()) terms.push_back(encode(term, term.factors.size()));
    return z3::sum(terms);
  }

  /// The coefficient times the first `count` factors.
  z3::expr encode(const Term& term, size_t count) {
    if (count == 0) return number(term.coefficient);
    const z3::expr earlier = encode(term, count - 1);
    return earlier * encode(term.factors[count - 1]);
  }

  z3::expr encode(const Atom& atom) {
    if (!atoms_.contains(atom)) define(atom);
    return atoms_.at(atom);
  }

  void define(const Atom& atom) {
    if (atom.kind() == Atom::Kind::Symbol) {
      const z3::expr variable = fresh_variable();
      if (!may_be_negative(atom.name())) solver_.add(variable >= 0);
      atoms_.emplace(atom, variable);
      return;
    }
    const z3::expr a = encode(atom.operands()[0]);
    const z3::expr b = encode(atom.operands()[1]);
    switch (atom.kind()) {
      case Atom::Kind::Min: atoms_.emplace(atom, z3::ite(a <= b, a, b)); break;
      case Atom::Kind::Max: atoms_.emplace(atom, z3::ite(a >= b, a, b)); break;
      case Atom::Kind::Select: atoms_.emplace(atom, z3::ite(encode(atom.condition()), a, b)); break;
      default: define_division(atom.operands(), a, b);
    }
  }

  /// Z3's own division rounds otherwise, and leaves division by 0 open.
  void define_division(const std::vector<Dim>& operands, const z3::expr& a, const z3::expr& b) {
    const z3::expr quotient = fresh_variable();
    const z3::expr rest = fresh_variable();
    solver_.add(a == b * quotient + rest);
    solver_.add((b >= 1 && rest >= 0 && rest <= b - 1) || (b <= -1 && rest <= 0 && rest >= b + 1) ||
                (b == 0 && quotient == 0));
    atoms_.emplace(DimAccess::atom(Atom::Kind::FloorDiv, operands[0], operands[1]), quotient);
    atoms_.emplace(DimAccess::atom(Atom::Kind::Mod, operands[0], operands[1]), rest);
  }

  z3::solver& solver_;
  z3::sort sort_;
  std::unordered_map<Atom, z3::expr, AtomHash> atoms_;
  int variables_ = 0;
};

Solution check(z3::solver solver, const z3::sort& sort, std::span<const Cond> conditions) {
  try {
    solver.set("rlimit", effort_limit);
    Encoder encoder(solver, sort);
    for (const Cond& cond : conditions) encoder.require(cond);
    const z3::check_result result = solver.check();
    if (result != z3::sat || !sort.is_int()) return {.impossible = result == z3::unsat};
    return {.values = encoder.values(solver.get_model())};
  } catch (const z3::exception&) {
    return {};  // Some parts of Z3 throw when they reach the limit.
  }
}

Solution solve_in(z3::context& context, std::span<const Cond> conditions) {
  z3::solver integers(context, z3::solver::simple());
  // Z3's default arithmetic proves a little more, but can run for minutes past the effort limit.
  integers.set("arith.solver", simplex_arithmetic);
  Solution solution = check(integers, context.int_sort(), conditions);
  if (solution.impossible || solution.values) return solution;
  return check(z3::tactic(context, "qfnra-nlsat").mk_solver(), context.real_sort(), conditions);
}

Solution solve_uncached(std::span<const Cond> conditions) {
  static std::optional<z3::context> context;
  if (!context) context.emplace();
  std::future<Solution> solution =
      std::async(std::launch::async, solve_in, std::ref(*context), conditions);
  if (solution.wait_for(patience) == std::future_status::ready) return solution.get();
  // Z3 forgets an interrupt when it starts its next check, so one may not be enough.
  do {
    context->interrupt();
  } while (solution.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready);
  context.reset();
  return {};
}

struct ListHash {
  size_t operator()(const std::vector<Cond>& conditions) const {
    size_t hash = 0;
    for (const Cond& cond : conditions) hash = hash * 31 + cond.hash();
    return hash;
  }
};

std::atomic<int64_t> calls = 0;

}  // namespace

Solution solve(std::span<const Cond> conditions) {
  static ForkSafe<> mutex;
  static std::unordered_map<std::vector<Cond>, Solution, ListHash> cache;
  poll_interrupt();
  ++calls;
  std::vector<Cond> key(conditions.begin(), conditions.end());
  const std::scoped_lock lock(mutex);
  if (const auto found = cache.find(key); found != cache.end()) return found->second;
  if (cache.size() >= most_cached_solutions) cache.clear();
  return cache.emplace(std::move(key), solve_uncached(conditions)).first->second;
}

int64_t solver_calls() { return calls; }

}  // namespace supple::arith

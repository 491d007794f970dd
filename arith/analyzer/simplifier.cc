#include "arith/analyzer/simplifier.h"

#include <algorithm>

#include "arith/dim/polynomial.h"
#include "arith/dim/rules.h"

namespace supple::arith {
namespace {

constexpr int most_nested_rewrites = 8;

template <class Table, class Compute>
typename Table::mapped_type remembered(Table& table, const typename Table::key_type& key,
                                       const Compute& compute) {
  if (const auto found = table.find(key); found != table.end()) return found->second;
  typename Table::mapped_type value = compute();
  table.insert_or_assign(key, value);
  return value;
}

}  // namespace

Dim Simplifier::simplify(const Dim& dim) {
  if (dim.constant()) return dim;
  return remembered(memo_.dims, dim, [&]() -> Dim {
    Dim sum = map_atoms(dim, [&](const Atom& atom) { return simplify_atom(atom); });
    sum = apply_rewrites(cancel_exact_divisions(recombine(join_extremes(sum), *this)));
    if (const auto value = range(sum).only_value()) return *value;
    return sum;
  });
}

std::optional<Dim> Simplifier::simplify_atom(const Atom& atom) {
  return remembered(memo_.atoms, atom, [&]() -> std::optional<Dim> {
    if (const auto value = range(atom).only_value()) return *value;
    if (atom.kind() == Atom::Kind::Symbol) {
      const auto found = facts_.replacements.find(atom.name());
      if (found == facts_.replacements.end()) return std::nullopt;
      return simplify_again(found->second);
    }
    const Dim result = rebuild(atom);
    const Atom* same_kind = as_atom(result, atom.kind());
    if (same_kind != nullptr && *same_kind == atom) return std::nullopt;
    // The rules may have made atoms whose values are known.
    return map_atoms(
        result, [&](const Atom& made) -> std::optional<Dim> { return range(made).only_value(); });
  });
}

Dim Simplifier::rebuild(const Atom& atom) {
  const auto operand = [&](size_t i) { return simplify(atom.operands()[i]); };
  if (atom.kind() != Atom::Kind::Select) return apply(atom.kind(), operand(0), operand(1), *this);
  const Cond condition = simplify(atom.condition());
  if (const auto value = condition.constant()) return operand(*value ? 0 : 1);
  return select(condition, operand(0), operand(1));
}

/// n * (x / n) == x - x % n, where that remainder is known.
Dim Simplifier::cancel_exact_divisions(Dim sum) {
  if (facts_.multiples.empty()) return sum;
  for (const Atom& atom : atoms_of(sum)) {
    if (atom.kind() != Atom::Kind::FloorDiv) continue;
    const Dim& x = atom.operands()[0];
    const Dim& n = atom.operands()[1];
    const auto [cofactor, rest] = split(sum, atom);
    const Dim times = split(cofactor, n).quotient;
    // A constant that is merely larger than n is no multiple of it.
    const Dim whole = times * n == cofactor || !n.constant() ? times : without_constant(times);
    if (whole == 0) continue;
    const Dim left_over = apply_rewrites(remainder(x, n, *this));
    if (left_over.constant()) sum = add(sum, whole * subtract(x - left_over, n * atom.to_dim()));
  }
  return sum;
}

Dim Simplifier::apply_rewrites(const Dim& sum) {
  for (const auto& [pattern, replacement] : facts_.rewrites) {
    const auto [times, rest] = split(sum, pattern);
    if (times != 0) return simplify_again(add(rest, times * replacement));
  }
  return sum;
}

Dim Simplifier::simplify_again(const Dim& dim) {
  if (rewrite_depth_ >= most_nested_rewrites) return dim;
  ++rewrite_depth_;
  const auto result = unless_overflow([&] { return std::optional(simplify(dim)); });
  --rewrite_depth_;
  return result.value_or(dim);
}

Cond Simplifier::simplify(const Cond& cond) {
  if (cond.constant()) return cond;
  return remembered(memo_.conds, cond, [&] {
    if (const auto value = look_up(cond)) return Cond(*value);
    const Cond simplified = simplify_inside(cond);
    const std::optional<bool> value = value_of(simplified);
    return value ? Cond(*value) : simplified;
  });
}

Cond Simplifier::simplify_inside(const Cond& cond) {
  if (is_comparison(cond)) {
    const Dim terms = without_constant(cond.operand());
    const Dim simplified = simplify(terms);
    if (simplified == terms) return cond;
    return comparison(cond.kind(), simplified, cond.operand().constant_term());
  }
  std::vector<Cond> parts;
  parts.reserve(cond.parts().size());
  for (const Cond& part : cond.parts()) parts.push_back(simplify(part));
  return parts == cond.parts() ? cond : junction(cond.kind(), parts);
}

std::optional<bool> Simplifier::look_up(const Cond& cond) const {
  const auto found = facts_.truths.find(cond);
  if (found == facts_.truths.end()) return std::nullopt;
  return found->second;
}

std::optional<bool> Simplifier::value_of(const Cond& simplified) {
  if (const auto value = simplified.constant()) return value;
  if (const auto value = look_up(simplified)) return value;
  if (is_comparison(simplified)) return settle(simplified, *this);
  const bool is_or = simplified.kind() == Cond::Kind::Or;
  const Cond choice = is_or ? simplified : !simplified;
  const auto is_narrower = [&](const Cond& fact) { return implies(fact, choice); };
  if (std::ranges::any_of(facts_.learned, is_narrower)) return is_or;
  return std::nullopt;
}

Range Simplifier::range(const Dim& dim) {
  Range terms = terms_range(dim.terms(), [&](const Atom& atom) { return range(atom); });
  if (!facts_.sum_ranges.empty() && !dim.constant() && only_atom(dim) == nullptr) {
    const auto found = facts_.sum_ranges.find(primitive_part(dim));
    if (found != facts_.sum_ranges.end()) {
      terms = intersect(terms, found->second * Range::exactly(content(dim)));
    }
  }
  return terms + Range::exactly(dim.constant_term());
}

Range Simplifier::range(const Atom& atom) {
  return remembered(memo_.ranges, atom, [&] {
    const std::vector<Dim>& operands = atom.operands();
    const Range own = operands.empty()
                          ? DimAccess::range(atom)
                          : operation_range(atom.kind(), range(operands[0]), range(operands[1]));
    const auto found = facts_.atom_ranges.find(atom);
    return found == facts_.atom_ranges.end() ? own : intersect(own, found->second);
  });
}

int Simplifier::index_depth(const SymbolNames& symbols) const {
  int depth = 0;
  for (const std::string& name : symbols) {
    const auto found = facts_.index_depths.find(name);
    if (found != facts_.index_depths.end()) depth = std::max(depth, found->second);
  }
  return depth;
}

bool Simplifier::non_negative(const Dim& dim) {
  if (const auto value = dim.constant()) return *value >= 0;
  return remembered(memo_.non_negative, dim, [&] { return Knowledge::non_negative(dim); });
}

bool Simplifier::non_zero(const Dim& dim) {
  if (!range(dim).contains(0) || positive(dim) || look_up(ne(dim, 0)) == true) return true;
  const auto factors = factorize(dim);
  return factors && non_zero(factors->first) && non_zero(factors->second);
}

}  // namespace supple::arith

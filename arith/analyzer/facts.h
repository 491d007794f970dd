#pragma once

#include <unordered_map>

#include "arith/dim/knowledge.h"

namespace supple::arith {

/// Replaces the multiples of `pattern` in a sum.
struct Rewrite {
  Dim pattern;
  Dim replacement;
};

/// What an Analyzer was told, and the tables that `learn` derives from it.
struct Facts {
  /// The facts as they were given. The sampler and the solver rely on these alone.
  std::vector<Cond> assumed;
  /// The order in which symbols were declared.
  std::map<std::string, int> ages;
  /// The order in which indices were declared, from 1.
  std::map<std::string, int> index_depths;

  /// Simplified facts and their consequences; none is an And.
  std::vector<Cond> learned;
  /// The values of the assumed and learned conditions, and of their negations.
  std::unordered_map<Cond, bool> truths;
  Substitution replacements;
  std::vector<Rewrite> rewrites;
  std::unordered_map<Atom, Range, AtomHash> atom_ranges;
  /// By `primitive_part`, for all that is more than one atom.
  std::unordered_map<Dim, Range> sum_ranges;
  std::vector<Dim> inequalities;
  std::vector<Multiple> multiples;
};

/// Adds `fact` and its consequences.
void learn(Facts& facts, const Cond& fact);

}  // namespace supple::arith

#pragma once

#include <string>
#include <vector>

#include "arith/analyzer.h"
#include "ir/definition.h"

/// Compares two runs of one function, element by element. In the plain run a symbol has its true
/// value, and in the padded run a larger one.
namespace supple {

/// Where the padded run has the elements that a tensor has in the plain run.
struct Counterpart {
  /// In the plain run.
  Shape shape;
  /// For each axis, its number of equal parts. Each part is padded at its end. There is more
  /// than one where a reshape has merged the padded axis with one before it.
  Shape parts;
  /// Why those elements may have other values. Empty if they are proved to be the same.
  std::string change;
  /// How an element is computed from `sources`, if that is known.
  Expr formula;
  std::vector<const Counterpart*> sources;

  /// The length of each part of an axis.
  Dim part_size(size_t axis) const;
};

/// What is known of both runs at one place in the function. A copy is independent.
class PairedRuns {
 public:
  PairedRuns(const Dim& size, const Shape& input_symbols);

  /// Each fact is assumed of both the plain run and the padded one.
  const Analyzer& facts() const { return facts_; }
  void assume(const Cond& fact);
  void declare(const Dim& symbol) { facts_.declare(symbol); }
  /// An index that has one value in both runs, below the plain run's extent.
  void declare_index(const Dim& index, const Dim& extent);

  template <class T>
  T padded(const T& plain) const {
    return plain.substitute(padding_);
  }
  bool agree(const Dim& dim) const { return facts_.proves_equal(dim, padded(dim)); }
  bool agree(const Cond& condition) const;
  bool never_shrinks(const Dim& dim) const { return facts_.proves(le(dim, padded(dim))); }
  /// Whether the tensor is the same in both runs, with no padding.
  bool is_identical(const Counterpart& tensor) const;

  /// Finds how a stage is padded, and whether that changes it. `culprit` names its operator.
  Counterpart follow(const Definition::Stage& stage, std::vector<const Counterpart*> sources,
                     const std::string& culprit) const;

 private:
  Dim size_;
  Substitution padding_;
  Analyzer facts_;
};

}  // namespace supple

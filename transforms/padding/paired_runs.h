#pragma once

#include <string>
#include <vector>

#include "arith/analyzer.h"
#include "ir/definition.h"
#include "transforms/padding/counterpart.h"
#include "transforms/padding/mask_search.h"

/// Compares two runs of one function, element by element. In the plain run a symbol has its true
/// value, and in the padded run a larger one.
namespace supple {

/// What is known of both runs at one place in the function. A copy is independent.
class PairedRuns {
 public:
  /// With `pads_front`, some of the padding may come before the true elements. With `masks`, the
  /// terms that padding adds to a reduction do no harm if a mask makes them neutral.
  PairedRuns(const Dim& size, const Shape& input_symbols, bool pads_front, MaskSearch* masks);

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
  /// How much padding comes first in a part of that length, if that can be said.
  std::optional<Dim> padding_before(const Dim& length) const;
  MaskSearch* masks() const { return masks_; }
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
  Dim front_;
  MaskSearch* masks_;
  Analyzer facts_;
};

}  // namespace supple

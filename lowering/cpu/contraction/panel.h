#pragma once

#include "transforms/analysis/contractions.h"

namespace supple::cpu {

/// Reads one panel of a contraction's columns, for whichever of its sums a loop has reached.
class Panel {
 public:
  /// `start` has the batch indices and the panel's first column.
  Panel(const Contraction& contraction, const Sources& sources, int64_t width, Substitution start)
      : c_(&contraction), sources_(&sources), width_(width), start_(std::move(start)) {}

  /// What the results of `read` have in place of the position within the panel.
  static Dim column_symbol() { return symbol("_column"); }

  /// `part` of the first sum as it is in sum number `sum`, at the indices `at`, with flat loads.
  Expr read(const Expr& part, const Dim& sum, Substitution at) const;
  /// Where the weights of the panel's first column lie.
  Dim weights_offset(const Dim& sum, Substitution at) const;

 private:
  Dim offset(const Exprs& reads, const Dim& sum) const;

  const Contraction* c_;
  const Sources* sources_;
  int64_t width_;
  Substitution start_;
};

}  // namespace supple::cpu

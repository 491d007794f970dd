#pragma once

#include <unordered_map>

#include "arith/analyzer.h"
#include "transforms/padding/counterpart.h"
#include "transforms/padding/masks.h"
#include "transforms/padding/value_ranges.h"

namespace supple {

/// The tensors that are taken to mark the padding.
using AssumedMasks = std::unordered_map<const Counterpart*, const Mask*>;

/// Where an expression is evaluated: in the formula of `tensor`, in the run that `symbols` give.
struct ValueScope {
  const Counterpart* tensor;
  Substitution symbols;
  Analyzer facts;
};

/// Finds the values of elements in one run, from their formulas. The masks mark the positions
/// below `size`, which is the plain run's, as real.
class RunValues {
 public:
  RunValues(Dim size, const AssumedMasks& masks) : size_(std::move(size)), masks_(masks) {}

  KnownValue of(const Expr& value, const ValueScope& scope);
  KnownValue of_element(const Counterpart& tensor, DType dtype, const Index& index,
                        const ValueScope& scope);
  /// Whether the terms that a reduction has in the padded run alone leave its result unchanged.
  /// `plain` are its extents in the plain run.
  bool has_neutral_padding(const Expr& reduction, const Shape& plain, const ValueScope& scope);

 private:
  using Memo = std::unordered_map<Expr, KnownValue>;

  KnownValue evaluate(const Expr& value, const ValueScope& scope, Memo& memo);
  KnownValue of_function(const Expr& value, const ValueScope& scope, Memo& memo);
  KnownValue of_guard(const Expr& guard, const ValueScope& scope);
  KnownValue of_lookup(const Expr& lookup, const ValueScope& scope, Memo& memo);
  KnownValue of_reduction(const Expr& reduction, const ValueScope& scope);
  KnownValue of_mask(const Mask& mask, const Index& index, const Analyzer& facts) const;
  /// Any term whose index along `axis` is at least `from`, and below `to`.
  KnownValue of_terms(const Expr& reduction, size_t axis, const Dim& from, const Dim& to,
                      ValueScope scope);
  /// Bounds that some single term meets: one has at least `low`, and one at most `high`.
  KnownValue of_some_terms(const Expr& reduction, const Shape& extents, const ValueScope& scope);
  Dim new_index(ValueScope& scope, const Dim& extent);

  Dim size_;
  const AssumedMasks& masks_;
  int64_t depth_ = 0;
  int64_t formulas_opened_ = 0;
  int64_t indices_ = 0;
};

}  // namespace supple

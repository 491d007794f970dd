#pragma once

#include <cmath>
#include <optional>
#include <span>

#include "arith/analyzer.h"
#include "ir/expr.h"

/// Arithmetic on what is known of elements.
namespace supple {

/// A bool counts as an integer. No value is taken to be NaN.
struct KnownValue {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  /// An integer's value, as a formula.
  std::optional<Dim> integer;
  bool rests_on_masks = false;
  /// Whether the range comes from an estimate of magnitudes.
  bool is_estimate = false;

  static KnownValue any(DType dtype);
  static KnownValue number(DType dtype, double value);
  static KnownValue of_literal(const Expr& literal);
  static KnownValue formula(const Dim& value, const Analyzer& facts);

  bool is(double number) const { return low == number && high == number; }
  bool is_constant() const { return low == high; }
};

/// What holds of both.
KnownValue either(const KnownValue& a, const KnownValue& b);
/// The value of `node`, which is an Apply. Zero times anything is zero, as is zero over anything.
KnownValue apply_to_known(const Expr& node, std::span<const KnownValue> operands,
                          const Analyzer& facts);

}  // namespace supple

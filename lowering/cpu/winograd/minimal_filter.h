#pragma once

#include <cstdint>
#include <vector>

#include "ir/expr_rewrite.h"

namespace supple {

/// Winograd's way to get `outputs` neighbouring results of a filter with `taps` taps from only
/// `size()` products: the filter and the inputs are transformed, multiplied pairwise, and the
/// products transformed back. It interpolates at 0, at pairs of opposite points, and at infinity.
class MinimalFilter {
 public:
  /// Larger transforms lose too many digits in f32.
  static constexpr int64_t most_size = 6;

  /// `outputs + taps - 1` must be 4 or 6.
  MinimalFilter(int64_t outputs, int64_t taps);

  int64_t outputs() const { return outputs_; }
  int64_t taps() const { return taps_; }
  int64_t size() const { return outputs_ + taps_ - 1; }

  /// How much of a tap goes into one of the `size()` factors.
  double weight(int64_t factor, int64_t tap) const;
  /// From `size()` neighbouring inputs, the other factors.
  Exprs transform_inputs(const Exprs& inputs) const;
  Exprs transform_products(const Exprs& products) const;

 private:
  /// The coefficients of the monic polynomial whose roots are the points but `skipped`.
  std::vector<double> polynomial_without(int64_t skipped) const;

  int64_t outputs_;
  int64_t taps_;
  /// 0, and then each point before its opposite.
  std::vector<double> points_;
};

}  // namespace supple

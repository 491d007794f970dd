#pragma once

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <vector>

#include "ir/function.h"

/// Estimates of how large the elements of a tensor are. They tell whether a finite constant, such
/// as a mask's -10000, is low enough to hide a score. Bounds would not do: those that can be proved
/// for a trained layer are millions of times too large.
namespace supple {

struct Magnitude {
  /// The root mean square, when the `inputs` are at their limits. It is infinite if unknown.
  double typical = HUGE_VAL;
  bool is_never_negative = false;
  /// No element is closer to 0.
  double least = 0;
  /// A bit for each input that it grows with, and the power at which it does. An input may be far
  /// below its limit, so a negative power leaves it unbounded.
  uint64_t inputs = 0;
  double power = 0;
  /// Whether it sums or bounds many magnitudes, as a variance does, and so is not small by chance.
  bool is_norm = false;
  /// The elements, if they are constants. It must outlive this.
  const Tensor* constant = nullptr;

  static Magnitude of_input(size_t number, double limit);
  /// What no element is taken to exceed.
  double reach() const { return power < 0 ? HUGE_VAL : std::max(50 * typical, 1024.0); }
};

/// Far above what trained models compute, and far below the lowest float.
inline constexpr double huge_magnitude = 0x1p40;

Magnitude magnitude_of(const Tensor& constant);
/// `sources` has that of each tensor that `value` loads from. Equal pointers mean one tensor.
Magnitude magnitude_of(const Expr& value, const std::vector<const Magnitude*>& sources);
/// Those of a function's tensors, if its inputs are huge. What passes through a loop's carried
/// values or an operator without stages is unknown.
std::unordered_map<Var, Magnitude> magnitudes_in(const Function& function);

}  // namespace supple

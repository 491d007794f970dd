#pragma once

#include <cmath>
#include <functional>
#include <unordered_map>

#include "ir/function.h"

/// Estimates of how large the elements of a tensor are. They tell whether a finite constant, such
/// as a mask's -10000, is low enough to hide a score. Bounds would not do: those that can be proved
/// for a trained layer are millions of times too large.
namespace supple {

struct Magnitude {
  /// The root mean square. It is infinite if nothing is known.
  double typical = HUGE_VAL;
  bool is_never_negative = false;
  /// The elements, if they are constants. It must outlive this.
  const Tensor* constant = nullptr;

  /// What no element is taken to exceed.
  double reach() const { return 50 * typical; }
};

Magnitude magnitude_of(const Tensor& constant);
/// `source` gives that of each tensor that `value` loads from.
Magnitude magnitude_of(const Expr& value, const std::function<Magnitude(int64_t)>& source);
/// Those of a function's tensors, if the inputs have that of `input`. What passes through a loop's
/// carried values or an operator without stages is unknown.
std::unordered_map<Var, Magnitude> magnitudes_in(const Function& function, const Magnitude& input);

}  // namespace supple

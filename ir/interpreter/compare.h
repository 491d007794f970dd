#pragma once

#include <string>

#include "support/tensor.h"

namespace supple {

struct TensorDifference {
  /// Empty if they agree.
  std::string description;
  /// The largest error of a float, as a share of its tensor's largest finite magnitude.
  double error = 0;
};

/// Floats agree up to an error of `tolerance`, or of their type's rounding. All else must be equal.
/// The labels follow a value of each, as in "it is f32[2] compiled, but f32[3] interpreted".
TensorDifference compare_tensors(const Tensor& got, const Tensor& expected, double tolerance,
                                 const char* got_label, const char* expected_label);

}  // namespace supple

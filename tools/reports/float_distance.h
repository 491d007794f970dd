#pragma once

#include <cstdint>
#include <string>

#include "support/tensor.h"

namespace supple::tools {

/// How far one output of a quantized model is from that of the float model, over several calls.
class FloatDistance {
 public:
  void add(const Tensor& quantized, const Tensor& exact);
  /// Such as "relative RMS error 5.1e-03, largest difference 1.2e-02".
  std::string to_string() const;

 private:
  bool is_float_ = true;
  double squared_errors_ = 0;
  double squares_ = 0;
  double largest_ = 0;
  int64_t elements_ = 0;
  /// Integers that differ, or floats of which only one is finite.
  int64_t mismatches_ = 0;
  int64_t other_shapes_ = 0;
};

}  // namespace supple::tools

#include "tools/reports/float_distance.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace supple::tools {

void FloatDistance::add(const Tensor& quantized, const Tensor& exact) {
  // Such a value would make any error seem small.
  constexpr double least_mask = 1e8;
  is_float_ = is_float(exact.dtype());
  if (quantized.shape() != exact.shape()) {
    ++other_shapes_;
    return;
  }
  elements_ += exact.size();
  for (int64_t i = 0; i < exact.size(); ++i) {
    const double a = quantized.float_at(i);
    const double b = exact.float_at(i);
    if (!is_float_) {
      mismatches_ += quantized.integer_at(i) != exact.integer_at(i) ? 1 : 0;
    } else if (!std::isfinite(a) || !std::isfinite(b)) {
      mismatches_ += a == b || (std::isnan(a) && std::isnan(b)) ? 0 : 1;
    } else if (a != b || std::abs(b) < least_mask) {
      squared_errors_ += (a - b) * (a - b);
      squares_ += b * b;
      largest_ = std::max(largest_, std::abs(a - b));
    }
  }
}

std::string FloatDistance::to_string() const {
  std::string text = fmt::format("{} of {} elements differ", mismatches_, elements_);
  if (is_float_) {
    text = fmt::format("relative RMS error {:.1e}, largest difference {:.1e}{}",
                       squared_errors_ == 0 ? 0 : std::sqrt(squared_errors_ / squares_), largest_,
                       mismatches_ > 0 ? ", and " + text + " in being finite" : "");
  }
  if (other_shapes_ > 0)
    text += fmt::format("; its shape differs in {} of the trials", other_shapes_);
  return text;
}

}  // namespace supple::tools

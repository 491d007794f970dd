#include "ir/interpreter/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace supple {
namespace {

/// Four units in the last place.
double rounding_of(DType dtype) {
  return dtype == DType::BF16 ? 0x1p-5 : dtype == DType::F16 ? 0x1p-8 : 0;
}

std::string element_text(const Tensor& tensor, int64_t position) {
  return is_float(tensor.dtype()) ? fmt::format("{:.9g}", tensor.float_at(position))
                                  : std::to_string(tensor.integer_at(position));
}

std::vector<int64_t> index_of(int64_t position, std::vector<int64_t> shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t size = shape[axis];
    shape[axis] = position % size;
    position /= size;
  }
  return shape;
}

/// It leaves out the values of masks, which would make any error seem small.
double largest_usual(const Tensor& tensor) {
  constexpr double least_mask = 1e8;
  double largest = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = std::abs(tensor.float_at(i));
    if (value < least_mask) largest = std::max(largest, value);
  }
  return largest;
}

}  // namespace

TensorDifference compare_tensors(const Tensor& got, const Tensor& expected, double tolerance,
                                 const char* got_label, const char* expected_label) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape())
    return {fmt::format("it is {} {}, but {} {}", got, got_label, expected, expected_label)};
  constexpr double least_scale = 1e-30;
  const double scale = std::max(largest_usual(expected), least_scale);
  auto error_at = [&](int64_t i) -> double {
    if (!is_float(got.dtype())) return got.integer_at(i) == expected.integer_at(i) ? 0 : HUGE_VAL;
    const double a = got.float_at(i);
    const double b = expected.float_at(i);
    if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
    return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) / std::max(scale, std::abs(b))
                                                : HUGE_VAL;
  };
  TensorDifference result;
  int64_t worst = 0;
  int64_t wrong = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double error = error_at(i);
    if (error > std::max(tolerance, rounding_of(got.dtype()))) ++wrong;
    if (error > result.error) worst = i;
    result.error = std::max(result.error, error);
  }
  if (wrong == 0) return result;
  result.description =
      fmt::format("{} of {} elements differ; [{}] is {} {}, but {} {}", wrong, got.size(),
                  fmt::join(index_of(worst, got.shape()), ", "), element_text(got, worst),
                  got_label, element_text(expected, worst), expected_label);
  return result;
}

}  // namespace supple

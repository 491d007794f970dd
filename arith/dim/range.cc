#include "arith/dim/range.h"

#include <algorithm>

namespace supple::arith {
namespace {

int64_t saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, lowest, highest));
}

/// An infinite `high` is widened so that it stays infinite when it changes sign.
Wide wide_high(Range range) { return range.has_high() ? range.high : -Wide{lowest}; }

Range divide_by_positive(Range a, Range b) {
  Range result;
  if (a.has_low()) result.low = saturate(floor_div(a.low, a.low < 0 ? b.low : wide_high(b)));
  if (a.has_high()) result.high = saturate(floor_div(a.high, a.high < 0 ? wide_high(b) : b.low));
  return result;
}

Range remainder_by_positive(Range a, Range b) {
  if (a.low >= 0 && a.high < b.low) return a;
  const int64_t high = b.has_high() ? b.high - 1 : highest;
  return {0, a.low >= 0 ? std::min(high, a.high) : high};
}

Range positive_part(Range range) { return {std::max<int64_t>(range.low, 1), range.high}; }

Range extend(const std::optional<Range>& so_far, Range more) {
  return so_far ? hull(*so_far, more) : more;
}

}  // namespace

int64_t narrow(Wide value) {
  if (value < lowest || value > highest) fail("a size or an index overflows 64 bits");
  return static_cast<int64_t>(value);
}

Wide floor_div(Wide a, Wide b) {
  if (b == 0) return 0;
  const Wide quotient = a / b;
  return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

Wide floor_mod(Wide a, Wide b) { return a - floor_div(a, b) * b; }

std::optional<int64_t> Range::only_value() const {
  if (low == high && has_low() && has_high()) return low;
  return std::nullopt;
}

Range operator+(Range a, Range b) {
  return {a.has_low() && b.has_low() ? saturate(Wide{a.low} + b.low) : lowest,
          a.has_high() && b.has_high() ? saturate(Wide{a.high} + b.high) : highest};
}

Range operator-(Range a) { return {saturate(-wide_high(a)), saturate(-Wide{a.low})}; }

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({Wide{a.low} * b.low, a.low * wide_high(b),
                                        wide_high(a) * b.low, wide_high(a) * wide_high(b)});
  return {saturate(low), saturate(high)};
}

Range operator/(Range a, Range b) {
  std::optional<Range> result;
  if (b.high > 0) result = divide_by_positive(a, positive_part(b));
  if (b.low < 0) result = extend(result, divide_by_positive(-a, positive_part(-b)));
  return result && !b.contains(0) ? *result : extend(result, Range::exactly(0));
}

Range operator%(Range a, Range b) {
  std::optional<Range> result;
  if (b.high > 0) result = remainder_by_positive(a, positive_part(b));
  if (b.low < 0) result = extend(result, -remainder_by_positive(-a, positive_part(-b)));
  return result && !b.contains(0) ? *result : extend(result, a);
}

Range hull(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Range intersect(Range a, Range b) {
  const Range result{std::max(a.low, b.low), std::min(a.high, b.high)};
  return result.low <= result.high ? result : a;
}

}  // namespace supple::arith

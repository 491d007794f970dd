#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "support/error.h"

namespace supple::arith {

/// Holds any sum or product of two 64-bit integers.
using Wide = __int128;

inline constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
inline constexpr int64_t highest = std::numeric_limits<int64_t>::max();

/// Throws Error if `value` does not fit.
int64_t narrow(Wide value);
Wide floor_div(Wide a, Wide b);
Wide floor_mod(Wide a, Wide b);

/// Runs an optional step of reasoning. If its numbers grow too large, the result is the default
/// value, which must mean "nothing found".
template <class Step>
auto unless_overflow(const Step& step) -> decltype(step()) {
  try {
    return step();
  } catch (const Error&) {
    return decltype(step())();
  }
}

/// Inclusive bounds, never empty. `lowest` as `low` and `highest` as `high` are infinite.
struct Range {
  int64_t low = lowest;
  int64_t high = highest;

  static Range exactly(int64_t value) { return {value, value}; }
  bool has_low() const { return low != lowest; }
  bool has_high() const { return high != highest; }
  bool contains(int64_t value) const { return low <= value && value <= high; }
  std::optional<int64_t> only_value() const;
};

Range operator+(Range a, Range b);
Range operator-(Range a);
Range operator*(Range a, Range b);
Range operator/(Range a, Range b);
Range operator%(Range a, Range b);
Range hull(Range a, Range b);
/// Gives `a` if the two are disjoint, which only contradictory facts bring about.
Range intersect(Range a, Range b);

}  // namespace supple::arith

#pragma once

#include <optional>

#include "arith/dim.h"

namespace supple::cpu {

/// The positions from `begin` up to `end`. They lie within the row, even if there are none.
struct Inside {
  Dim begin;
  Dim end;
};

/// Whether there are positions from `begin` up to `end`, and `condition` holds at the first and the
/// last. Within an Inside the second part is always true, but only a test makes it plain to
/// --prove.
Cond holds_between(const Cond& condition, const Dim& position, const Dim& begin, const Dim& end);

/// Where `condition` holds in a row of `count` positions, such as between an image's paddings.
/// Nothing unless it only compares multiples of `position` with bounds.
std::optional<Inside> find_inside(const Cond& condition, const Dim& position, const Dim& count);

}  // namespace supple::cpu

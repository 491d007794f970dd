#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/ops/core.h"

/// Which part of one tensor it takes to compute a part of another.
namespace supple::cpu {

/// The positions along one axis that a tile needs.
struct Stretch {
  Dim start;
  Dim count;
  /// A bound on `count` that is the same for every tile.
  Dim most;

  static Stretch all_of(const Dim& extent) { return {0, extent, extent}; }
  bool operator==(const Stretch&) const = default;
};
using Box = std::vector<Stretch>;

Shape counts_of(const Box& box);
Shape bounds_of(const Box& box);

/// A Compute, and the part of its results that is wanted.
struct Reader {
  const ops::Compute* compute;
  Box box;
};

/// A box that holds all that `readers` load from `source`, which has that shape.
Box box_read(const std::vector<Reader>& readers, int64_t source, const Shape& shape);

}  // namespace supple::cpu

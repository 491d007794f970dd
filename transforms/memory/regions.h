#pragma once

#include <vector>

#include "transforms/memory/lifetimes.h"

namespace supple {

/// An allocation that can live in the arena.
struct Temporary {
  const Site* site;
  int64_t last_use;
  Dim bytes;
};

/// Temporaries that are laid out together, in memory that is reserved at one point.
struct Region {
  /// It is reserved just before this, where all its sizes are known.
  const Site* opener;
  /// In the order in which their lifetimes begin.
  std::vector<Temporary> temporaries;
  /// Regions that are never in use together share a slot.
  int64_t slot = 0;
};

/// Most functions have one region. Another begins where a size depends on data, or where nothing is
/// live, so that a branch which isn't taken reserves nothing.
std::vector<Region> find_regions(const Block& body, const Lifetimes& lifetimes);

}  // namespace supple

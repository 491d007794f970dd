#pragma once

#include "ir/kernel.h"
#include "ir/ops/core.h"
#include "ir/ops/ordered.h"
#include "lowering/loop_builder.h"
#include "support/target.h"
#include "transforms/access.h"

/// Turns a Compute into loops for a CPU, by its structure.
namespace supple::cpu {

/// The part of a contraction's result that the innermost loop keeps in registers.
struct Tile {
  int64_t rows;
  int64_t vectors;
  int64_t lanes;

  int64_t columns() const { return vectors * lanes; }
};
Tile choose_tile(const Target& target, DType dtype, const Dim& columns);

/// Whether a contraction can read its columns a tile's width at a time, also in the last tile.
bool has_tiled_columns(const Contraction& contraction, const Shape& shape, const Sources& sources,
                       const Tile& tile);

/// Register tiles, with the epilogue applied to each block while it is in cache. The columns must
/// be tiled, which `pack_weights` sees to.
loops::Kernel schedule_contraction(const ops::Compute& compute, const Contraction& contraction,
                                   const Sources& sources, const Placement& placement,
                                   const Target& target);

/// Any Compute: pointwise work, stencils and row reductions, with vectors where they fit.
loops::Kernel schedule_loop_nest(const ops::Compute& compute, const Sources& sources,
                                 const Placement& placement, const Target& target);

loops::Kernel schedule_scan(const ops::Scan& scan, const Sources& sources, const Target& target);
loops::Kernel schedule_scatter(const ops::Scatter& scatter, const Sources& sources,
                               const Target& target);

/// A condition without `indices` that implies `condition` for all their values, if there is a
/// plain one. It tells where a window lies wholly inside its image.
std::optional<Cond> holds_throughout(const Cond& condition, const Index& indices,
                                     const Shape& extents);

}  // namespace supple::cpu

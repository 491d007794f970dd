#pragma once

#include "ir/kernel.h"
#include "ir/ops/core.h"
#include "ir/ops/ordered.h"
#include "ir/ops/staged.h"
#include "lowering/kernels/choices.h"
#include "lowering/kernels/loop_builder.h"
#include "support/target.h"
#include "transforms/analysis/access.h"
#include "transforms/analysis/contractions.h"
#include "transforms/size_hints.h"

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

inline constexpr int64_t cache_line_bytes = 64;

/// An innermost loop shorter than this is unrolled, and doesn't repay a test of the padding.
inline constexpr int64_t short_loop = 8;
/// Whether the innermost loop reads a long run of each row that is all padding or has none.
bool has_long_runs(const Contraction& contraction, const Sources& sources);

/// Of a matrix that tiles read without packing it.
inline constexpr int64_t most_columns_in_place = 256;
/// Whether a contraction can read its columns a tile's width at a time, also in the last tile.
bool has_tiled_columns(const Contraction& contraction, const Shape& shape, const Sources& sources,
                       const Tile& tile);

/// Register tiles, with the epilogue applied to each block while it is in cache. The columns must
/// be tiled, which `pack_weights` sees to.
loops::Kernel schedule_contraction(const ops::Compute& compute, const Contraction& contraction,
                                   const Sources& sources, const Placement& placement,
                                   const Target& target, const SizeHints& hints, Choices& choices);

/// Several neighbouring positions at once, if they share loads or arithmetic: the windows of a
/// depthwise convolution, or the results of one of Winograd's transforms.
std::optional<loops::Kernel> schedule_unrolled(const ops::Compute& compute, const Sources& sources,
                                               const Placement& placement, const Target& target,
                                               Choices& choices);

/// Whether that schedule computes fixed blocks of it whole, so that part of one costs nearly as
/// much.
bool shares_work_in_blocks(const ops::Compute& compute);

/// Windows that slide along the result's last axis, on a padded copy of each tile.
std::optional<loops::Kernel> schedule_planes(const ops::Compute& compute, const Sources& sources,
                                             const Placement& placement, const Target& target);

/// How many rows of a product share one pass over a matrix that is not packed.
inline constexpr int64_t most_streamed_rows = 16;
/// A reduction down the columns of a matrix, which is read in the order of its memory.
std::optional<loops::Kernel> schedule_streamed(const ops::Compute& compute, const Sources& sources,
                                               const Placement& placement, const Target& target);
/// At which sizes, if that schedule applies.
std::optional<Cond> when_streaming_pays(const ops::Compute& compute, const Sources& sources);

/// The two kinds of product in few_rows/few_rows.h. The sums must be split into chunks.
std::optional<loops::Kernel> schedule_stream_dots(const ops::Compute& compute,
                                                  const Sources& sources,
                                                  const Placement& placement, const Target& target);
std::optional<loops::Kernel> schedule_stream_sums(const ops::Compute& compute,
                                                  const Sources& sources,
                                                  const Placement& placement, const Target& target);

/// Elementwise work on a tensor whose contiguous axis is not the result's, a tile at a time.
std::optional<loops::Kernel> schedule_transposed(const ops::Compute& compute,
                                                 const Sources& sources, const Placement& placement,
                                                 const Target& target);

/// Whether the result's last axis is known to be too short for vectors at the sizes that a kernel
/// gets.
enum class LastAxis : uint8_t { Any, Short };

/// Any Compute: pointwise work, stencils and row reductions, with vectors where they fit.
loops::Kernel schedule_loop_nest(const ops::Compute& compute, const Sources& sources,
                                 const Placement& placement, const Target& target,
                                 LastAxis last = LastAxis::Any);

/// The schedule that suits `compute`.
loops::Kernel schedule_compute(const ops::Compute& compute, const Sources& sources,
                               const Placement& placement, const Target& target,
                               const SizeHints& hints, Choices& choices);

loops::Kernel schedule_staged(const ops::Staged& staged, const Sources& sources,
                              const Placement& placement, const Target& target,
                              const SizeHints& hints, Choices& choices);

loops::Kernel schedule_scan(const ops::Scan& scan, const Sources& sources, const Target& target);
loops::Kernel schedule_scatter(const ops::Scatter& scatter, const Sources& sources,
                               const Target& target);

/// A Compute that sums in one of two ways, depending on its sizes alone.
struct Forms {
  Cond condition;
  ops::Compute if_true;
  ops::Compute if_false;
};
std::optional<Forms> split_forms(const ops::Compute& compute);

/// Whether `part` lies within a guard or a lookup, and so may not be evaluated ahead of that.
bool is_conditional(const Expr& part, const Exprs& values);
/// Whether it is a function such as `exp`, which takes many instructions.
bool is_slow(const Expr& node);
/// The width of the vectors that evaluate `values`.
int64_t count_lanes(const Exprs& values, const Target& target);
/// The values, with a variable in place of each reduction.
Exprs epilogue_of(const Exprs& values);
/// Each instruction of a slow function, or of quantizing, waits for the last, so two vectors are
/// interleaved.
int64_t widen_for_latency(int64_t lanes, const Exprs& values);
/// About how long a loop nest takes on one thread.
Dim count_cycles(const ops::Compute& compute);

}  // namespace supple::cpu

#pragma once

#include "lowering/cpu/schedules.h"

namespace supple::cpu {

/// A GEMM or convolution with so few columns that vectors are better laid along its depth.
struct DotProducts {
  Expr sum;
  Product product;
  /// Which of the sum's indices walks along the rows' memory.
  size_t inner;
  /// The last of the axes that only the rows use.
  int64_t row_axis;
  /// The axes that only the columns use. There are none for a single column.
  std::vector<int64_t> column_axes;
};
std::optional<DotProducts> match_dot_products(const ops::Compute& compute, const Sources& sources,
                                              const Target& target);

/// Nothing unless the columns too are contiguous along the depth, which `pack_weights` sees to.
std::optional<loops::Kernel> schedule_dot_products(const ops::Compute& compute,
                                                   const Sources& sources,
                                                   const Placement& placement,
                                                   const Target& target);

}  // namespace supple::cpu

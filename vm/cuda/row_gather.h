#pragma once

#include <cstdint>

#include "vm/cuda/context.h"

namespace supple::vm::cuda {

/// Tensors seen as (groups, rows, row_bytes). Row `i` of each of the destination's groups is row
/// `order[i]` of the source's.
struct RowGather {
  int64_t groups;
  int64_t source_rows;
  int64_t rows;
  int64_t row_bytes;
};

/// The runtime's one kernel of its own, which reorders the rows of a state on the device.
class RowGatherKernel {
 public:
  /// The context must be current, here and for `launch`.
  explicit RowGatherKernel(const Context& context);

  /// `order` is an array of i64. No size is 0.
  void launch(Address destination, Address source, Address order, const RowGather& sizes,
              Stream stream) const;

 private:
  const Context& context_;
  Owned<Module> module_;
};

}  // namespace supple::vm::cuda

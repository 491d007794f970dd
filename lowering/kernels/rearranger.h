#pragma once

#include <unordered_map>
#include <vector>

#include "ir/block_builder.h"

namespace supple {

/// Rearranges each constant once for all the kernels that read it alike, as those of buckets do.
class Rearranger {
 public:
  /// Emits the tensor with these elements, which load from `source` alone: a constant if that is
  /// one, and else a compute.
  Var emit(BlockBuilder& b, const Shape& shape, const Expr& element, const Var& source);

 private:
  struct Packing {
    Tensor source;
    Op compute;
    Tensor result;
  };

  Tensor rearranged(const Tensor& source, const Op& compute);

  std::unordered_map<const std::byte*, std::vector<Packing>> packings_;
};

}  // namespace supple

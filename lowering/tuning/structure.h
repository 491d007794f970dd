#pragma once

#include "lowering/kernels/kernel_key.h"
#include "lowering/tuning/records.h"

namespace supple::tuning {

/// A kernel as records know it, whatever its model calls its symbols.
struct Structure {
  RecordKey key;
  /// For each of the symbols that records call s0, s1 and so on, its position in the kernel's.
  std::vector<size_t> symbols;
};

/// Any change to what this hashes orphans the records that users have.
Structure structure_of(const KernelKey& kernel, const Target& target);

}  // namespace supple::tuning

#pragma once

#include <cstdint>
#include <vector>

#include "transforms/dataflow.h"

namespace supple {

/// How a loop keeps a carried value from one iteration to the next.
enum class Carry : uint8_t {
  AsItIs,      ///< an array, or a tensor that is passed on unchanged
  InStack,     ///< it is also stacked, and its row of the stack never changes again
  Alternated,  ///< in two buffers, so that other threads may read the old while the new is written
  OnHeap,      ///< its shape changes
};

/// Where the values that outlive an iteration go.
struct LoopStorage {
  /// Each gets a buffer with one row per iteration: the loop's stacked results, and then the
  /// elements that `appends` add.
  Vars stacked;
  /// The appends to a carried array that run in every iteration of a counted loop, and whose
  /// elements have a loop-invariant shape.
  std::vector<const Binding*> appends;
  std::vector<Carry> carries;
};
LoopStorage plan_storage(const Binding& loop, const Dataflow& flow);

}  // namespace supple

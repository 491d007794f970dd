#pragma once

#include <optional>
#include <vector>

#include "ir/definition.h"

namespace supple {

struct TrackedContents {
  Shape values;
  /// That the sizes which were computed in i32 fit it. Some exporters do all shape arithmetic so.
  Cond needs;
  /// The results of the steps that could overflow 64 bits. The values are right only if none does.
  Shape steps;
};

/// Evaluates a definition's one result, a small integer or bool tensor of fixed shape, on
/// expressions instead of numbers. `arguments` has the elements of those that are known.
std::optional<TrackedContents> track_contents(const Definition& definition,
                                              const std::vector<std::optional<Shape>>& arguments);

}  // namespace supple

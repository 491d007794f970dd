#pragma once

#include <optional>
#include <vector>

#include "ir/definition.h"

namespace supple {

/// Evaluates a definition's one result, a small integer or bool tensor of fixed shape, on
/// expressions instead of numbers. `arguments` has the elements of those that are known.
std::optional<Shape> track_contents(const Definition& definition,
                                    const std::vector<std::optional<Shape>>& arguments);

}  // namespace supple

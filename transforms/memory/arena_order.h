#pragma once

#include <cstddef>
#include <vector>

#include "ir/type.h"
#include "transforms/size_hints.h"

namespace supple {

/// For each buffer, the others that are live together with it. Buffers are numbered in the order in
/// which they come to life.
using Conflicts = std::vector<std::vector<size_t>>;

/// An order in which to stack buffers of these sizes, each on top of the earlier ones that it
/// conflicts with. Any order is right for all values of the symbols. This one is chosen to keep the
/// stack low at small values, at large ones and at mixtures of them.
std::vector<size_t> choose_stacking(const Shape& sizes, const Conflicts& conflicts,
                                    const SizeHints& hints);

}  // namespace supple

#pragma once

#include <vector>

#include "ir/ops/core.h"
#include "ir/ops/indexing.h"
#include "ir/ops/layers.h"
#include "ir/ops/memory.h"
#include "ir/ops/ordered.h"
#include "ir/ops/pointwise.h"
#include "ir/ops/reduction.h"

namespace supple {

/// Each built-in operator, with its default attributes.
const std::vector<Op>& builtin_operators();

}  // namespace supple

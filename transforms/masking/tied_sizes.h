#pragma once

#include <optional>

#include "ir/function.h"
#include "transforms/padding/masks.h"

namespace supple {

/// A function for the calls in which all inputs have the same rows and length.
struct TiedSizes {
  Function function;
  Cond condition;
};

/// Nothing if the inputs have those symbols already, or if the model refuses such calls.
std::optional<TiedSizes> tie_sizes(const Function& function, const RowAxes& axes);
/// Runs `tied` where `condition` holds, and `general` otherwise.
Function where_sizes_are_tied(const Function& general, const Cond& condition, const Function& tied);

}  // namespace supple

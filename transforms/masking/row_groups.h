#pragma once

#include <optional>
#include <vector>

#include "ir/block_builder.h"
#include "transforms/padding/masks.h"

namespace supple {

/// What is known of a function whose rows may each run at their own length.
struct RaggedFunction {
  /// Each size of its inputs and results is one of `axes`, or uses neither.
  Function function;
  RowAxes axes;
  /// For each result, what it has at the positions that are not computed.
  std::vector<double> fills;
  /// A further group of `length` costs as much as this many positions.
  Dim group_cost;
};

/// Emits a loop that runs the function on groups of rows, each cut to the length of its longest,
/// and gives the results at their full shapes. `lengths` is an i64 vector with one for each row.
Vars emit_row_groups(BlockBuilder& builder, const RaggedFunction& ragged, const Vars& inputs,
                     const Var& lengths);

}  // namespace supple

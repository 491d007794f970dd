#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transforms/buckets.h"
#include "vm/format/program.h"

namespace supple::tools {

/// How large a function's arena gets over some ranges of its inputs' symbols.
struct ArenaPeak {
  /// The ranges that were asked for, within those that the function declares.
  Ranges over;
  /// No call in those ranges needs more. There is no such number if nothing bounds the arena.
  std::optional<int64_t> bytes;
  /// Whether the formula takes that very value somewhere in the ranges.
  bool reached = false;
  /// The inputs' symbols that the arena depends on, and that have no upper bound.
  std::vector<std::string> unbounded;
  bool depends_on_data = false;
};

/// Of the last formula. There is none if it overflows, or has a symbol without a size. Sizes that
/// it does not use are removed.
std::optional<int64_t> value_of(const std::vector<vm::Formula>& formulas, SymbolValues& sizes);

/// Throws Error for a symbol that no input has, or a range that the function refuses wholly.
ArenaPeak find_arena_peak(const vm::FunctionInfo& function, const Ranges& ranges);

}  // namespace supple::tools

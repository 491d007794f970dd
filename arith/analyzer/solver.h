#pragma once

#include <span>

#include "arith/dim.h"

namespace supple::arith {

/// With neither member set, the solver has given up.
struct Solution {
  bool impossible = false;
  std::optional<SymbolValues> values;
};

/// Asks Z3, with bounded effort, for values that satisfy all of `conditions`. Results are cached.
Solution solve(std::span<const Cond> conditions);

/// How often `solve` has been called in this process.
int64_t solver_calls();

}  // namespace supple::arith

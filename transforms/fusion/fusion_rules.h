#pragma once

#include <string_view>
#include <variant>

#include "transforms/analysis/access.h"
#include "transforms/size_hints.h"

namespace supple {

/// A Compute whose loads name sources in a table that a whole function shares.
struct Tabulation {
  Shape shape;
  Exprs values;
};

/// Whether `value` is a few cheap operations on positions alone, as a causal mask is.
bool is_formula_of_positions(const Expr& value, const Sources& sources);

/// Whether any reader may repeat `value` for free: it only re-indexes one tensor, or it is such a
/// formula, which would take quadratic memory to store.
bool is_free(const Expr& value, const Sources& sources);

/// Whether one kernel should compute all of `values`, which need not have anything in common.
bool is_small_and_pointwise(const Exprs& values);

/// The values of `consumer` with `producer`, a single value, in place of its loads of `source`.
/// If that would repeat work or spoil the schedule of either, the reason instead.
std::variant<Exprs, std::string_view> inline_producer(const Tabulation& producer, int64_t source,
                                                      const Tabulation& consumer,
                                                      const Sources& sources,
                                                      const SizeHints& hints);

}  // namespace supple

#pragma once

#include "python/ir/context.h"
#include "python/ir/convert.h"

namespace supple::python {

/// Python's `Analyzer`.
struct Facts {
  Analyzer analyzer;
  /// If the facts are a builder's: where the names that `match_shape` gave are resolved.
  ContextRef context;
};

/// Throws Error for a name that is the compiler's own.
Dim user_symbol(nanobind::handle name);
/// `result`, which was computed from those sizes and conditions.
nanobind::object combined_sizes(const nanobind::tuple& operands, const Dim& result);

}  // namespace supple::python

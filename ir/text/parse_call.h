#pragma once

#include <map>
#include <string>

#include "ir/function.h"
#include "ir/text/parsing.h"

namespace supple::text {

/// What the names of a function's text stand for, at some place in it.
struct GraphNames {
  std::map<std::string, loops::KernelRef> kernels;
  std::map<std::string, Var> values;
  Substitution symbols;
  WeightNamed weight_named;

  /// Throws Error if there is no such symbol.
  Dim size(const std::string& name) const;
};

Var parse_value(Scanner& in, const GraphNames& names);

struct ParsedCall {
  Op op;
  Vars args;
};
/// Reads `name(arguments..., attribute=value...)`, for any operator that has a name.
ParsedCall parse_call(Scanner& in, const GraphNames& names);
/// Reads from the word `fn` on. `names` has only kernels and weights.
Function parse_function(Scanner& in, const GraphNames& names);

}  // namespace supple::text

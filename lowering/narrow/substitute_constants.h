#pragma once

#include <functional>
#include <unordered_map>

#include "ir/expr_rewrite.h"
#include "ir/function.h"

namespace supple {

/// A tensor that takes a constant's place, and holds its elements in another form.
struct SubstituteConstant {
  Tensor stored;
  /// Turns a load of the constant into an expression that loads `stored`, as the same source.
  std::function<Expr(const Expr&)> decode;
};
using SubstituteConstants = std::unordered_map<Var, SubstituteConstant>;

/// Only computes may use the constants that have a substitute.
Function substitute_constants(const Function& function, const SubstituteConstants& substitutes);

/// The loads whose position is read from data.
Exprs looked_up_loads(const Exprs& values);

}  // namespace supple

#pragma once

#include <optional>

#include "ir/expr_rewrite.h"

namespace supple {

/// The values of a Compute that take a fast form, except where a flag in data asks for sums that
/// are slower but always right. Costs and schedules count on the flag being seldom set.
struct RareForm {
  Expr flag;  ///< a load of bools
  Exprs usual;
  Exprs rare;

  /// Each is `lookup(k in 2, flag, guard(k == 0, usual, rare))`, so only one side is evaluated.
  Exprs values() const;
};

std::optional<RareForm> match_rare_form(const Exprs& values);

}  // namespace supple

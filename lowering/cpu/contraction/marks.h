#pragma once

#include "transforms/analysis/contractions.h"

/// A row's *marks* have a bit for each of its words, which is set if the fast instruction can't
/// take that word. The fast term is then 0.
namespace supple::cpu {

inline constexpr int64_t marks_per_mask = 32;

/// The bit for word `k`, where `marks` loads the mask at `k / marks_per_mask`.
Expr mark_of(const Expr& marks, const Dim& k);

/// The load of the marks, if the product's risk is such a bit. Null otherwise.
Expr find_marks(const Contraction& contraction);

}  // namespace supple::cpu

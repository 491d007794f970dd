#pragma once

#include <optional>

#include "transforms/analysis/contractions.h"

/// A row's *marks* have a bit for each of its words, which is set if the fast instruction can't
/// take that word.
namespace supple::cpu {

inline constexpr int64_t marks_per_word = 32;

/// The bit for word `k`, where `marks` loads the word of marks at `k / marks_per_word`.
Expr mark_of(const Expr& marks, const Dim& k);

/// The terms `mark == 0 ? fast : fast + repair`.
struct MarkedTerms {
  Expr marks;
  Expr repair;
};
std::optional<MarkedTerms> match_marked_terms(const Contraction& contraction);

}  // namespace supple::cpu

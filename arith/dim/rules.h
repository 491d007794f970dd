#pragma once

#include "arith/dim/knowledge.h"

/// The operations that rewrite their results. Dim's and Cond's operators call them with
/// `structure()`.
namespace supple::arith {

/// The operation of an atom that is neither a symbol nor a select.
Dim apply(Atom::Kind kind, const Dim& a, const Dim& b, Knowledge& knowledge);
Dim divide(const Dim& a, const Dim& b, Knowledge& knowledge);
Dim remainder(const Dim& a, const Dim& b, Knowledge& knowledge);
/// Joins the quotients and remainders in a sum: `x / n * n + x % n` is x.
Dim recombine(Dim sum, Knowledge& knowledge);
/// Joins the two sides of a cut in a sum: `min(x, y) + max(x - y, 0)` is x.
Dim join_extremes(Dim sum);

/// Compares `operand + offset` with 0, even if that sum does not fit in 64 bits.
Cond comparison(Cond::Kind kind, const Dim& operand, Wide offset);
/// The value of a comparison, if it is known.
std::optional<bool> settle(const Cond& comparison, Knowledge& knowledge);
/// The And or the Or of any number of parts.
Cond junction(Cond::Kind kind, const std::vector<Cond>& parts);
/// Whether structure alone shows that `goal` holds wherever `premise` does.
bool implies(const Cond& premise, const Cond& goal);

}  // namespace supple::arith

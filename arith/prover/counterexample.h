#pragma once

#include "arith/premises.h"

namespace supple::prover {

/// Checks a counterexample against the expressions as they were given, whatever has found it.
bool refutes(const SymbolValues& values, const std::vector<Premise>& premises, const Cond& goal);

/// Assumes the opposite of `goal`, and samples. With full effort, it then makes the values small.
Verdict hunt(const std::vector<Premise>& premises, const Cond& goal, Effort effort);

}  // namespace supple::prover

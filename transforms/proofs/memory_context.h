#pragma once

#include <string>
#include <unordered_map>

#include "arith/analyzer.h"
#include "transforms/proofs/memory_liveness.h"
#include "transforms/proofs/obligations.h"

namespace supple::proofs {

/// The facts at a binding, in two forms. The Analyzer settles most questions in microseconds, and
/// the premises are for the full prover.
struct Known {
  Premises premises;
  Analyzer quick;
};

/// What the proofs about buffers and those about writes share.
class MemoryContext {
 public:
  MemoryContext(const Block& body, Ledger& ledger);

  const Aliases& aliases() const { return aliases_; }
  const Liveness& liveness() const { return liveness_; }
  Ledger& ledger() const { return ledger_; }

  /// Such as `the f32[n, 4] of node "fc1" (Gemm)`, after what first writes to it.
  const std::string& name_of(size_t root) const { return names_.at(root); }
  /// As `Ledger::require`. If the fault is not `certain` to follow from a counterexample, that only
  /// counts as unknown.
  void require(const Known& known, const Cond& condition, const Describe& describe,
               bool certain = true) const;

 private:
  Aliases aliases_;
  Liveness liveness_;
  Ledger& ledger_;
  std::unordered_map<size_t, std::string> names_;
};

/// Its origin, or else its kernel or its operator.
std::string name_of(const Binding& binding);
Cond are_disjoint(const Place& a, const Place& b);
/// The bytes of both, to show with a counterexample.
Fault overlap_fault(std::string what, const Place& a, const Place& b);

}  // namespace supple::proofs

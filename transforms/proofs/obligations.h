#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "arith/premises.h"
#include "transforms/proofs/prove.h"

/// What the proofs about memory and those about kernels share.
namespace supple::proofs {

/// What happens where an obligation does not hold.
struct Fault {
  /// A clause, such as `kernel_3 (node "fc1"): a store to out0 is out of bounds`.
  std::string what;
  /// Labelled values to show with a counterexample, such as the offset and the size.
  std::vector<std::pair<std::string, Dim>> details;
};
using Describe = std::function<Fault()>;

/// Pairs of a kernel's input and output buffers, by position, that start at the same address.
using SharedBuffers = std::vector<std::pair<int64_t, int64_t>>;

/// Decides obligations, and counts them.
class Ledger {
 public:
  /// Counts `condition` as proved, as `guarded` by a run-time check that is among `facts`, or as
  /// unknown. Throws Error, with the values that break it, if it is refuted.
  void require(const Premises& facts, const Cond& condition, const Describe& describe,
               bool guarded = false);
  /// Whether `condition` is easily shown to hold. Nothing is counted or thrown.
  static bool holds(const Premises& facts, const Cond& condition);
  /// Counts an obligation that needs no arithmetic.
  void add_proved() { ++report_.proved; }
  /// Counts an obligation that can't be stated. `what` is as in a Fault.
  void add_unknown(const std::string& what);

  const ProofReport& report() const { return report_; }

 private:
  friend void prove_launch(const Binding&, const Premises&, const SharedBuffers&, Ledger&);

  /// A launch whose obligations all hold. Those of an equal one need no new proofs.
  struct ProvedLaunch {
    Op op;
    std::vector<Premise> facts;
    SharedBuffers shared;
    int64_t proved;
    int64_t guarded;
  };

  ProofReport report_;
  std::vector<ProvedLaunch> launches_;
};

/// What holds on entry to a function.
Premises facts_on_entry(const Function& function);
/// What holds on entry to `binding.blocks[block]`, given `facts` from just before `binding`.
Premises facts_within(const Binding& binding, size_t block, Premises facts);
/// What holds after `binding`: a Check has passed, and a RoomFor has defined its symbol.
Premises facts_after(const Binding& binding, Premises facts);

/// Proves of the kernel that `launch` runs, for all values of the symbols that satisfy `facts`:
///   - each load and store is in bounds;
///   - no iteration accesses an element that a concurrent iteration writes;
///   - for each `shared` pair, no element is read through the input once it may have been written
///     through the output.
void prove_launch(const Binding& launch, const Premises& facts, const SharedBuffers& shared,
                  Ledger& ledger);

/// Proves only the absence of races, for all values of the kernel's own symbols.
void prove_no_races(const std::shared_ptr<const loops::Kernel>& kernel, Ledger& ledger);

}  // namespace supple::proofs

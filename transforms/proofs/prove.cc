// The entry point of `--prove`. It runs the memory proof, which also proves each kernel at its
// launch, and reports the count of obligations.

#include "transforms/proofs/prove.h"

#include "transforms/proofs/memory.h"
#include "transforms/proofs/obligations.h"

namespace supple {

std::string ProofReport::to_string() const {
  std::string text = fmt::format("{} obligation{} proved, {} guarded at run time, {} unknown",
                                 proved, proved == 1 ? "" : "s", guarded, unknown.size());
  for (const std::string& each : unknown) text += "\nnot ruled out: " + each;
  return text;
}

ProofReport prove(const Function& function) {
  proofs::Ledger ledger;
  proofs::prove_memory(function, ledger);
  return ledger.report();
}

}  // namespace supple

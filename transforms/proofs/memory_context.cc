// The state that the memory proofs share: aliases, liveness and the ledger. It names each buffer
// after its first writer, for messages, and tries the simplifier on an obligation before the
// prover.

#include "transforms/proofs/memory_context.h"

#include "ir/kernel.h"
#include "ir/ops/memory.h"

namespace supple::proofs {

MemoryContext::MemoryContext(const Block& body, Ledger& ledger)
    : aliases_(body), liveness_(body, aliases_), ledger_(ledger) {
  std::unordered_map<size_t, std::string> unwritten;
  for_each_binding(body, [&](const Binding& binding) {
    if (binding.op.is<ops::Arena>()) {
      names_[aliases_.first_root(binding)] = "an earlier arena";
    } else if (binding.op.is<ops::Allocate>() || aliases_.makes_buffer(binding)) {
      unwritten[aliases_.first_root(binding)] = "the " + binding.results[0].tensor().to_string();
    }
    for (const Var& destination : written_by(binding)) {
      for (const Place& place : aliases_.of(destination)) {
        if (const auto entry = unwritten.extract(place.root)) {
          names_[place.root] = entry.mapped() + " of " + proofs::name_of(binding);
        }
      }
    }
  });
  names_.merge(unwritten);
}

void MemoryContext::require(const Known& known, const Cond& condition, const Describe& describe,
                            bool certain) const {
  if (known.quick.simplify(condition) == Cond(true)) return ledger_.add_proved();
  if (certain) return ledger_.require(known.premises, condition, describe);
  if (decide(known.premises, condition).proved) return ledger_.add_proved();
  ledger_.add_unknown(describe().what);
}

std::string name_of(const Binding& binding) {
  if (!binding.origin.empty()) return binding.origin;
  const auto* launch = binding.op.as<ops::Launch>();
  return launch != nullptr ? launch->kernel->name : std::string(binding.op.name());
}

Cond are_disjoint(const Place& a, const Place& b) {
  return le(a.end, b.begin) || le(b.end, a.begin) || le(a.end, a.begin) || le(b.end, b.begin);
}

Fault overlap_fault(std::string what, const Place& a, const Place& b) {
  return {std::move(what),
          {{"from byte", a.begin}, {"to", a.end}, {"and from", b.begin}, {"to", b.end}}};
}

}  // namespace supple::proofs

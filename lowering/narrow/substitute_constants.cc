// Stores constants in another form, and rewrites the computes that load them.

#include "lowering/narrow/substitute_constants.h"

#include <algorithm>

#include "ir/rewriter.h"
#include "transforms/analysis/access.h"

namespace supple {

Function substitute_constants(const Function& function, const SubstituteConstants& substitutes) {
  std::unordered_map<Var, Var> stored;
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    BlockBuilder& b = rewriter.builder();
    const Vars& old = call.original.args;
    if (call.op.is<ops::Constant>() && substitutes.contains(call.original.results[0])) {
      const Var& constant = call.original.results[0];
      stored[constant] = b.constant(substitutes.at(constant).stored);
      return Vars(1);
    }
    if (std::ranges::none_of(old, [&](const Var& arg) { return substitutes.contains(arg); }))
      return unchanged;
    const ops::Compute& compute = *call.op.as<ops::Compute>();
    Vars args = call.args;
    const Exprs values = transform(compute.values, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Load || !substitutes.contains(old[node.source()])) return node;
      args[node.source()] = stored.at(old[node.source()]);
      return substitutes.at(old[node.source()]).decode(node);
    });
    return emit_compute(b, compute.shape, values, args);
  });
}

Exprs looked_up_loads(const Exprs& values) {
  const Exprs lookups = nodes_of_kind(values, Expr::Kind::Lookup);
  Exprs reads = nodes_of_kind(lookups, Expr::Kind::Load);
  std::erase_if(reads, [&](const Expr& read) {
    return std::ranges::none_of(lookups,
                                [&](const Expr& lookup) { return read.uses(lookup.bound()[0]); });
  });
  return reads;
}

}  // namespace supple

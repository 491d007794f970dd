// Defines a constant that occurs more than once at the start of the function, where every block can
// use it. Common subexpression elimination can't, since neither branch encloses the other.
//
//   if n == 8 {                       w = constant(value=W)
//     w = constant(value=W) ...       if n == 8 { ... }
//   } else {                     =>   else { ... }
//     w = constant(value=W) ... }
//
// `add-buckets` and `pack-weights` end with it, so that variants share their weights.

#include "transforms/passes.h"

#include <unordered_map>
#include <unordered_set>

#include "ir/rewriter.h"

namespace supple {

Function share_constants(const Function& function) {
  const auto hash = [](const Op& op) { return op.hash(); };
  std::unordered_set<Op, decltype(hash)> seen;
  std::unordered_map<Op, Var, decltype(hash)> shared;
  BlockBuilder builder(function.name);
  const Vars params = copy_parameters(builder, function);
  for_each_binding(*function.body, [&](const Binding& binding) {
    const Op& op = binding.op;
    if (op.is<ops::Constant>() && !seen.insert(op).second && !shared.contains(op)) {
      shared.emplace(op, builder.emit(op));
    }
  });
  if (shared.empty()) return function;

  Rewriter rewriter(builder, [&](Rewriter& /*rewriter*/, const Call& call) -> Replacement {
    const auto found = call.op.is<ops::Constant>() ? shared.find(call.op) : shared.end();
    return found != shared.end() ? Replacement(Vars{found->second}) : unchanged;
  });
  return builder.finish(rewriter.inline_block(*function.body, params), function.result_names);
}

}  // namespace supple

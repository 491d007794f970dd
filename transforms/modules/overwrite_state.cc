// Lets a call change part of a state, such as a KV cache of fixed capacity, without copying the
// rest.
//
//   state past = present                       state past = present
//   present = scatter(past, offsets, k)   =>   present = overwrite(past, offsets, k)
//
// It applies on a CPU, where the scatter replaces elements and is the input's only use. It costs a
// log of the replaced elements, from which a failed call restores them.

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {

Module overwrite_state(Module module, const Remarks& remarks) {
  for (Function& function : module.functions) {
    const Dataflow flow(*function.body);
    std::unordered_set<const Binding*> chosen;
    for (const StateTensor& tensor : module.state) {
      const Var past = parameter_named(function, tensor.input);
      const Var present = result_named(function, tensor.output);
      const Binding* maker = past && present ? flow.producer(present) : nullptr;
      if (maker == nullptr || maker->op != ops::Scatter{} || maker->args[0] != past) continue;
      if (flow.is_used_once(past)) {
        chosen.insert(maker);
      } else {
        remarks.with_outcome("copies its state in each call")
            .warn(*maker, "another operator also reads the old value");
      }
    }
    if (chosen.empty()) continue;
    function = rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
      if (!chosen.contains(&call.original)) return unchanged;
      return rewriter.builder().emit_all(ops::Overwrite{}, call.args);
    });
  }
  return module;
}

}  // namespace supple

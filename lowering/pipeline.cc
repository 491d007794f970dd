#include "lowering/pipeline.h"

#include "lowering/passes.h"
#include "transforms/kernels.h"
#include "transforms/memory.h"
#include "transforms/passes.h"

namespace supple {

std::vector<Pass> pipeline_for(const Target& target) {
  const Pass fold{"fold-constants", fold_constants};
  const Pass merge{"eliminate-common-subexpressions", eliminate_common_subexpressions};
  const Pass prune{"eliminate-dead-code", eliminate_dead_code};
  const Pass hoist{"hoist-loop-invariants", hoist_loop_invariants};
  return {
      {"simplify-graph", simplify_graph},
      prune,
      {"fold-batch-norms", fold_batch_norms},
      {"stack-arrays", stack_arrays},
      hoist,
      {"hoist-sequence-products", hoist_sequence_products},
      {"grow-in-place", grow_in_place},
      fold,
      merge,
      prune,
      {"expand-definitions", expand_definitions},
      fold,
      {"choose-layouts", choose_layouts},
      {"fuse", fuse},
      {"pack-weights", [target](const Function& f) { return pack_weights(f, target); }},
      hoist,
      prune,
      merge,
      {"schedule", [target](const Function& f) { return schedule_kernels(f, target); }},
      {"pass-destinations", pass_destinations},
      {"plan-memory", plan_memory},
  };
}

}  // namespace supple

#include "lowering/pipeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "lowering/passes.h"
#include "transforms/devices.h"
#include "transforms/kernels.h"
#include "transforms/memory.h"
#include "transforms/passes.h"

namespace supple {

namespace {

constexpr bool required = true;

std::vector<Pass> all_passes(const Target& target, const CompileOptions& options) {
  const Pass fold{"fold-constants", fold_constants};
  const Pass merge{"eliminate-common-subexpressions", eliminate_common_subexpressions};
  const Pass prune{"eliminate-dead-code", eliminate_dead_code};
  const Pass hoist{"hoist-loop-invariants", hoist_loop_invariants};
  const auto for_gpu = [&](Pass pass) { return target.has_gpu() ? std::move(pass) : Pass(); };
  std::vector<Pass> passes{
      {"declare-ranges",
       [ranges = options.ranges](const Function& f) { return declare_ranges(f, ranges); },
       required},
      {"simplify-graph", simplify_graph},
      prune,
      {"fold-batch-norms", fold_batch_norms},
      {"stack-arrays", stack_arrays, required},
      hoist,
      {"hoist-sequence-products", hoist_sequence_products},
      {"grow-in-place", grow_in_place},
      {"add-buckets",
       [buckets = options.buckets](const Function& f) { return add_buckets(f, buckets); },
       required},
      fold,
      merge,
      prune,
      for_gpu({"sort-by-networks", sort_by_networks}),
      {"expand-definitions", expand_definitions, required},
      fold,
      {"choose-layouts", choose_layouts},
      {"fuse", fuse},
      {"split-concatenations", split_concatenations},
      {"pack-weights", [target](const Function& f) { return pack_weights(f, target); }},
      hoist,
      prune,
      merge,
      for_gpu({"place-on-devices",
               [](const Function& f) { return eliminate_dead_code(place_on_devices(f)); },
               required}),
      for_gpu({"bind-threads", bind_threads, required}),
      {"schedule", [target](const Function& f) { return schedule_kernels(f, target); }, required},
      {"pass-destinations",
       [target](const Function& f) { return pass_destinations(f, target.has_gpu()); }, required},
      {"overwrite-dead-inputs", overwrite_dead_inputs},
      {"plan-memory", plan_memory},
  };
  std::erase_if(passes, [](const Pass& pass) { return !pass.run; });
  return passes;
}

}  // namespace

std::vector<Pass> pipeline_for(const Target& target, const CompileOptions& options) {
  std::vector<Pass> passes = all_passes(target, options);
  std::vector<std::string> optional;
  for (const Pass& pass : passes) {
    if (!pass.required && std::ranges::count(optional, pass.name) == 0)
      optional.push_back(pass.name);
  }
  for (const std::string& name : options.disabled_passes) {
    if (std::ranges::count(optional, name) == 0) {
      fail("\"{}\" is not a pass that can be disabled\nnote: those are {}", name,
           fmt::join(optional, ", "));
    }
    std::erase_if(passes, [&](const Pass& pass) { return pass.name == name; });
  }
  return passes;
}

}  // namespace supple

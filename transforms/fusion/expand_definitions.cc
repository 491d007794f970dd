// Replaces each operator with one compute for each stage of its definition, so that later passes
// see index expressions and not operator names.
//
//   y = matmul(a, b)   =>   check a.K == b.K
//                           y = compute [M, N]: sum(k < K, a[i0, k] * b[k, i1])
//
// It applies to every operator that has stages. Control flow and primitives such as scan stay. Each
// stage is a tensor in memory until `fuse` has run.

#include "ir/ops/core.h"
#include "ir/precision.h"
#include "ir/rewriter.h"
#include "transforms/analysis/access.h"
#include "transforms/passes.h"

namespace supple {

Function expand_definitions(const Function& function) {
  // A user's pipeline may have added 16-bit arithmetic, or not have widened it.
  return rewrite(widen_floats(function), [](Rewriter& rewriter, const Call& call) -> Replacement {
    if (!call.original.blocks.empty() || !call.original.binds.empty()) return unchanged;
    BlockBuilder& b = rewriter.builder();
    const Definition definition = b.define(call.op, call.args);
    if (definition.result_sources().empty()) return unchanged;
    for (const Requirement& needed : definition.requirements()) {
      b.check(needed.condition, needed.message, needed.values);
    }
    Vars sources = call.args;
    for (const Definition::Stage& stage : definition.stages()) {
      sources.push_back(emit_compute(b, stage.shape, {stage.value}, sources)[0]);
    }
    Vars results;
    for (const int64_t source : definition.result_sources()) results.push_back(sources[source]);
    return results;
  });
}

}  // namespace supple

#pragma once

#include "lowering/cpu/stages/joined_stages.h"
#include "transforms/dataflow.h"

namespace supple::cpu {

/// Attention that may have a few queries and many more keys, as a decoding step has.
struct FewQueries {
  /// In terms of the function being rewritten, as the stages are.
  Cond condition;
  /// The stages where that holds, and where it does not.
  JoinedStages few;
  JoinedStages many;

  /// Nothing unless `attention` is of that kind.
  static std::optional<FewQueries> find(const JoinedStages& attention, const Dataflow& flow);
};

/// The keys that some query needs: `count` of them, from `first` on.
struct KeyRange {
  Dim first;
  Dim count;

  /// Reads it from the windows of `attention`, which are new values. Nothing if there are none.
  static std::optional<KeyRange> read(Rewriter& rewriter, const JoinedStages& attention,
                                      const Vars& windows);
};

/// Emits each stage as a Compute of its own. Those of attention may cover only some keys.
Vars emit_apart(Rewriter& rewriter, const JoinedStages& joined,
                const std::optional<KeyRange>& keys = {});

}  // namespace supple::cpu

#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "lowering/cpu/stages/joined_stages.h"
#include "transforms/analysis/magnitudes.h"
#include "transforms/size_hints.h"

namespace supple::cpu {

/// Decides which of a function's attention layers get windows of keys.
class MaskedAttention {
 public:
  MaskedAttention(const Function& function, const SizeHints& hints)
      : function_(function), hints_(hints) {}

  /// Stages that are no masked attention are ignored. They must outlive this.
  void add(const JoinedStages& layer);
  bool is_empty() const { return layers_.empty(); }
  /// The two bounds for `Staged::has_windows`, or none if they would cost more than they can save.
  Vars emit_windows(Rewriter& rewriter, const JoinedStages& layer) const;

 private:
  struct Layer {
    ops::Compute windows;
    /// The inputs that the windows are computed from. Layers with the same share the work.
    Vars masks;
    double multiply_adds;
  };

  double reach_of(const Expr& dot, const JoinedStages& layer);

  const Function& function_;
  const SizeHints& hints_;
  std::optional<std::unordered_map<Var, Magnitude>> magnitudes_;
  std::unordered_map<const JoinedStages*, Layer> layers_;
};

}  // namespace supple::cpu

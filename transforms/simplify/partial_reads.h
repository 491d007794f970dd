#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/rewriter.h"
#include "transforms/dataflow.h"

namespace supple {

/// Some positions of a tensor that are picked from `extent` many. Its axes from `first` up to `end`
/// are taken as one, of `outer` blocks with `extent` runs of `inner` elements each.
struct Picked {
  /// Which choice of positions it is. The caller numbers them.
  size_t choice = 0;
  Dim extent;
  size_t first = 0;
  size_t end = 0;
  Dim outer = 1;
  Dim inner = 1;

  static Picked along(size_t choice, const Var& tensor, int64_t axis);
  /// The shape of the part that has `count` of the positions. It keeps the rank of `whole`.
  Shape shape_of_part(Shape whole, const Dim& count) const;
  bool operator==(const Picked&) const = default;
};

/// Finds the bindings of a block whose results are only needed at some positions, and which can
/// compute those from the same positions of their arguments.
class PartialReads {
 public:
  /// What a binding picks from its argument of that number, if that is all that it reads of it.
  using Picker = std::function<std::optional<Picked>(const Binding&, size_t)>;
  /// Gives the part of an old value, where it is not computed in part.
  using Leaf = std::function<Var(const Var&, const Picked&)>;
  /// Picks the positions along one axis.
  using PickAlong = std::function<Var(const Var&, int64_t)>;

  /// Only those are kept that save a reduction, or lead to a binding that `is_goal`.
  PartialReads(const Block& block, const Dataflow& flow, const Picker& picker,
               const std::function<bool(const Binding&)>& is_goal = {});

  bool is_computed_in_part(const Var& value) const;
  /// The results of the goals that are only needed in part.
  const std::unordered_map<Var, Picked>& goals() const { return goals_; }

  /// The parts that have been emitted, for one choice in one copy of the block.
  using Parts = std::unordered_map<Var, std::vector<std::pair<Picked, Var>>>;
  /// Emits the part of `value` that has `count` positions.
  Var emit(Rewriter& rewriter, const Var& value, const Picked& picked, const Dim& count,
           const Leaf& leaf, Parts& parts) const;
  /// Picks from a tensor that is computed in full.
  static Var pick(Rewriter& rewriter, const Var& old, const Picked& picked, const Dim& count,
                  const PickAlong& pick_along);

 private:
  /// For each source of a binding's definition, the part that is read, or nothing if all is.
  struct Passage {
    std::vector<std::optional<Picked>> sources;
    std::vector<Picked> results;
  };

  Vars emit_in_part(Rewriter& rewriter, const Binding& binding, const Vars& args,
                    const Dim& count) const;

  const Dataflow& flow_;
  std::unordered_map<const Binding*, Passage> passages_;
  std::unordered_map<Var, Picked> goals_;
};

}  // namespace supple

// Places temporaries in one arena, where those whose lifetimes don't overlap share space.
//
//   a = allocate(n)            arena = arena(4 * n + 4 * m)
//   b = allocate(m)      =>    a = view(arena, 0)
//   c = allocate(n)            b = view(arena, 4 * n)
//                              c = view(arena, 0)      // a is dead by now
//
// Buffers are placed in a fixed order. Each starts at the highest end address of any earlier buffer
// whose lifetime overlaps its own, so offsets are formulas that hold at all sizes. A size that
// depends on data opens a further region. It applies to all but what outlives its loop iteration or
// is made by a lambda. One order serves all sizes, so at some the arena is larger than the live
// tensors.

#include <algorithm>
#include <unordered_map>

#include "arith/analyzer.h"
#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/room.h"
#include "ir/rewriter.h"
#include "transforms/memory/arena_order.h"
#include "transforms/memory/regions.h"
#include "transforms/passes.h"

namespace supple {
namespace {

bool are_live_together(const Temporary& a, const Temporary& b) {
  return a.site->begin <= b.last_use && b.site->begin <= a.last_use && !a.site->excludes(*b.site);
}

Conflicts find_conflicts(const std::vector<Temporary>& temporaries) {
  Conflicts conflicts(temporaries.size());
  for (size_t i = 0; i < temporaries.size(); ++i) {
    for (size_t j = i + 1;
         j < temporaries.size() && temporaries[j].site->begin <= temporaries[i].last_use; ++j) {
      if (!are_live_together(temporaries[i], temporaries[j])) continue;
      conflicts[i].push_back(j);
      conflicts[j].push_back(i);
    }
  }
  return conflicts;
}

/// No room is needed in a branch that is already known not to be taken.
Dim bytes_if_reached(const Temporary& temporary, const Site& opener, const Lifetimes& lifetimes) {
  Cond reached;
  for (const Site* at = temporary.site; at->parent != opener.parent; at = at->parent) {
    const auto* branch = at->parent->binding->op.as<ops::If>();
    if (branch == nullptr || !lifetimes.are_known_at(branch->condition.symbols(), opener)) continue;
    reached = reached && (at->arm == 0 ? branch->condition : !branch->condition);
  }
  return select(reached, temporary.bytes, 0);
}

/// How a region's temporaries are stacked.
struct Layout {
  Region region;
  /// From the bottom up.
  std::vector<size_t> order;
  /// For each, those that it may rest on. The others that it conflicts with lie beneath these.
  std::vector<std::vector<size_t>> beneath;
};

Layout lay_out(Region region, const Lifetimes& lifetimes, const SizeHints& hints) {
  const std::vector<Temporary>& temporaries = region.temporaries;
  Conflicts conflicts = find_conflicts(temporaries);
  Shape sizes;
  for (const Temporary& temporary : temporaries)
    sizes.push_back(bytes_if_reached(temporary, *region.opener, lifetimes));
  std::vector<size_t> order = choose_stacking(sizes, conflicts, hints);

  std::vector<size_t> heights(order.size());
  for (size_t height = 0; height < order.size(); ++height) heights[order[height]] = height;
  std::vector<std::vector<size_t>> beneath(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    std::ranges::sort(conflicts[i], std::greater(), [&](size_t other) { return heights[other]; });
    for (const size_t other : conflicts[i]) {
      const auto hides = [&](size_t j) {
        return are_live_together(temporaries[j], temporaries[other]);
      };
      if (heights[other] < heights[i] && std::ranges::none_of(beneath[i], hides)) {
        beneath[i].push_back(other);
      }
    }
  }
  return {std::move(region), std::move(order), std::move(beneath)};
}

class MemoryPlanner {
 public:
  MemoryPlanner(const Block& body, const SizeHints& hints) : lifetimes_(body) {
    for (Region& region : find_regions(body, lifetimes_)) {
      const Binding* opener = region.opener->binding;
      layouts_[opener].push_back(lay_out(std::move(region), lifetimes_, hints));
    }
  }

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    for (const Layout& layout : layouts_[&call.original]) reserve(rewriter, layout);
    const auto found = places_.find(&call.original);
    if (found == places_.end()) return unchanged;
    const auto& [arena, offset] = found->second;
    const ops::Allocate& allocation = *call.op.as<ops::Allocate>();
    return rewriter.builder().emit_all(ops::View{allocation.dtype, allocation.shape, offset},
                                       {arena});
  }

 private:
  struct Place {
    Var arena;
    Dim offset;
  };

  /// Emits the region's arena, and notes where in it each temporary lies.
  void reserve(Rewriter& rewriter, const Layout& layout) {
    BlockBuilder& b = rewriter.builder();
    const std::vector<Temporary>& temporaries = layout.region.temporaries;
    rooms_.clear();
    Shape offsets(temporaries.size());
    Shape ends(temporaries.size());
    std::vector<bool> is_topmost(temporaries.size(), true);
    for (const size_t i : layout.order) {
      Shape floors;
      for (const size_t other : layout.beneath[i]) {
        floors.push_back(ends[other]);
        is_topmost[other] = false;
      }
      offsets[i] = largest(b, floors);
      ends[i] = offsets[i] +
                rewriter.map(bytes_if_reached(temporaries[i], *layout.region.opener, lifetimes_));
    }
    Shape tops;
    for (size_t i = 0; i < ends.size(); ++i) {
      if (is_topmost[i]) tops.push_back(ends[i]);
    }
    const Var arena = b.emit(ops::Arena{largest(b, tops), layout.region.slot});
    for (size_t i = 0; i < temporaries.size(); ++i) {
      places_[temporaries[i].site->binding] = {arena, offsets[i]};
    }
  }

  Dim largest(BlockBuilder& b, const Shape& sizes) {
    Shape choices = no_facts_.keep_largest(sizes);
    if (choices.size() <= 1) return choices.empty() ? 0 : choices[0];
    std::ranges::sort(choices, [](const Dim& x, const Dim& y) { return compare(x, y) < 0; });
    auto [room, added] = rooms_.try_emplace(ops::RoomFor{choices});
    if (added) room->second = b.emit(room->first).tensor().dim(1);
    return room->second;
  }

  Lifetimes lifetimes_;
  Analyzer no_facts_;
  /// By the binding that they precede.
  std::unordered_map<const Binding*, std::vector<Layout>> layouts_;
  std::unordered_map<const Binding*, Place> places_;
  /// The maxima that the region being reserved has named.
  std::unordered_map<Op, Dim> rooms_;
};

}  // namespace

Function plan_memory(const Function& function, const SizeHints& hints) {
  MemoryPlanner planner(*function.body, hints);
  return rewrite(function, std::ref(planner));
}

}  // namespace supple

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/room.h"
#include "ir/rewriter.h"
#include "transforms/access.h"
#include "transforms/memory.h"

namespace supple {
namespace {

/// An allocation, and the steps of the program from its first to its last use.
struct Lifetime {
  const Binding* allocation;
  Dim bytes;
  int64_t first;
  int64_t last;
  /// Its size is known from this step on, and `opener` is the binding of that step's block which
  /// it is, or lies in.
  int64_t known_from;
  const Binding* opener;
  bool escapes = false;
};

class LifetimeFinder {
 public:
  std::vector<Lifetime> run(const Block& body) {
    walk(body);
    for (const Var& result : body.results) escape(result);
    return std::move(lifetimes_);
  }

 private:
  /// Where a symbol gets its value.
  struct Birth {
    int64_t step = 0;
    size_t depth = 0;
  };

  void note_births(const Shape& symbols, size_t depth) {
    for (const Dim& each : symbols) births_[each.name()] = {step_, depth};
  }

  Birth last_birth(const Dim& size) const {
    Birth last;
    for (const std::string& name : size.symbols()) {
      const Birth& birth = births_.at(name);
      if (birth.step > last.step) last = birth;
    }
    return last;
  }

  void walk(const Block& block) {
    note_births(block.binds, path_.size());
    for (const Binding& binding : block.bindings) {
      path_.push_back(&binding);
      visit(binding);
      path_.pop_back();
      ++step_;
      note_births(binding.binds, path_.size());
    }
    ++step_;
    for (const Var& result : block.results) use(result);
  }

  void visit(const Binding& binding) {
    const int64_t start = ++step_;
    for (const Var& arg : binding.args) use(arg);
    // A function may be running several times at once, so all its memory is on the heap.
    if (binding.op.is<ops::Lambda>()) return;
    if (const auto* loop = binding.op.as<ops::Loop>()) note_births({loop->index}, path_.size());
    for (const auto& block : binding.blocks) walk(*block);

    if (binding.op.is<ops::Allocate>()) {
      const Var& tensor = binding.results[0];
      within_[tensor] = whole_[tensor] = {lifetimes_.size()};
      const Dim bytes = tensor.tensor().bytes();
      const Birth known = last_birth(bytes);
      lifetimes_.push_back({&binding, bytes, step_, step_, known.step, path_[known.depth]});
    } else if (binding.op.is<ops::View>()) {
      alias(within_, binding.results[0], binding.args[0]);
      if (binding.results[0].tensor().bytes() == binding.args[0].tensor().bytes()) {
        alias(whole_, binding.results[0], binding.args[0]);
      }
    } else if (binding.op.is<ops::Append>() || binding.op.is<ops::Keep>()) {
      escape(binding.args.back());
    } else if (binding.op.is<ops::If>()) {
      for (const auto& block : binding.blocks) {
        for (size_t i = 0; i < binding.results.size(); ++i) {
          alias(within_, binding.results[i], block->results[i]);
          alias(whole_, binding.results[i], block->results[i]);
        }
      }
    } else if (binding.op.is<ops::Loop>()) {
      leave_loop(binding, start);
    }
  }

  void leave_loop(const Binding& loop, int64_t start) {
    // Every iteration needs what the loop uses from outside.
    for_each_use(loop, [&](const Var& value) {
      for (const size_t id : within_[value]) {
        if (lifetimes_[id].first < start) lifetimes_[id].last = step_;
      }
    });
    // Carried values trade places, so a result may be any of them.
    for (const Var& result : loop.results) {
      for (const Var& initial : loop.args) alias(within_, result, initial);
      for (const Var& next : loop.blocks[0]->results) alias(within_, result, next);
    }
  }

  using Aliases = std::unordered_map<Var, std::set<size_t>>;

  static void alias(Aliases& aliases, const Var& value, const Var& of) {
    const std::set<size_t>& allocations = aliases[of];
    aliases[value].insert(allocations.begin(), allocations.end());
  }

  void use(const Var& value) {
    for (const size_t id : within_[value]) lifetimes_[id].last = step_;
  }

  /// The VM would copy it out of the arena, so it had better be on the heap from the start.
  void escape(const Var& value) {
    for (const size_t id : whole_[value]) lifetimes_[id].escapes = true;
  }

  int64_t step_ = 0;
  /// The binding being visited in each of the blocks around.
  std::vector<const Binding*> path_;
  std::map<std::string, Birth> births_;
  std::vector<Lifetime> lifetimes_;
  /// The allocations that a value may lie in, and those of them that it would be all of.
  Aliases within_;
  Aliases whole_;
};

/// A stretch of the arena, which holds one allocation at a time.
struct Slot {
  std::map<int64_t, const Lifetime*> tenants;  ///< by first step

  bool is_free_for(const Lifetime& lifetime) const {
    auto after = tenants.upper_bound(lifetime.last);
    return after == tenants.begin() || std::prev(after)->second->last < lifetime.first;
  }

  /// The tenants' sizes, less those that are plainly no larger than another.
  Shape largest_sizes() const {
    Shape sizes;
    std::unordered_set<Dim> seen;
    for (const auto& [first, tenant] : tenants) {
      const Dim& size = tenant->bytes;
      if (!seen.insert(size).second) continue;
      if (std::ranges::any_of(sizes, [&](const Dim& other) { return covers(other, size); }))
        continue;
      std::erase_if(sizes, [&](const Dim& other) { return covers(size, other); });
      sizes.push_back(size);
    }
    return sizes;
  }

  static bool covers(const Dim& a, const Dim& b) {
    return Analyzer().bounds(a - b).low.value_or(-1) >= 0;
  }
};

/// The allocations whose sizes become known at one step, and so can share one arena.
struct Region {
  std::vector<Slot> slots;
  /// The arena is reserved as late as it can be, so that sizes which a check refuses reserve
  /// nothing.
  const Lifetime* earliest = nullptr;

  void add(const Lifetime& lifetime) {
    auto slot = std::ranges::find_if(slots, [&](const Slot& s) { return s.is_free_for(lifetime); });
    (slot == slots.end() ? slots.emplace_back() : *slot).tenants[lifetime.first] = &lifetime;
    if (earliest == nullptr || lifetime.first < earliest->first) earliest = &lifetime;
  }
};

struct Place {
  Var arena;
  Dim offset;
};
using Places = std::unordered_map<const Binding*, Place>;

/// Emits the region's arena, and notes where in it each allocation lies.
void reserve(Rewriter& rewriter, const Region& region, Places& places) {
  BlockBuilder& b = rewriter.builder();
  Shape offsets{0};
  for (const Slot& slot : region.slots) {
    const Shape sizes =
        map_dims(slot.largest_sizes(), [&](const Dim& d) { return rewriter.map(d); });
    const Dim bytes = sizes.size() == 1 ? ops::aligned_bytes(sizes[0])
                                        : b.emit(ops::RoomFor{sizes}).tensor().dim(1);
    offsets.push_back(offsets.back() + bytes);
  }
  const Var arena = b.emit(ops::Arena{offsets.back()});
  for (size_t i = 0; i < region.slots.size(); ++i) {
    for (const auto& [first, tenant] : region.slots[i].tenants) {
      places[tenant->allocation] = {arena, offsets[i]};
    }
  }
}

}  // namespace

Function plan_memory(const Function& function) {
  std::vector<Lifetime> lifetimes = LifetimeFinder().run(*function.body);
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.escapes; });
  // Largest first, so that the rest fit in the slots that those open.
  std::ranges::stable_sort(lifetimes, {}, [](const Lifetime& l) { return -estimate(l.bytes); });
  std::map<int64_t, Region> regions;
  for (const Lifetime& lifetime : lifetimes) regions[lifetime.known_from].add(lifetime);
  std::unordered_map<const Binding*, std::vector<const Region*>> opened;
  for (const auto& [step, region] : regions) opened[region.earliest->opener].push_back(&region);

  Places places;
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    for (const Region* region : opened[&call.original]) reserve(rewriter, *region, places);
    const auto found = places.find(&call.original);
    if (found == places.end()) return unchanged;
    const auto& [arena, offset] = found->second;
    const ops::Allocate& allocation = *call.op.as<ops::Allocate>();
    return {
        {rewriter.builder().emit(ops::View{allocation.dtype, allocation.shape, offset}, arena)}};
  });
}

}  // namespace supple

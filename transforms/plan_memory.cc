#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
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
  void walk(const Block& block) {
    for (const Binding& binding : block.bindings) visit(binding);
    ++step_;
    for (const Var& result : block.results) use(result);
  }

  void visit(const Binding& binding) {
    const int64_t start = ++step_;
    for (const Var& arg : binding.args) use(arg);
    for (const auto& block : binding.blocks) walk(*block);

    if (binding.op.is<ops::Allocate>()) {
      const Var& tensor = binding.results[0];
      within_[tensor] = whole_[tensor] = {lifetimes_.size()};
      lifetimes_.push_back({&binding, tensor.tensor().bytes(), step_, step_});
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

  Dim bytes() const {
    // A size is only known not to be negative once its checks have passed, so start from 0.
    Dim most = 0;
    std::vector<Dim> seen;
    for (const auto& [first, tenant] : tenants) {
      if (std::ranges::count(seen, tenant->bytes) == 0) most = max(most, tenant->bytes);
      seen.push_back(tenant->bytes);
    }
    return ceil_div(most, tensor_alignment) * tensor_alignment;
  }
};

struct MemoryPlan {
  Dim bytes;
  std::unordered_map<const Binding*, Dim> offsets;
};

MemoryPlan plan_arena(const Block& body) {
  std::vector<Lifetime> lifetimes = LifetimeFinder().run(body);
  std::erase_if(lifetimes, [&](const Lifetime& lifetime) {
    return lifetime.escapes || std::ranges::any_of(lifetime.bytes.symbols(), [&](const auto& name) {
             return std::ranges::count(body.binds, symbol(name)) == 0;
           });
  });
  // Largest first, so that the rest fit in the slots that those open.
  std::ranges::stable_sort(lifetimes, {}, [](const Lifetime& l) { return -estimate(l.bytes); });
  std::vector<Slot> slots;
  for (const Lifetime& lifetime : lifetimes) {
    auto slot = std::ranges::find_if(slots, [&](const Slot& s) { return s.is_free_for(lifetime); });
    (slot == slots.end() ? slots.emplace_back() : *slot).tenants[lifetime.first] = &lifetime;
  }

  MemoryPlan plan;
  for (const Slot& slot : slots) {
    for (const auto& [first, tenant] : slot.tenants) plan.offsets[tenant->allocation] = plan.bytes;
    plan.bytes = plan.bytes + slot.bytes();
  }
  return plan;
}

}  // namespace

Function plan_memory(const Function& function) {
  const MemoryPlan plan = plan_arena(*function.body);
  if (plan.offsets.empty()) return function;
  Var arena;
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    BlockBuilder& b = rewriter.builder();
    // The leading checks come first, so that sizes which they refuse reserve nothing.
    if (!arena && !call.op.is<ops::Check>() && !call.op.is<ops::Constant>()) {
      arena = b.emit(ops::Arena{plan.bytes});
    }
    auto offset = plan.offsets.find(&call.original);
    if (offset == plan.offsets.end()) return unchanged;
    const ops::Allocate& allocation = *call.op.as<ops::Allocate>();
    return {{b.emit(ops::View{allocation.dtype, allocation.shape, offset->second}, arena)}};
  });
}

}  // namespace supple

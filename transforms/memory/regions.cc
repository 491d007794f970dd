// Groups the temporaries into regions of the arena, for `plan-memory`. It splits them wherever none
// is live, reserves each group as late as possible, and defers to a later region those whose sizes
// are not known by then. Regions get their slots first-fit, as in linear-scan register allocation.

#include "transforms/memory/regions.h"

#include <algorithm>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/room.h"

namespace supple {
namespace {

using Temporaries = std::vector<Temporary>;

/// A fixed address won't do in a lambda, which may recurse, nor for a value that outlives its
/// iteration, which the next iteration would overwrite.
bool needs_heap(const Site& site, int64_t last_use) {
  for (const Site* around = site.parent; around != nullptr; around = around->parent) {
    if (around->repeats() && last_use >= around->end) return true;
  }
  return site.is_in_lambda();
}

Temporaries find_temporaries(const Block& body, const Lifetimes& lifetimes) {
  Temporaries found;
  for_each_binding(body, [&](const Binding& binding) {
    const auto* allocation = binding.op.as<ops::Allocate>();
    if (allocation == nullptr || allocation->output >= 0 || allocation->on_host) return;
    const Var& tensor = binding.results[0];
    const Site& site = lifetimes.site(binding);
    if (needs_heap(site, lifetimes.last_use(tensor))) return;
    found.push_back(
        {&site, lifetimes.last_use(tensor), ops::aligned_bytes(tensor.tensor().bytes())});
  });
  return found;
}

/// Splits at each point where none is live.
std::vector<Temporaries> split_at_gaps(const Temporaries& temporaries) {
  std::vector<Temporaries> runs;
  int64_t busy_until = -1;
  for (const Temporary& temporary : temporaries) {
    if (temporary.site->begin > busy_until) runs.emplace_back();
    runs.back().push_back(temporary);
    busy_until = std::max(busy_until, temporary.last_use);
  }
  return runs;
}

/// Where to reserve the run's memory: as late as possible, so that sizes which a check refuses
/// reserve nothing. It moves out to a block that holds the whole run, while the first size is
/// known.
const Site* find_opener(const Temporaries& run, const Lifetimes& lifetimes) {
  const Site* opener = run.front().site;
  while (!run.back().site->is_in_block_of(*opener) &&
         lifetimes.are_known_at(run.front().bytes.symbols(), *opener->parent)) {
    opener = opener->parent;
  }
  return opener;
}

/// The last step at which the region's memory is needed, also by later iterations.
int64_t end_of(const Region& region) {
  int64_t end = 0;
  for (const Temporary& temporary : region.temporaries) {
    end = std::max(end, temporary.last_use);
    for (const Site* at = temporary.site->parent; at != region.opener->parent; at = at->parent) {
      if (at->repeats()) end = std::max(end, at->end);
    }
  }
  return end;
}

void assign_slots(std::vector<Region>& regions) {
  std::ranges::stable_sort(regions, {}, [](const Region& region) { return region.opener->begin; });
  std::vector<int64_t> busy_until;
  for (Region& region : regions) {
    region.slot =
        std::ranges::find_if(busy_until, [&](int64_t end) { return end < region.opener->begin; }) -
        busy_until.begin();
    if (region.slot == busy_until.size()) busy_until.emplace_back();
    busy_until[region.slot] = end_of(region);
  }
}

}  // namespace

std::vector<Region> find_regions(const Block& body, const Lifetimes& lifetimes) {
  std::vector<Region> regions;
  std::vector<Temporaries> pending = split_at_gaps(find_temporaries(body, lifetimes));
  while (!pending.empty()) {
    const Temporaries run = std::move(pending.back());
    pending.pop_back();
    Region& region = regions.emplace_back(Region{find_opener(run, lifetimes)});
    Temporaries later;
    for (const Temporary& temporary : run) {
      const bool joins = temporary.site->is_in_block_of(*region.opener) &&
                         lifetimes.are_known_at(temporary.bytes.symbols(), *region.opener);
      (joins ? region.temporaries : later).push_back(temporary);
    }
    std::ranges::move(split_at_gaps(later), std::back_inserter(pending));
  }
  assign_slots(regions);
  return regions;
}

}  // namespace supple

// Places the VM's Release instructions. A forward walk finds the values that may hold heap memory,
// directly or through an alias. A backward walk over each block then finds their last uses.

#include "lowering/bytecode/releases.h"

#include <algorithm>

#include "ir/ops/core.h"
#include "ir/ops/device.h"
#include "ir/ops/memory.h"
#include "transforms/dataflow.h"

namespace supple {
namespace {

bool makes_owner(const Binding& binding) {
  if (const auto* allocation = binding.op.as<ops::Allocate>()) return allocation->output < 0;
  return ops::updates_in_place(binding.op) || binding.op.is<ops::ToHost>() ||
         !std::ranges::all_of(binding.results, &Var::is_tensor);
}

}  // namespace

Releases::Releases(const Block& body, const Vars& state)
    : owners_(state.begin(), state.end()), from_state_(owners_) {
  find_owners(body);
  plan(body);
}

const Vars& Releases::find(const void* place) const {
  static const Vars none;
  const auto found = released_.find(place);
  return found != released_.end() ? found->second : none;
}

void Releases::find_owners(const Block& block) {
  for (const Binding& binding : block.bindings) {
    bool owns = false;
    for_each_within(binding, [&](const Binding& each) { owns = owns || makes_owner(each); });
    bool reads_state = false;
    for_each_use(binding, [&](const Var& used) {
      owns = owns || owners_.contains(used);
      reads_state = reads_state || from_state_.contains(used);
    });
    auto note = [&](const Vars& values) {
      if (owns) owners_.insert(values.begin(), values.end());
      if (reads_state) from_state_.insert(values.begin(), values.end());
    };
    note(binding.results);
    for (const auto& inner : binding.blocks) {
      note(inner->params);
      find_owners(*inner);
    }
  }
}

void Releases::plan(const Block& block, const Vars& dying) {
  std::unordered_set<Var> pending(block.params.begin(), block.params.end());
  pending.insert(dying.begin(), dying.end());
  for (const Binding& binding : block.bindings) {
    pending.insert(binding.results.begin(), binding.results.end());
  }
  auto release = [&](const void* place, const Var& value) {
    if (pending.erase(value) > 0 && owners_.contains(value)) released_[place].push_back(value);
  };
  for (const Var& result : block.results) {
    // A loop's parameters have their next values by then.
    if (std::ranges::count(block.params, result) > 0) pending.erase(result);
    release(&block, result);
  }
  for (auto binding = block.bindings.rbegin(); binding != block.bindings.rend(); ++binding) {
    for (const Var& result : binding->results) release(&*binding, result);
    for_each_use(*binding, [&](const Var& used) { release(&*binding, used); });
    // An arm can then tell a last use, which a state needs to be changed in place.
    Vars last_used = binding->op.is<ops::If>() ? find(&*binding) : Vars();
    std::erase_if(last_used, [&](const Var& value) { return !from_state_.contains(value); });
    for (const auto& inner : binding->blocks) plan(*inner, last_used);
  }
}

}  // namespace supple

// Backward liveness analysis for the memory proof. It tells a value whose contents are read later
// from one whose memory is only written later. It shares no code with the planner's lifetimes, so
// that one bug can't hide in both.

#include "transforms/proofs/memory_liveness.h"

#include <algorithm>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "transforms/dataflow.h"

namespace supple::proofs {

Liveness::Liveness(const Block& body, const Aliases& aliases) : aliases_(aliases) {
  number(body);
  Live live;
  walk(body, live);
}

void Liveness::number(const Block& block) {
  const auto is_writable = [&](const Place& place) {
    const Root::Kind kind = aliases_.root(place.root).kind;
    return kind != Root::Kind::ReadOnly && kind != Root::Kind::Foreign;
  };
  const auto add = [&](const Var& value) {
    if (std::ranges::none_of(aliases_.of(value), is_writable)) return;
    numbers_[value] = values_.size();
    values_.emplace_back(value, &aliases_.of(value));
  };
  std::ranges::for_each(block.params, add);
  for (const Binding& binding : block.bindings) {
    first_numbers_[&binding] = values_.size();
    for (const Var& written : written_by(binding)) destinations_.insert(written);
    for (const auto& inner : binding.blocks) number(*inner);
    std::ranges::for_each(binding.results, add);
  }
}

/// Turns what is live after the block into what is live before it.
void Liveness::walk(const Block& block, Live& live) {
  for (const Var& result : block.results) use(result, true, live);
  for (size_t i = block.bindings.size(); i-- > 0;) visit(block.bindings[i], live);
  forget(block.params, live);
}

void Liveness::visit(const Binding& binding, Live& live) {
  forget(binding.results, live);
  record(binding, live);
  if (binding.op.is<ops::If>()) {
    Live otherwise = live;
    walk(*binding.blocks[0], live);
    walk(*binding.blocks[1], otherwise);
    for (const auto& [value, is_read] : otherwise) live[value] |= is_read;
  } else if (!binding.blocks.empty()) {
    // The body may run again, and then needs all that it uses from outside.
    for_each_within(binding, [&](const Binding& inner) {
      if (&inner != &binding) use_arguments(inner, live);
      for (const auto& block : inner.blocks) {
        for (const Var& result : block->results) use(result, true, live);
      }
    });
    live.erase(live.lower_bound(first_numbers_.at(&binding)), live.end());
    walk(*binding.blocks[0], live);
  }
  use_arguments(binding, live);
}

void Liveness::record(const Binding& binding, const Live& live) {
  if (binding.op.is<ops::Arena>() || aliases_.makes_buffer(binding)) {
    std::vector<size_t>& roots = roots_after_[&binding];
    for (const auto& [value, is_read] : live) {
      for (const Place& place : *values_[value].second) {
        const Root::Kind kind = aliases_.root(place.root).kind;
        if (kind == Root::Kind::Buffer || kind == Root::Kind::Arena) roots.push_back(place.root);
      }
    }
    std::ranges::sort(roots, std::greater());
    roots.erase(std::unique(roots.begin(), roots.end()), roots.end());
  }
  if (written_by(binding).empty()) return;

  std::vector<size_t> written;
  for (const Var& destination : written_by(binding)) {
    for (const Place& place : aliases_.of(destination)) written.push_back(place.root);
  }
  const auto is_written = [&](const Place& place) {
    return std::ranges::count(written, place.root) > 0;
  };
  Vars& readers = readers_after_[&binding];
  for (const auto& [value, is_read] : live) {
    const auto& [reader, places] = values_[value];
    if (is_read && std::ranges::any_of(*places, is_written)) readers.push_back(reader);
  }
}

void Liveness::use(const Var& value, bool reads, Live& live) const {
  if (const auto found = numbers_.find(value); found != numbers_.end())
    live[found->second] |= reads;
}

void Liveness::use_arguments(const Binding& binding, Live& live) const {
  const std::span<const Var> written = written_by(binding);
  const bool only_places = binding.op.is<ops::View>() && is_destination(binding.results[0]);
  for (const Var& arg : binding.args) {
    const bool is_written = &arg >= written.data() && &arg < written.data() + written.size();
    use(arg, !is_written && !only_places, live);
  }
}

void Liveness::forget(const Vars& values, Live& live) const {
  for (const Var& value : values) {
    if (const auto found = numbers_.find(value); found != numbers_.end()) live.erase(found->second);
  }
}

}  // namespace supple::proofs

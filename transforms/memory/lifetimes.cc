// Computes lifetimes for the memory planner. It numbers the bindings in program order and records
// each value's last use. It then extends that to the end of any loop that uses the value from
// outside, and to the last use of everything that may alias it.

#include "transforms/memory/lifetimes.h"

#include <algorithm>
#include <unordered_set>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"

namespace supple {

bool Site::repeats() const { return !binding->blocks.empty() && !binding->op.is<ops::If>(); }

bool Site::is_in_lambda() const {
  return parent != nullptr && (parent->binding->op.is<ops::Lambda>() || parent->is_in_lambda());
}

bool Site::is_in_block_of(const Site& other) const {
  for (const Site* at = this; at != nullptr; at = at->parent) {
    if (at->parent == other.parent) return at->arm == other.arm;
  }
  return false;
}

bool Site::excludes(const Site& other) const {
  for (const Site* mine = this; mine->parent != nullptr; mine = mine->parent) {
    for (const Site* theirs = &other; theirs->parent != nullptr; theirs = theirs->parent) {
      if (mine->parent == theirs->parent) return mine->arm != theirs->arm;
    }
  }
  return false;
}

Lifetimes::Lifetimes(const Block& body) {
  walk(body, nullptr, 0);
  for (auto [value, loop] : held_) value->last_use = std::max(value->last_use, loop->end);
  spread_uses();
}

bool Lifetimes::are_known_at(const SymbolNames& symbols, const Site& site) const {
  return std::ranges::all_of(
      symbols, [&](const std::string& name) { return births_.at(name) < site.begin; });
}

void Lifetimes::walk(const Block& block, const Site* parent, size_t arm) {
  define(block.params, block.binds);
  for (const Binding& binding : block.bindings) visit(binding, parent, arm);
  ++step_;
  for (const Var& result : block.results) use(result, parent);
}

void Lifetimes::visit(const Binding& binding, const Site* parent, size_t arm) {
  Site& site = sites_[&binding] = {&binding, parent, arm, ++step_, 0};
  for (const Var& arg : binding.args) use(arg, parent);
  if (const auto* loop = binding.op.as<ops::Loop>()) define({}, {loop->index});
  for (size_t i = 0; i < binding.blocks.size(); ++i) walk(*binding.blocks[i], &site, i);
  site.end = step_;
  define(binding.results, binding.binds);
  link_results(binding);
}

void Lifetimes::define(const Vars& values, const Shape& symbols) {
  for (const Var& value : values) values_[value] = {step_, step_};
  for (const Dim& each : symbols) births_[each.name()] = step_;
}

void Lifetimes::use(const Var& value, const Site* parent) {
  Value& used = values_.at(value);
  used.last_use = step_;
  const Site* outermost = nullptr;
  for (; parent != nullptr && used.made < parent->begin; parent = parent->parent) {
    if (parent->repeats()) outermost = parent;
  }
  if (outermost != nullptr) held_.emplace_back(&used, outermost);
}

void Lifetimes::link_results(const Binding& binding) {
  const Vars& results = binding.results;
  if (binding.op.is<ops::If>()) {
    for (const auto& arm : binding.blocks) {
      for (size_t i = 0; i < results.size(); ++i) refer(results[i], arm->results[i]);
    }
  } else if (binding.op.is<ops::Loop>()) {
    const Block& body = *binding.blocks[0];
    for (size_t i = 0; i < body.params.size(); ++i) {
      values_.at(binding.args[i]).last_use = step_;
      refer(body.params[i], binding.args[i]);
      refer(body.params[i], body.results[i]);
      refer(results[i], body.params[i]);
    }
  } else if (!ops::updates_in_place(binding.op)) {
    for (const Var& result : results) {
      for_each_use(binding, [&](const Var& used) { refer(result, used); });
    }
  }
}

void Lifetimes::refer(const Var& value, const Var& to) {
  values_.at(value).refers_to.push_back(&values_.at(to));
}

/// Propagates last uses to the values that are aliased. Latest first, so each needs only one visit.
void Lifetimes::spread_uses() {
  std::vector<Value*> pending;
  for (auto& [var, value] : values_) pending.push_back(&value);
  std::ranges::sort(pending, {}, &Value::last_use);
  std::unordered_set<const Value*> done;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!done.insert(value).second) continue;
    for (Value* source : value->refers_to) {
      if (done.contains(source)) continue;
      source->last_use = value->last_use;
      pending.push_back(source);
    }
  }
}

}  // namespace supple

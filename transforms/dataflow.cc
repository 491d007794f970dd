// The def-use and loop-invariance queries that passes share. Each is computed by walking a block,
// and describes only that function, so a pass builds it again after a rewrite.

#include "transforms/dataflow.h"

#include <algorithm>

#include "ir/ops/core.h"

namespace supple {

Dataflow::Dataflow(const Block& block) { scan(block); }

void Dataflow::scan(const Block& block) {
  for (const Binding& binding : block.bindings) {
    for (const Var& arg : binding.args) users_[arg].push_back(&binding);
    for (const auto& inner : binding.blocks) scan(*inner);
    for (const Var& result : binding.results) producers_[result] = &binding;
  }
  for (const Var& result : block.results) users_[result].push_back(nullptr);
}

const Binding* Dataflow::producer(const Var& value) const {
  const auto found = producers_.find(value);
  return found != producers_.end() ? found->second : nullptr;
}

const Tensor* Dataflow::constant(const Var& value) const {
  const Binding* binding = producer(value);
  const auto* constant = binding != nullptr ? binding->op.as<ops::Constant>() : nullptr;
  return constant != nullptr ? &constant->value : nullptr;
}

const std::vector<const Binding*>& Dataflow::users(const Var& value) const {
  static const std::vector<const Binding*> none;
  const auto found = users_.find(value);
  return found != users_.end() ? found->second : none;
}

LoopLocals::LoopLocals(const Binding& loop) {
  const Block& body = *loop.blocks[0];
  values_.insert(body.params.begin(), body.params.end());
  symbols_.insert(loop.op.as<ops::Loop>()->index.name());
  for (const Dim& symbol : body.binds) symbols_.insert(symbol.name());
  for (const Binding& binding : body.bindings) {
    values_.insert(binding.results.begin(), binding.results.end());
    for (const Dim& symbol : binding.binds) symbols_.insert(symbol.name());
  }
}

bool LoopLocals::has_any(const SymbolNames& symbols) const {
  return std::ranges::any_of(symbols, [&](const auto& name) { return symbols_.contains(name); });
}

bool LoopLocals::has_any(const Shape& sizes) const {
  return std::ranges::any_of(sizes, [&](const Dim& size) { return has_any(size.symbols()); });
}

bool LoopLocals::are_used_by(const Binding& binding) const {
  bool used = false;
  for_each_use(binding, [&](const Var& value) { used = used || has(value); });
  for_each_within(binding, [&](const Binding& each) {
    used = used || has_any(each.op.symbols());
    // A function's sizes are in its type alone.
    if (each.op.is<ops::Lambda>()) used = used || has_any(captures_of(each).symbols);
  });
  return used;
}

void LoopLocals::remove(const Binding& binding) {
  for (const Var& result : binding.results) values_.erase(result);
  for (const Dim& symbol : binding.binds) symbols_.erase(symbol.name());
}

Captures captures_of(const Binding& lambda) {
  std::unordered_set<Var> seen_values;
  std::unordered_set<Dim> seen_symbols{varying_size()};
  for_each_within(lambda, [&](const Binding& each) {
    seen_values.insert(each.results.begin(), each.results.end());
    seen_symbols.insert(each.binds.begin(), each.binds.end());
    if (const auto* loop = each.op.as<ops::Loop>()) seen_symbols.insert(loop->index);
    for (const auto& block : each.blocks) {
      seen_values.insert(block->params.begin(), block->params.end());
      seen_symbols.insert(block->binds.begin(), block->binds.end());
    }
  });

  Captures captures;
  auto note = [&](const SymbolNames& names) {
    for (const std::string& name : names) {
      const Dim used = symbol(name);
      if (!is_argument_size(used) && seen_symbols.insert(used).second)
        captures.symbols.push_back(used);
    }
  };
  auto note_type = [&](const Var& value) {
    map_dims(value.type(), [&](const Dim& size) {
      note(size.symbols());
      return size;
    });
  };
  for_each_use(lambda, [&](const Var& value) {
    if (seen_values.insert(value).second) captures.values.push_back(value);
    note_type(value);
  });
  for_each_within(lambda, [&](const Binding& each) {
    note(each.op.symbols());
    std::ranges::for_each(each.results, note_type);
  });
  return captures;
}

bool holds(const Block& block, const Binding* binding) {
  const Binding* first = block.bindings.data();
  return std::less_equal()(first, binding) && std::less()(binding, first + block.bindings.size());
}

void for_each_within(const Binding& binding, const std::function<void(const Binding&)>& visit) {
  visit(binding);
  for (const auto& block : binding.blocks) for_each_binding(*block, visit);
}

bool holds_effect(const Binding& binding, Effect effect) {
  bool held = false;
  for_each_within(binding, [&](const Binding& each) { held = held || each.op.effect() == effect; });
  return held;
}

int64_t loop_depth(const Block& block) {
  int64_t depth = 0;
  for (const Binding& binding : block.bindings) {
    for (const auto& inner : binding.blocks) {
      depth = std::max(depth, loop_depth(*inner) + (binding.op.is<ops::Loop>() ? 1 : 0));
    }
  }
  return depth;
}

std::optional<Definition> stages_of(const Binding& binding) {
  const auto is_tensor = [](const Var& value) { return value.is_tensor(); };
  if (binding.op.effect() != Effect::None || !binding.blocks.empty() || !binding.binds.empty() ||
      binding.results.empty() || !std::ranges::all_of(binding.args, is_tensor)) {
    return std::nullopt;
  }
  std::vector<Type> types;
  for (const Var& arg : binding.args) types.push_back(arg.type());
  Definition definition(std::move(types), {});
  binding.op.define(definition);
  if (definition.result_sources().empty()) return std::nullopt;
  return definition;
}

std::optional<Definition> define_if_proved(const BlockBuilder& builder, const Op& op,
                                           const Vars& args) {
  if (std::ranges::count(args, Var()) > 0) return std::nullopt;
  try {
    Definition definition = builder.define(op, args);
    if (!definition.requirements().empty()) return std::nullopt;
    return definition;
  } catch (const Error&) {
    return std::nullopt;  // A requirement is refuted.
  }
}

Var emit_if_proved(BlockBuilder& builder, const Op& op, const Vars& args) {
  return define_if_proved(builder, op, args) ? builder.emit(op, args) : Var();
}

}  // namespace supple

#include "ir/rewriter.h"

#include "ir/ops/core.h"

namespace supple {

Var Rewriter::map(const Var& old) const {
  auto found = values_.find(old);
  return found == values_.end() ? Var() : found->second;
}

Vars Rewriter::map(const Vars& old) const {
  Vars mapped;
  for (const Var& value : old) mapped.push_back(map(value));
  return mapped;
}

Op Rewriter::map(const Op& old) const {
  for (const std::string& name : old.symbols()) {
    if (map(symbol(name)) != symbol(name))
      return old.map_dims([&](const Dim& d) { return map(d); });
  }
  return old;
}

void Rewriter::enter(const Block& block, const Vars& args) {
  for (size_t i = 0; i < block.params.size(); ++i) bind(block.params[i], args.at(i));
  for (auto& [name, value] : match_sizes(block.binds, block.params, args)) symbols_[name] = value;
}

void Rewriter::visit(const Binding& binding) {
  builder_.set_origin(binding.origin);
  const Call call{binding, map(binding.op), map(binding.args)};
  Replacement results = rule_(*this, call);
  if (!results) results = copy(call);
  if (results->size() != binding.results.size()) {
    internal_error("{} has {} results, but its replacement has {}", binding.op.name(),
                   binding.results.size(), results->size());
  }
  for (size_t i = 0; i < results->size(); ++i) bind(binding.results[i], (*results)[i]);
  for (auto& [name, value] : match_sizes(binding.binds, binding.results, *results)) {
    symbols_[name] = value;
  }
}

Vars Rewriter::inline_block(const Block& block, const Vars& args) {
  enter(block, args);
  for (const Binding& binding : block.bindings) visit(binding);
  return map(block.results);
}

Vars Rewriter::copy(const Call& call) {
  const auto& blocks = call.original.blocks;
  if (const auto* branch = call.op.as<ops::If>()) {
    return builder_.if_else(
        branch->condition, [&] { return inline_block(*blocks[0]); },
        [&] { return inline_block(*blocks[1]); });
  }
  if (const auto* loop = call.op.as<ops::Loop>()) {
    auto body = [&](const Dim& index, const Vars& carried) {
      bind_symbol(loop->index, index);
      return inline_block(*blocks[0], carried);
    };
    return loop->conditional ? builder_.loop_while(call.args, body, loop->trips)
                             : builder_.loop(loop->trips, call.args, body);
  }
  if (call.op.is<ops::ReadInteger>()) {
    bind_symbol(call.original.binds[0], builder_.read_integer(call.args[0]));
    return {};
  }
  return builder_.emit_all(call.op, call.args);
}

Function rewrite(const Function& function, const Rewriter::Rule& rule) {
  BlockBuilder builder(function.name);
  Vars params;
  for (const Var& param : function.body->params) {
    params.push_back(builder.parameter(param.name(), param.tensor()));
  }
  Rewriter rewriter(builder, rule);
  return builder.finish(rewriter.inline_block(*function.body, params), function.result_names);
}

}  // namespace supple

#include "ir/rewriter.h"

#include <algorithm>

#include "ir/ops/core.h"

namespace supple {
namespace {

/// What is known of the sizes makes a copied binding certain to fail. A rule's own errors are not
/// of this kind, since they must stop the compile.
class CertainFailure : public Error {
 public:
  using Error::Error;
};

Vars emit_copy(BlockBuilder& builder, const Op& op, const Vars& args) {
  try {
    return builder.emit_all(op, args);
  } catch (const Error& error) {
    throw CertainFailure(error.what());
  }
}

/// A loop's body is first typed with the initial sizes, under which a branch that only later
/// iterations take may be certain to fail. A check then takes that branch's place.
Vars copy_branches(Rewriter& rewriter, const Cond& condition, const Block& if_true,
                   const Block& if_false) {
  BlockBuilder& builder = rewriter.builder();
  const Block* unfinished = nullptr;
  const auto copy = [&](const Block& block) {
    unfinished = &block;
    Vars results = rewriter.inline_block(block);
    unfinished = nullptr;
    return results;
  };
  try {
    return builder.if_else(
        condition, [&] { return copy(if_true); }, [&] { return copy(if_false); });
  } catch (const CertainFailure& error) {
    if (unfinished == nullptr) throw;
    const bool true_fails = unfinished == &if_true;
    emit_copy(builder, ops::Check{true_fails ? !condition : condition, escape_braces(error.what())},
              {});
    return rewriter.inline_block(true_fails ? if_false : if_true);
  }
}

/// What a loop gives without an iteration: its initial values, and empty stacks.
Vars skip_loop(Rewriter& rewriter, const Call& call) {
  const Binding& loop = call.original;
  for (const auto& [name, size] : match_sizes(loop.binds, loop.results, call.args)) {
    rewriter.bind_symbol(symbol(name), size);
  }
  Vars results = call.args;
  for (size_t i = results.size(); i < loop.results.size(); ++i) {
    const TensorType& stack = loop.results[i].tensor();
    const Shape shape = map_dims(stack.shape, [&](const Dim& d) { return rewriter.map(d); });
    results.push_back(rewriter.builder().emit(ops::Compute{shape, {literal(stack.dtype, 0)}}));
  }
  return results;
}

Cond has_no_trips(const Call& call) { return le(call.op.as<ops::Loop>()->trips, 0); }

/// The sizes at which a loop does not run may be ones at which its body can't be typed. A check
/// that it does not run then takes its place.
Vars forbid_loop(Rewriter& rewriter, const Call& call, const CertainFailure& failure) {
  BlockBuilder& builder = rewriter.builder();
  builder.set_origin(call.original.origin);
  Cond is_skipped = has_no_trips(call);
  if (call.op.as<ops::Loop>()->conditional)
    is_skipped = is_skipped || eq(builder.read_integer(call.args[0]), 0);
  emit_copy(builder, ops::Check{is_skipped, escape_braces(failure.what())}, {});
  return skip_loop(rewriter, call);
}

Vars copy_loop(Rewriter& rewriter, const ops::Loop& loop, const Call& call) {
  const auto body = [&](const Dim& index, const Vars& carried) {
    rewriter.bind_symbol(loop.index, index);
    return rewriter.inline_block(*call.original.blocks[0], carried);
  };
  try {
    return rebuild_loop(rewriter.builder(), loop, call.args, body);
  } catch (const CertainFailure& failure) {
    return forbid_loop(rewriter, call, failure);
  } catch (const Error&) {
    if (!rewriter.builder().facts().proves(has_no_trips(call))) throw;
  }
  return skip_loop(rewriter, call);
}

/// A rule may be the first to find that its binding, or the body of its loop, is certain to fail.
/// That has the same outcome as in a copy.
Replacement apply_rule(const Rewriter::Rule& rule, Rewriter& rewriter, const Call& call) {
  const auto has_args = [&] { return std::ranges::count(call.args, Var()) == 0; };
  try {
    return rule(rewriter, call);
  } catch (const CertainFailure& failure) {
    if (!call.op.is<ops::Loop>() || !has_args()) throw;
    return forbid_loop(rewriter, call, failure);
  } catch (const Error&) {
    if (call.original.blocks.empty() && has_args()) rewriter.copy(call);
    throw;
  }
}

}  // namespace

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
  Replacement results = rule_ ? apply_rule(rule_, *this, call) : unchanged;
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
    return copy_branches(*this, branch->condition, *blocks[0], *blocks[1]);
  }
  if (const auto* loop = call.op.as<ops::Loop>()) {
    return copy_loop(*this, *loop, call);
  }
  if (call.op.is<ops::Lambda>()) {
    const Type type =
        map_dims(call.original.results[0].type(), [&](const Dim& d) { return map(d); });
    const Signature& signature = *std::get<FunctionType>(type).signature;
    return {builder_.lambda(signature.params, signature.results, [&](const Var& self, Vars params) {
      params.push_back(self);
      return inline_block(*blocks[0], params);
    })};
  }
  if (const auto* read = call.op.as<ops::ReadInteger>()) {
    bind_symbol(call.original.binds[0], read->is_part()
                                            ? builder_.read_part(call.args[0], read->part_of)
                                            : builder_.read_integer(call.args[0]));
    return {};
  }
  return emit_copy(builder_, call.op, call.args);
}

Vars rebuild_loop(BlockBuilder& builder, const ops::Loop& loop, const Vars& initial,
                  const BlockBuilder::LoopBody& body) {
  return loop.conditional ? builder.loop_while(initial, body, loop.trips)
                          : builder.loop(loop.trips, initial, body);
}

Vars copy_parameters(BlockBuilder& builder, const Function& function, const Substitution& sizes) {
  Vars params;
  for (const Var& param : function.body->params) {
    const Type type = map_dims(param.type(), [&](const Dim& d) { return d.substitute(sizes); });
    const auto* array = std::get_if<ArrayType>(&type);
    params.push_back(array != nullptr
                         ? builder.parameter(param.name(), *array)
                         : builder.parameter(param.name(), std::get<TensorType>(type)));
  }
  return params;
}

Function rewrite(const Function& function, const Rewriter::Rule& rule) {
  BlockBuilder builder(function.name);
  const Vars params = copy_parameters(builder, function);
  Rewriter rewriter(builder, rule);
  return builder.finish(rewriter.inline_block(*function.body, params), function.result_names);
}

}  // namespace supple

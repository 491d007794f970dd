#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/ops/ordered.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/memory.h"

namespace supple {
namespace {

/// How a loop keeps a carried value from one iteration to the next.
enum class Carry : uint8_t {
  AsItIs,      ///< an array, or a tensor that is passed on unchanged
  InStack,     ///< it is also stacked, and its row of the stack never changes again
  Alternated,  ///< in two buffers, so that other threads may read the old while the new is written
  OnHeap,      ///< its shape changes
};

Carry carry_of(const Block& body, size_t i) {
  const Var& param = body.params[i];
  if (!param.is_tensor() || body.results[i] == param) return Carry::AsItIs;
  if (std::count(body.results.begin() + body.params.size(), body.results.end(), body.results[i])) {
    return Carry::InStack;
  }
  const bool changes = std::ranges::any_of(
      param.tensor().shape, [&](const Dim& size) { return std::ranges::count(body.binds, size); });
  return changes ? Carry::OnHeap : Carry::Alternated;
}

class DestinationPasser {
 public:
  Replacement operator()(Rewriter& rewriter, const Call& call) {
    BlockBuilder& b = rewriter.builder();
    if (const auto* kernel = call.op.as<ops::CallKernel>())
      return launch(b, ops::Launch{*kernel}, call);
    if (auto builtin = as_builtin(call)) return launch(b, *builtin, call);
    if (call.op.is<ops::Lambda>()) return lower_lambda(rewriter, call);
    if (call.op.is<ops::Invoke>()) {
      Vars args;
      for (const Var& arg : call.args) args.push_back(for_function(b, arg));
      return b.emit_all(call.op, args);
    }
    if (const auto* loop = call.op.as<ops::Loop>()) return lower_loop(rewriter, *loop, call);
    if (call.op.is<ops::Append>())
      return {{b.emit(call.op, call.args[0], lasting(b, call.args[1]))}};

    Vars results = rewriter.copy(call);
    if (call.op.is<ops::View>() || call.op.is<ops::If>()) {
      // A branch may pass on anything that it uses.
      bool reused = false;
      for_each_use(call.original,
                   [&](const Var& v) { reused |= reused_.contains(rewriter.map(v)); });
      if (reused) reused_.insert(results.begin(), results.end());
    }
    return results;
  }

 private:
  static Var allocate(BlockBuilder& b, const TensorType& type) {
    return b.emit(ops::Allocate{type.dtype, type.shape});
  }

  static std::optional<ops::RunBuiltin> as_builtin(const Call& call) {
    std::vector<TensorType> types;
    for (const Var& arg : call.args) {
      if (arg.is_tensor()) types.push_back(arg.tensor());
    }
    auto builtin = ops::builtin_call(call.op, types);
    if (!builtin) return std::nullopt;
    return ops::RunBuiltin{static_cast<int64_t>(builtin->builtin), builtin->integers};
  }

  /// Emits `filling` with the call's arguments and then the memory for its results.
  Vars launch(BlockBuilder& b, const Op& filling, const Call& call) {
    const Definition definition = b.define(call.op, call.args);
    Vars outputs;
    for (size_t i = 0; i < call.original.results.size(); ++i) {
      auto wanted = destinations_.find(call.original.results[i]);
      outputs.push_back(wanted != destinations_.end()
                            ? wanted->second
                            : allocate(b, std::get<TensorType>(definition.result_types()[i])));
    }
    Vars buffers = call.args;
    buffers.insert(buffers.end(), outputs.begin(), outputs.end());
    b.emit_all(filling, buffers);
    return outputs;
  }

  /// `value`, in memory that no later iteration writes to.
  Var lasting(BlockBuilder& b, const Var& value) {
    if (!value.is_tensor() || !reused_.contains(value)) return value;
    Var copy = allocate(b, b.type_of(value));
    b.emit_all(ops::Copy{}, {copy, value});
    return copy;
  }

  /// `value`, in memory that is good for as long as a closure may hold it: not in an arena.
  Var for_function(BlockBuilder& b, const Var& value) {
    const bool is_input = !value.name().empty();
    if (!value.is_tensor() || is_input || b.constant_value(value)) return value;
    return lambda_depth_ > 0 ? lasting(b, value) : b.emit(ops::Keep{}, lasting(b, value));
  }

  Vars lower_lambda(Rewriter& rewriter, const Call& call) {
    const Vars captured = captures_of(call.original).values;
    const Vars outside = rewriter.map(captured);
    for (size_t i = 0; i < captured.size(); ++i) {
      rewriter.bind(captured[i], for_function(rewriter.builder(), outside[i]));
    }
    ++lambda_depth_;
    Vars results = rewriter.copy(call);
    --lambda_depth_;
    for (size_t i = 0; i < captured.size(); ++i) rewriter.bind(captured[i], outside[i]);
    return results;
  }

  Vars lower_loop(Rewriter& rewriter, const ops::Loop& loop, const Call& call) {
    BlockBuilder& b = rewriter.builder();
    const Block& body = *call.original.blocks[0];
    const size_t carried = body.params.size();

    Vars stacks;
    for (size_t i = carried; i < body.results.size(); ++i) {
      const TensorType& old = call.original.results[i].tensor();
      stacks.push_back(allocate(
          b, {old.dtype, map_dims(old.shape, [&](const Dim& d) { return rewriter.map(d); })}));
    }
    // The pairs of buffers are carried too, and swap places in each iteration.
    Vars initial = call.args;
    for (size_t i = 0; i < carried; ++i) {
      if (carry_of(body, i) != Carry::Alternated) continue;
      initial.push_back(allocate(b, b.type_of(call.args[i])));
      initial.push_back(allocate(b, b.type_of(call.args[i])));
    }
    bool uses_reused = false;
    for_each_use(call.original,
                 [&](const Var& v) { uses_reused |= reused_.contains(rewriter.map(v)); });

    auto iteration = [&](const Dim& index, const Vars& params) {
      rewriter.bind_symbol(loop.index, index);
      for (size_t i = 0; i < params.size(); ++i) {
        if (uses_reused || i >= carried || carry_of(body, i) == Carry::Alternated) {
          reused_.insert(params[i]);
        }
      }
      return lower_body(rewriter, body, params, rows_of(b, stacks, index));
    };
    Vars results = rebuild_loop(b, loop, initial, iteration);
    results.resize(carried);
    if (uses_reused) reused_.insert(results.begin(), results.end());
    results.insert(results.end(), stacks.begin(), stacks.end());
    return results;
  }

  static Vars rows_of(BlockBuilder& b, const Vars& stacks, const Dim& index) {
    Vars rows;
    for (const Var& stack : stacks) {
      TensorType row = b.type_of(stack);
      row.shape.erase(row.shape.begin());
      rows.push_back(b.emit(ops::View{row.dtype, row.shape, index * row.bytes()}, stack));
    }
    return rows;
  }

  Vars lower_body(Rewriter& rewriter, const Block& body, const Vars& params, const Vars& rows) {
    BlockBuilder& b = rewriter.builder();
    const size_t carried = body.params.size();

    // Where each result belongs. The kernel that makes it writes there; otherwise it is copied.
    Vars places(carried);
    places.insert(places.end(), rows.begin(), rows.end());
    Vars swapped;
    for (size_t i = 0; i < carried; ++i) {
      if (carry_of(body, i) != Carry::Alternated) continue;
      const size_t pair = carried + swapped.size();
      places[i] = params[pair];
      swapped.insert(swapped.end(), {params[pair + 1], params[pair]});
    }
    for (const Binding& binding : body.bindings) {
      for (const Var& made : binding.results) {
        for (size_t i = 0; i < places.size(); ++i) {
          if (places[i] && body.results[i] == made) destinations_[made] = places[i];
        }
      }
    }
    Vars results = rewriter.inline_block(body, params);
    for (size_t i = 0; i < places.size(); ++i) {
      if (places[i] && results[i] != places[i]) b.emit_all(ops::Copy{}, {places[i], results[i]});
    }

    for (size_t i = 0; i < carried; ++i) {
      switch (carry_of(body, i)) {
        case Carry::AsItIs: break;
        case Carry::Alternated: results[i] = places[i]; break;
        case Carry::OnHeap: results[i] = b.emit(ops::Keep{}, lasting(b, results[i])); break;
        case Carry::InStack:
          results[i] = places[std::find(body.results.begin() + carried, body.results.end(),
                                        body.results[i]) -
                              body.results.begin()];
          break;
      }
    }
    results.resize(carried);
    results.insert(results.end(), swapped.begin(), swapped.end());
    return results;
  }

  /// Where the kernel that makes an old value should write it.
  std::unordered_map<Var, Var> destinations_;
  /// New values that may lie in a buffer which a later iteration overwrites.
  std::unordered_set<Var> reused_;
  int lambda_depth_ = 0;
};

}  // namespace

Function pass_destinations(const Function& function) {
  DestinationPasser passer;
  return rewrite(function, std::ref(passer));
}

}  // namespace supple

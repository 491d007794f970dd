// Converts a function to destination-passing style: each kernel gets the buffers that it writes.
//
//   a = call_kernel(x, kernel=f)           a = allocate(shape=[n])
//   y = call_kernel(a, kernel=g)     =>    launch(x, a, kernel=f)
//   return y                               y = allocate(shape=[n], output=0)
//                                          launch(a, y, kernel=g)
//                                          return y
//
// Library calls, host code and transfers to the device get buffers in the same way. A value that
// ends up in an output, in a row of a loop's stacked result or in an array that a counted loop
// fills is written there directly, where its producer allows it, and is copied otherwise.
// carrying.cc decides how a loop stores its carried values. A value that a later iteration would
// overwrite is copied before an array, a closure or a call keeps it.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/kernel.h"
#include "ir/ops/core.h"
#include "ir/ops/device.h"
#include "ir/ops/library.h"
#include "ir/ops/memory.h"
#include "ir/ops/ordered.h"
#include "ir/rewriter.h"
#include "transforms/memory/carrying.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// Where a value should be written: to the existing buffer `place`, or to the function's `output`.
struct Destination {
  Var place;
  int64_t output = -1;
};

bool is_whole_view(const Binding& binding) {
  return binding.op.is<ops::View>() &&
         binding.results[0].tensor().bytes() == binding.args[0].tensor().bytes();
}

std::optional<ops::RunBuiltin> as_builtin(const Call& call) {
  std::vector<TensorType> types;
  for (const Var& arg : call.args) {
    if (arg.is_tensor()) types.push_back(arg.tensor());
  }
  auto builtin = ops::builtin_call(call.op, types);
  if (!builtin) return std::nullopt;
  return ops::RunBuiltin{static_cast<int64_t>(builtin->builtin), builtin->integers};
}

class DestinationPasser {
 public:
  DestinationPasser(const Block& body, bool has_device) : flow_(body), has_device_(has_device) {
    for (size_t i = body.results.size(); i-- > 0;) {
      direct(body, body.results[i], {.output = static_cast<int64_t>(i)});
    }
  }

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    BlockBuilder& b = rewriter.builder();
    if (const auto* kernel = call.op.as<ops::CallKernel>()) return launch(b, *kernel, call);
    if (auto builtin = as_builtin(call)) return fill(b, *builtin, call.args, memory_for(b, call));
    if (const auto* offloaded = call.op.as<ops::CallLibrary>()) {
      return fill(b, ops::LaunchLibrary{*offloaded}, call.args, memory_for(b, call));
    }
    if (call.op.is<ops::ToDevice>()) {
      Vars memory = memory_for(b, call);
      b.emit_all(ops::Copy{.to_device = true}, {memory[0], call.args[0]});
      return memory;
    }
    if (call.op.is<ops::Lambda>()) return lower_lambda(rewriter, call);
    if (const auto* loop = call.op.as<ops::Loop>()) return lower_loop(rewriter, *loop, call);
    if (auto row = appended_rows_.find(&call.original); row != appended_rows_.end()) {
      put(b, row->second, call.args[1]);
      rewriter.bind(call.original.args[1], row->second);
      return b.emit_all(call.op, {call.args[0], row->second});
    }
    if (call.op.is<ops::Invoke>() || call.op.is<ops::Append>()) {
      Vars args;
      for (const Var& arg : call.args) args.push_back(lasting(b, arg));
      return b.emit_all(call.op, args);
    }

    Vars results = rewriter.copy(call);
    if (is_whole_view(call.original) && places_.contains(call.args[0])) {
      places_[results[0]] = places_.at(call.args[0]);
    }
    if (call.op.is<ops::View>() || call.op.is<ops::If>()) {
      const bool is_part = call.op.is<ops::View>() && !is_whole_view(call.original);
      if ((is_part && depth_ > 0) || uses_fleeting(rewriter, call)) {
        fleeting_.insert(results.begin(), results.end());
      }
    }
    return results;
  }

 private:
  /// Asks the producer of `value`, if that is in `block`, to write it to `destination`.
  void direct(const Block& block, Var value, const Destination& destination) {
    for (const Binding* maker = flow_.producer(value); holds(block, maker);
         maker = flow_.producer(value)) {
      if (is_whole_view(*maker) || (continues_in_place(*maker) && value == maker->results[0])) {
        value = maker->args.back();
        continue;
      }
      destinations_[value] = destination;
      if (!maker->op.is<ops::If>() || destination.place) return;
      const size_t position = std::ranges::find(maker->results, value) - maker->results.begin();
      for (const auto& arm : maker->blocks) direct(*arm, arm->results[position], destination);
      return;
    }
  }

  /// Whether it is a kernel that fills a further part of the previous kernel's output.
  bool continues_in_place(const Binding& binding) const {
    const auto* kernel = binding.op.as<ops::CallKernel>();
    if (kernel == nullptr || !kernel->continues) return false;
    const Var& start = binding.args.back();
    const Binding* before = flow_.producer(start);
    return before != nullptr && before + 1 == &binding && before->op.is<ops::CallKernel>() &&
           flow_.is_used_once(start);
  }

  Var memory_for(BlockBuilder& b, const Var& old, const TensorType& type) {
    const auto [place, output] = destinations_[old];
    if (!place || !b.facts().proves_equal(place.tensor().bytes(), type.bytes())) {
      return b.emit(ops::Allocate{type.dtype, type.shape, output});
    }
    Var memory = place.tensor() == type ? place : b.emit(ops::View{type.dtype, type.shape}, place);
    places_[memory] = place;
    if (fleeting_.contains(place)) fleeting_.insert(memory);
    return memory;
  }

  Vars memory_for(BlockBuilder& b, const Call& call, size_t first = 0) {
    const Definition definition = b.define(call.op, call.args);
    const auto* kernel = call.op.as<ops::CallKernel>();
    const bool on_host = has_device_ && (kernel != nullptr ? !kernel->kernel->is_for_gpu()
                                                           : ops::is_builtin(call.op));
    Vars outputs;
    for (size_t i = first; i < call.original.results.size(); ++i) {
      const auto& type = std::get<TensorType>(definition.result_types()[i]);
      outputs.push_back(
          on_host ? b.emit(ops::Allocate{.dtype = type.dtype, .shape = type.shape, .on_host = true})
                  : memory_for(b, call.original.results[i], type));
    }
    return outputs;
  }

  Vars launch(BlockBuilder& b, ops::CallKernel kernel, const Call& call) {
    if (!std::exchange(kernel.continues, false)) {
      return fill(b, ops::Launch{kernel}, call.args, memory_for(b, call));
    }
    const bool in_place = continues_in_place(call.original);
    Vars outputs = memory_for(b, call, in_place ? 1 : 0);
    if (in_place) {
      outputs.insert(outputs.begin(), call.args.back());
    } else {
      b.emit_all(ops::Copy{}, {outputs[0], call.args.back()});
    }
    return fill(b, ops::Launch{kernel}, {call.args.begin(), call.args.end() - 1}, outputs);
  }

  static Vars fill(BlockBuilder& b, const Op& filling, Vars args, const Vars& outputs) {
    args.insert(args.end(), outputs.begin(), outputs.end());
    b.emit_all(filling, args);
    return outputs;
  }

  /// Copies `value` to `place`, unless it was written there.
  void put(BlockBuilder& b, const Var& place, const Var& value) {
    const auto found = places_.find(value);
    if (value == place || (found != places_.end() && found->second == place)) return;
    b.emit_all(ops::Copy{}, {place, value});
  }

  bool uses_fleeting(const Rewriter& rewriter, const Call& call) const {
    bool uses = false;
    for_each_use(call.original, [&](const Var& v) { uses |= fleeting_.contains(rewriter.map(v)); });
    return uses;
  }

  /// `value`, in memory that an array, a closure or a later iteration may hold on to.
  Var lasting(BlockBuilder& b, const Var& value) {
    if (!value.is_tensor() || !fleeting_.contains(value)) return value;
    const TensorType type = b.type_of(value);
    Var copy = b.emit(ops::Allocate{type.dtype, type.shape});
    b.emit_all(ops::Copy{}, {copy, value});
    return copy;
  }

  Vars lower_lambda(Rewriter& rewriter, const Call& call) {
    const Vars captured = captures_of(call.original).values;
    const Vars outside = rewriter.map(captured);
    for (size_t i = 0; i < captured.size(); ++i) {
      rewriter.bind(captured[i], lasting(rewriter.builder(), outside[i]));
    }
    Vars results = rewriter.copy(call);
    for (size_t i = 0; i < captured.size(); ++i) rewriter.bind(captured[i], outside[i]);
    return results;
  }

  Vars lower_loop(Rewriter& rewriter, const ops::Loop& loop, const Call& call) {
    BlockBuilder& b = rewriter.builder();
    const Block& body = *call.original.blocks[0];
    const LoopStorage storage = plan_storage(call.original, flow_);
    const size_t carried = body.params.size();

    Vars stacks;
    const DimMap renamed = [&](const Dim& size) { return rewriter.map(size); };
    for (size_t i = carried; i < body.results.size(); ++i) {
      const Var& old = call.original.results[i];
      stacks.push_back(
          memory_for(b, old, {old.tensor().dtype, map_dims(old.tensor().shape, renamed)}));
    }
    for (const Binding* append : storage.appends) {
      const TensorType& element = append->args[1].tensor();
      Shape shape = map_dims(element.shape, renamed);
      shape.insert(shape.begin(), loop.trips);
      stacks.push_back(b.emit(ops::Allocate{element.dtype, shape}));
    }
    // The pairs of buffers are carried too, and swap places in each iteration.
    Vars initial = call.args;
    for (size_t i = 0; i < carried; ++i) {
      if (storage.carries[i] != Carry::Alternated) continue;
      const TensorType type = b.type_of(call.args[i]);
      initial.push_back(b.emit(ops::Allocate{type.dtype, type.shape}));
      initial.push_back(b.emit(ops::Allocate{type.dtype, type.shape}));
    }

    const bool passes_fleeting =
        uses_fleeting(rewriter, call) ||
        std::ranges::any_of(stacks, [&](const Var& stack) { return fleeting_.contains(stack); });
    auto iteration = [&](const Dim& index, const Vars& params) {
      rewriter.bind_symbol(loop.index, index);
      for (size_t i = 0; i < params.size(); ++i) {
        if (passes_fleeting || i >= carried || storage.carries[i] == Carry::Alternated) {
          fleeting_.insert(params[i]);
        }
      }
      return lower_body(rewriter, body, storage, params, rows_of(b, stacks, index));
    };
    ++depth_;
    Vars results = rebuild_loop(b, loop, initial, iteration);
    --depth_;
    results.resize(carried);
    if (passes_fleeting) fleeting_.insert(results.begin(), results.end());
    results.insert(results.end(), stacks.begin(), stacks.end() - storage.appends.size());
    return results;
  }

  Vars rows_of(BlockBuilder& b, const Vars& stacks, const Dim& index) {
    Vars rows;
    for (const Var& stack : stacks) {
      TensorType row = b.type_of(stack);
      row.shape.erase(row.shape.begin());
      rows.push_back(b.emit(ops::View{row.dtype, row.shape, index * row.bytes()}, stack));
      if (fleeting_.contains(stack)) fleeting_.insert(rows.back());
    }
    return rows;
  }

  Vars lower_body(Rewriter& rewriter, const Block& body, const LoopStorage& storage,
                  const Vars& params, const Vars& rows) {
    BlockBuilder& b = rewriter.builder();
    const size_t carried = body.params.size();

    // Each value's destination. Its producer writes there if it can; otherwise it is copied.
    std::vector<std::pair<Var, Var>> homes;
    Vars next(carried);
    Vars swapped;
    for (size_t i = 0; i < carried; ++i) {
      if (storage.carries[i] == Carry::InStack) {
        next[i] =
            rows[std::ranges::find(storage.stacked, body.results[i]) - storage.stacked.begin()];
      } else if (storage.carries[i] == Carry::Alternated) {
        const size_t pair = carried + swapped.size();
        next[i] = homes.emplace_back(body.results[i], params[pair]).second;
        swapped.insert(swapped.end(), {params[pair + 1], params[pair]});
      }
    }
    for (size_t i = 0; i < rows.size(); ++i) homes.emplace_back(storage.stacked[i], rows[i]);
    for (size_t i = 0; i < storage.appends.size(); ++i) {
      appended_rows_[storage.appends[i]] = rows[rows.size() - storage.appends.size() + i];
    }
    for (const auto& [value, place] : homes) direct(body, value, {place});

    const Vars results = rewriter.inline_block(body, params);
    for (const auto& [value, place] : homes) put(b, place, rewriter.map(value));
    for (size_t i = 0; i < carried; ++i) {
      if (storage.carries[i] == Carry::AsItIs)
        next[i] = params[i].is_tensor() ? params[i] : results[i];
      if (storage.carries[i] == Carry::OnHeap) next[i] = lasting(b, results[i]);
    }
    next.insert(next.end(), swapped.begin(), swapped.end());
    return next;
  }

  Dataflow flow_;
  bool has_device_;
  /// By old value.
  std::unordered_map<Var, Destination> destinations_;
  /// Where the element of an old Append goes.
  std::unordered_map<const Binding*, Var> appended_rows_;
  /// The destination that each new value fills.
  std::unordered_map<Var, Var> places_;
  /// New values that must be copied to be kept: a later iteration may overwrite them, or they are
  /// views that would keep a larger buffer of each iteration alive.
  std::unordered_set<Var> fleeting_;
  int depth_ = 0;
};

}  // namespace

Function pass_destinations(const Function& function, bool has_device) {
  DestinationPasser passer(*function.body, has_device);
  return rewrite(function, std::ref(passer));
}

}  // namespace supple

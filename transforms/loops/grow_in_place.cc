// Makes a tensor that a loop keeps appending to, such as a KV cache, grow without being copied.
//
//   loop (cache = start):                     loop (cache = start):
//     next = concat(cache, row, axis)    =>     next = extend(cache, row)
//     yield next                                yield next
//
// It applies where only Concats along one axis, and branches, lead from a carried value to its next
// one. The tensor is stored with that axis first, and consumers see a transpose. Its buffer grows
// by doubling, so it costs up to twice the tensor's memory.

#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// The axis along which each growing value grows.
using GrowthAxes = std::unordered_map<Var, int64_t>;

/// Notes all the values from `param` to `next`, if only Concats along one axis and branches lie
/// between them.
void trace_growth(const Dataflow& dataflow, const Var& param, const Var& next, GrowthAxes& axes) {
  std::optional<int64_t> axis;
  std::unordered_set<Var> grown{param};
  for (Vars pending{next}; !pending.empty();) {
    const Var value = pending.back();
    pending.pop_back();
    if (!grown.insert(value).second) continue;
    const Binding* producer = dataflow.producer(value);
    if (producer == nullptr) return;
    if (const auto* concat = producer->op.as<ops::Concat>()) {
      const int64_t along = value.tensor().checked_axis(concat->axis);
      if (axis.value_or(along) != along) return;
      axis = along;
      pending.push_back(producer->args[0]);
    } else if (producer->op.is<ops::If>()) {
      const size_t slot = std::ranges::find(producer->results, value) - producer->results.begin();
      for (const auto& branch : producer->blocks) pending.push_back(branch->results[slot]);
    } else {
      return;
    }
  }
  if (!axis) return;
  for (const Var& value : grown) axes.emplace(value, *axis);
}

/// Stores each growing tensor with its growing axis first. The rest of the graph sees a transpose
/// of that, which fuses into whatever reads it.
class Grower {
 public:
  explicit Grower(GrowthAxes axes) : axes_(std::move(axes)) {}

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    BlockBuilder& b = rewriter.builder();
    const Binding& old = call.original;
    if (const auto* loop = call.op.as<ops::Loop>()) {
      const Block& body = *old.blocks[0];
      auto iteration = [&](const Dim& index, const Vars& carried) {
        rewriter.bind_symbol(loop->index, index);
        return swapped(b, body.params,
                       rewriter.inline_block(body, swapped(b, body.params, carried)));
      };
      const Vars initial = swapped(b, body.params, call.args);
      return swapped(b, body.params, rebuild_loop(b, *loop, initial, iteration));
    }
    if (std::ranges::none_of(old.results, [&](const Var& v) { return axes_.contains(v); })) {
      return unchanged;
    }
    if (const auto* branch = call.op.as<ops::If>()) {
      auto arm = [&](size_t i) {
        return swapped(b, old.results, rewriter.inline_block(*old.blocks[i]));
      };
      const Vars results =
          b.if_else(branch->condition, [&] { return arm(0); }, [&] { return arm(1); });
      return swapped(b, old.results, results);
    }
    Var grown = swapped(b, old.results, {call.args[0]})[0];
    for (size_t i = 1; i < call.args.size(); ++i) {
      grown = b.emit(ops::Extend{}, grown, swapped(b, old.results, {call.args[i]})[0]);
    }
    return swapped(b, old.results, {grown});
  }

 private:
  /// `values`, with the first axis exchanged for the growing one wherever `old` has a growing
  /// value.
  Vars swapped(BlockBuilder& b, const Vars& old, Vars values) const {
    for (size_t i = 0; i < old.size(); ++i) {
      const auto found = axes_.find(old[i]);
      if (found == axes_.end()) continue;
      ops::Transpose swap{std::vector<int64_t>(values[i].tensor().rank())};
      std::iota(swap.order.begin(), swap.order.end(), 0);
      std::swap(swap.order[0], swap.order[found->second]);
      const Binding* earlier = b.producer<ops::Transpose>(values[i]);
      values[i] = earlier != nullptr && earlier->op == Op(swap) ? earlier->args[0]
                                                                : b.emit(swap, values[i]);
    }
    return values;
  }

  GrowthAxes axes_;
};

}  // namespace

Function grow_in_place(const Function& function) {
  const Dataflow dataflow(*function.body);
  GrowthAxes axes;
  for_each_binding(*function.body, [&](const Binding& binding) {
    if (!binding.op.is<ops::Loop>()) return;
    const Block& body = *binding.blocks[0];
    for (size_t slot = 0; slot < body.params.size(); ++slot) {
      trace_growth(dataflow, body.params[slot], body.results[slot], axes);
    }
  });
  if (axes.empty()) return function;
  Grower grower(std::move(axes));
  return rewrite(function, std::ref(grower));
}

}  // namespace supple

#include <map>
#include <numeric>
#include <unordered_map>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// Exchanges an axis with the first, which undoes itself.
Var swap_to_front(BlockBuilder& b, const Var& x, int64_t axis) {
  std::vector<int64_t> order(x.tensor().rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[axis]);
  return b.emit(ops::Transpose{order}, x);
}

/// Carries each growing tensor with its growing axis first. The rest of the graph sees a transpose
/// of that, which fuses into whatever reads it.
class Grower {
 public:
  explicit Grower(const Block& body) : dataflow_(body) {}

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    if (const auto* loop = call.op.as<ops::Loop>()) return rebuild(rewriter, *loop, call);
    const auto found = stored_.find(&call.original);
    if (found == stored_.end()) return unchanged;
    BlockBuilder& b = rewriter.builder();
    const int64_t axis = axis_of(call.original);
    for (size_t i = 1; i < call.args.size(); ++i) {
      found->second = b.emit(ops::Extend{}, found->second, swap_to_front(b, call.args[i], axis));
    }
    return Vars{swap_to_front(b, found->second, axis)};
  }

 private:
  static int64_t axis_of(const Binding& concat) {
    return concat.args[0].tensor().checked_axis(concat.op.as<ops::Concat>()->axis);
  }

  Replacement rebuild(Rewriter& rewriter, const ops::Loop& loop, const Call& call) {
    const Block& body = *call.original.blocks[0];
    std::map<size_t, const Binding*> concats;
    for (size_t slot = 0; slot < body.params.size(); ++slot) {
      const Binding* producer = dataflow_.producer(body.results[slot]);
      if (producer != nullptr && producer->op.is<ops::Concat>() &&
          producer->args[0] == body.params[slot]) {
        concats[slot] = producer;
      }
    }
    if (concats.empty()) return unchanged;

    BlockBuilder& b = rewriter.builder();
    auto swapped = [&](Vars values) {
      for (const auto& [slot, concat] : concats) {
        values[slot] = swap_to_front(b, values[slot], axis_of(*concat));
      }
      return values;
    };
    auto iteration = [&](const Dim& index, const Vars& carried) {
      rewriter.bind_symbol(loop.index, index);
      for (const auto& [slot, concat] : concats) stored_[concat] = carried[slot];
      Vars next = rewriter.inline_block(body, swapped(carried));
      for (const auto& [slot, concat] : concats) next[slot] = stored_.at(concat);
      return next;
    };
    return swapped(rebuild_loop(b, loop, swapped(call.args), iteration));
  }

  Dataflow dataflow_;
  /// For a Concat that extends a carried tensor, that tensor as it is carried.
  std::unordered_map<const Binding*, Var> stored_;
};

}  // namespace

Function grow_in_place(const Function& function) {
  if (loop_depth(*function.body) == 0) return function;
  Grower grower(*function.body);
  return rewrite(function, std::ref(grower));
}

}  // namespace supple

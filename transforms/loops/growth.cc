// Proves that one tensor is another with more appended, and turns those Concats into Extends.

#include "transforms/loops/growth.h"

#include <numeric>
#include <unordered_set>

#include "ir/ops.h"

namespace supple {
namespace {

bool joins_along(const Binding& binding, int64_t axis) {
  const auto* concat = binding.op.as<ops::Concat>();
  return concat != nullptr && binding.args[0].tensor().checked_axis(concat->axis) == axis;
}

bool takes_prefix_along(const Binding& binding, int64_t axis) {
  const auto* slice = binding.op.as<ops::Slice>();
  return slice != nullptr && slice->start == 0 && slice->step == 1 &&
         binding.args[0].tensor().checked_axis(slice->axis) == axis;
}

/// The values that `value` may begin with.
Vars beginnings_of(const Var& value, const Binding& maker, int64_t axis) {
  if (joins_along(maker, axis) || takes_prefix_along(maker, axis)) return {maker.args[0]};
  const size_t slot = std::ranges::find(maker.results, value) - maker.results.begin();
  if (maker.op.is<ops::If>())
    return {maker.blocks[0]->results[slot], maker.blocks[1]->results[slot]};
  if (maker.op.is<ops::Loop>() && slot < maker.args.size())
    return {maker.blocks[0]->params[slot], maker.blocks[0]->results[slot], maker.args[slot]};
  return {};
}

Var transposed_once(BlockBuilder& b, const Var& value, const std::vector<int64_t>& order) {
  const Binding* earlier = b.producer<ops::Transpose>(value);
  if (earlier == nullptr) return b.emit(ops::Transpose{order}, value);
  std::vector<int64_t> both;
  for (const int64_t axis : order) both.push_back(earlier->op.as<ops::Transpose>()->order[axis]);
  return b.emit(ops::Transpose{both}, earlier->args);
}

std::vector<int64_t> axes_in_order(const Var& value) {
  std::vector<int64_t> order(value.tensor().rank());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

class Grower {
 public:
  explicit Grower(const GrowthAxes& axes) : axes_(axes) {}

  Replacement operator()(Rewriter& rewriter, const Call& call) const {
    BlockBuilder& b = rewriter.builder();
    const Binding& old = call.original;
    if (const auto* loop = call.op.as<ops::Loop>()) {
      const Block& body = *old.blocks[0];
      if (!any_grows(body.params)) return unchanged;
      auto iteration = [&](const Dim& index, const Vars& carried) {
        rewriter.bind_symbol(loop->index, index);
        return stored(b, body.params, rewriter.inline_block(body, seen(b, body.params, carried)));
      };
      const Vars initial = stored(b, body.params, call.args);
      return seen(b, body.params, rebuild_loop(b, *loop, initial, iteration));
    }
    if (!any_grows(old.results)) return unchanged;
    if (const auto* branch = call.op.as<ops::If>()) {
      auto arm = [&](size_t i) {
        return stored(b, old.results, rewriter.inline_block(*old.blocks[i]));
      };
      return seen(b, old.results,
                  b.if_else(branch->condition, [&] { return arm(0); }, [&] { return arm(1); }));
    }
    const int64_t axis = axes_.at(old.results[0]);
    if (!joins_along(old, axis) && !takes_prefix_along(old, axis)) return unchanged;
    Var grown = to_stored_order(b, call.args[0], axis);
    if (const auto* prefix = call.op.as<ops::Slice>())
      grown = b.emit(ops::Slice{0, 0, prefix->count}, grown);
    for (size_t i = 1; i < call.args.size(); ++i)
      grown = b.emit(ops::Extend{}, grown, to_stored_order(b, call.args[i], axis));
    return seen(b, old.results, {grown});
  }

 private:
  bool any_grows(const Vars& old) const {
    return std::ranges::any_of(old, [&](const Var& value) { return axes_.contains(value); });
  }

  /// These reorder each of `values` for which `old` has a growing value.
  Vars stored(BlockBuilder& b, const Vars& old, Vars values) const {
    return reordered(b, old, std::move(values), to_stored_order);
  }
  Vars seen(BlockBuilder& b, const Vars& old, Vars values) const {
    return reordered(b, old, std::move(values), from_stored_order);
  }

  Vars reordered(BlockBuilder& b, const Vars& old, Vars values,
                 Var (*reorder)(BlockBuilder&, const Var&, int64_t)) const {
    for (size_t i = 0; i < old.size(); ++i) {
      if (const auto found = axes_.find(old[i]); found != axes_.end())
        values[i] = reorder(b, values[i], found->second);
    }
    return values;
  }

  const GrowthAxes& axes_;
};

}  // namespace

bool trace_growth(const Dataflow& flow, const Var& start, const Var& next, int64_t axis,
                  GrowthAxes& axes) {
  // Backwards from `next`, it notes what each value may become.
  std::unordered_map<Var, Vars> successors{{next, {}}};
  for (Vars pending{next}; !pending.empty();) {
    const Var value = pending.back();
    pending.pop_back();
    const Binding* maker = flow.producer(value);
    if (value == start || maker == nullptr) continue;
    const Vars beginnings = beginnings_of(value, *maker, axis);
    for (const Var& earlier : beginnings) {
      if (!successors.contains(earlier)) pending.push_back(earlier);
      successors[earlier].push_back(value);
    }
    if (maker->op.is<ops::Loop>() && !beginnings.empty())
      successors[beginnings.back()].push_back(beginnings.front());
  }
  if (!successors.contains(start)) return false;

  std::unordered_set<Var> grown;
  bool is_appended_to = false;
  for (Vars pending{start}; !pending.empty();) {
    const Var value = pending.back();
    pending.pop_back();
    if (!grown.insert(value).second) continue;
    const Binding* maker = flow.producer(value);
    is_appended_to = is_appended_to || (maker != nullptr && joins_along(*maker, axis));
    pending.insert(pending.end(), successors[value].begin(), successors[value].end());
  }
  if (!is_appended_to) return false;
  for (const Var& value : grown) axes.emplace(value, axis);
  return true;
}

std::optional<int64_t> trace_growth(const Dataflow& flow, const Var& start, const Var& next,
                                    GrowthAxes& axes) {
  for (int64_t axis = 0; start.is_tensor() && axis < start.tensor().rank(); ++axis) {
    // A window that keeps its size gains nothing from room to grow.
    if (next.tensor().shape[axis] == start.tensor().shape[axis]) continue;
    if (trace_growth(flow, start, next, axis, axes)) return axis;
  }
  return std::nullopt;
}

Var to_stored_order(BlockBuilder& b, const Var& value, int64_t axis) {
  std::vector<int64_t> order = axes_in_order(value);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return transposed_once(b, value, order);
}

Var from_stored_order(BlockBuilder& b, const Var& stored, int64_t axis) {
  std::vector<int64_t> order = axes_in_order(stored);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  return transposed_once(b, stored, order);
}

Rewriter::Rule growing_in_place(const GrowthAxes& axes) { return Grower(axes); }

}  // namespace supple

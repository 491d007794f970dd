// Decides how a loop stores each carried value, for `pass-destinations`. A tensor that is also
// stacked stays in its row, one whose shape changes goes to the heap, and any other that changes is
// double-buffered. It also finds the appends of a counted loop whose elements can share one buffer.

#include "transforms/memory/carrying.h"

#include <algorithm>

#include "ir/ops/core.h"

namespace supple {
namespace {

/// The Appends that turn `param` into `result`, if they alone do.
std::vector<const Binding*> appends_between(const Var& param, Var result, const Dataflow& flow) {
  std::vector<const Binding*> appends;
  for (; result != param; result = appends.back()->args[0]) {
    appends.push_back(flow.producer(result));
    if (appends.back() == nullptr || !appends.back()->op.is<ops::Append>()) return {};
  }
  return appends;
}

Carry carry_of(const Block& body, size_t i, const Vars& stacked) {
  const Var& param = body.params[i];
  if (!param.is_tensor() || body.results[i] == param) return Carry::AsItIs;
  if (std::ranges::count(stacked, body.results[i]) > 0) return Carry::InStack;
  const bool changes = std::ranges::any_of(
      param.tensor().shape, [&](const Dim& size) { return std::ranges::count(body.binds, size); });
  return changes ? Carry::OnHeap : Carry::Alternated;
}

}  // namespace

LoopStorage plan_storage(const Binding& loop, const Dataflow& flow) {
  const Block& body = *loop.blocks[0];
  const size_t carried = body.params.size();
  LoopStorage storage{{body.results.begin() + carried, body.results.end()}};
  const LoopLocals locals(loop);
  for (size_t i = 0; i < carried && !loop.op.as<ops::Loop>()->conditional; ++i) {
    for (const Binding* append : appends_between(body.params[i], body.results[i], flow)) {
      const Var& element = append->args[1];
      if (!element.is_tensor() || !locals.has(element) || locals.has_any(element.tensor().shape) ||
          std::ranges::count(storage.stacked, element) > 0) {
        continue;
      }
      storage.stacked.push_back(element);
      storage.appends.push_back(append);
    }
  }
  for (size_t i = 0; i < carried; ++i)
    storage.carries.push_back(carry_of(body, i, storage.stacked));
  return storage;
}

}  // namespace supple

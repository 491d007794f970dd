// Turns an array that a loop fills and that is then stacked into a stacked result of that loop.
//
//   a = loop t < T (b = []):            y = loop t < T:
//     yield append(b, row)        =>      yield row
//   y = stack(a)
//
// Each row can then be written straight into y. It applies where every iteration appends one
// element. Any other Stack becomes a loop of its own, which costs a copy, so that none is left.

#include <algorithm>
#include <unordered_set>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

bool varies(const Dim& size) { return size == varying_size(); }

/// Zeros of a type, with 0 for each size that varies.
Var zeros(BlockBuilder& b, const TensorType& type) {
  const Shape shape = map_dims(type.shape, [](const Dim& size) { return varies(size) ? 0 : size; });
  return b.emit(ops::Expand{shape}, b.constant(Tensor::zeros(type.dtype, {})));
}

/// What Stack means, as a loop.
Var stack_by_loop(BlockBuilder& b, const Var& array) {
  const auto& element = std::get<ArrayType>(array.type()).element;
  if (!element) internal_error("a stack of {}", to_string(array.type()));
  const TensorType& type = *element;
  const Dim& count = std::get<ArrayType>(array.type()).length;
  if (b.facts().proves(eq(count, 0))) {
    TensorType empty = type;
    empty.shape.insert(empty.shape.begin(), 0);
    return zeros(b, empty);
  }
  Shape sizes = type.shape;
  if (std::ranges::any_of(sizes, varies)) {
    const Vars first = b.if_else(
        gt(count, 0), [&] { return Vars{b.emit(ops::ReadArray{0}, array)}; },
        [&] { return Vars{zeros(b, type)}; });
    sizes = b.shape_of(first[0]);
  }
  return b.loop(count, {}, [&](const Dim& index, const Vars&) {
    const Var next = b.emit(ops::ReadArray{index}, array);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const Dim& size = next.tensor().dim(axis);
      b.check(eq(size, sizes[axis]), "the elements of a stacked array differ in size ({} and {})",
              {sizes[axis], size});
    }
    return Vars{next};
  })[0];
}

class ArrayStacker {
 public:
  explicit ArrayStacker(const Block& body) : dataflow_(body) {
    for_each_binding(body, [&](const Binding& binding) {
      if (binding.op.is<ops::Stack>()) has_work_ = true;
      const auto* loop = binding.op.as<ops::Loop>();
      if (loop == nullptr || loop->conditional) return;
      const LoopLocals locals(binding);
      for (size_t slot = 0; slot < binding.args.size(); ++slot) {
        if (const Binding* append = sole_append(binding, slot, locals)) {
          elements_[binding.results[slot]] = append->args[1];
          appends_.insert(append);
          has_work_ = true;
        }
      }
    });
  }

  bool has_work() const { return has_work_; }

  Replacement replace(Rewriter& rewriter, const Call& call) {
    const Binding& binding = call.original;
    if (appends_.contains(&binding)) return Vars{Var()};
    if (std::ranges::any_of(binding.results, [&](const Var& v) { return is_stacked(v); })) {
      return rebuild_loop(rewriter, call);
    }
    if (!reads_array(&binding)) return unchanged;
    const auto* read = call.op.as<ops::ReadArray>();
    BlockBuilder& b = rewriter.builder();
    if (!is_stacked(binding.args[0])) {
      return read != nullptr ? unchanged : Replacement(Vars{stack_by_loop(b, call.args[0])});
    }
    const Var& stacked = stacked_.at(binding.args[0]);
    return Vars{read != nullptr ? b.emit(ops::Take{0, read->index}, stacked) : stacked};
  }

 private:
  static bool reads_array(const Binding* user) {
    return user != nullptr && (user->op.is<ops::Stack>() || user->op.is<ops::ReadArray>());
  }

  bool is_stacked(const Var& array) const { return elements_.contains(array); }

  /// The Append that fills the carried array in `slot`, if a stacked result can take its place.
  const Binding* sole_append(const Binding& loop, size_t slot, const LoopLocals& locals) const {
    const Block& body = *loop.blocks[0];
    const auto* initial = std::get_if<ArrayType>(&loop.args[slot].type());
    if (initial == nullptr || initial->length != 0 || initial->form != ArrayForm::List)
      return nullptr;
    if (std::get<ArrayType>(loop.results[slot].type()).any_rank) return nullptr;
    if (!std::get<ArrayType>(body.params[slot].type()).length.is_symbol()) return nullptr;
    const auto& element = std::get<ArrayType>(loop.results[slot].type()).element;
    if (!element || std::ranges::any_of(element->shape, varies)) return nullptr;
    if (!std::ranges::all_of(dataflow_.users(loop.results[slot]), reads_array)) return nullptr;

    const Binding* append = dataflow_.producer(body.results[slot]);
    if (append == nullptr || !append->op.is<ops::Append>()) return nullptr;
    const bool only_appended = append->args[0] == body.params[slot] &&
                               dataflow_.is_used_once(body.params[slot]) &&
                               dataflow_.is_used_once(body.results[slot]);
    return only_appended && !locals.has_any(append->args[1].tensor().shape) ? append : nullptr;
  }

  Vars rebuild_loop(Rewriter& rewriter, const Call& call) {
    const Binding& loop = call.original;
    const Block& body = *loop.blocks[0];
    // The old position of each new result: carried values, old stacked ones, then the arrays.
    std::vector<size_t> kept;
    std::vector<size_t> arrays;
    Vars initial;
    for (size_t slot = 0; slot < loop.results.size(); ++slot) {
      const bool stacks = is_stacked(loop.results[slot]);
      (stacks ? arrays : kept).push_back(slot);
      if (!stacks && slot < call.args.size()) initial.push_back(call.args[slot]);
    }

    BlockBuilder& b = rewriter.builder();
    const Dim& trips = call.op.as<ops::Loop>()->trips;
    const Vars values = b.loop(trips, initial, [&](const Dim& index, const Vars& carried) {
      rewriter.bind_symbol(loop.op.as<ops::Loop>()->index, index);
      Vars args(body.params.size());
      for (size_t i = 0; i < carried.size(); ++i) args[kept[i]] = carried[i];
      for (const size_t slot : arrays) {
        rewriter.bind_symbol(std::get<ArrayType>(body.params[slot].type()).length, index);
      }
      const Vars old_order = rewriter.inline_block(body, args);
      Vars next;
      for (const size_t slot : kept) next.push_back(old_order[slot]);
      for (const size_t slot : arrays)
        next.push_back(rewriter.map(elements_.at(loop.results[slot])));
      return next;
    });

    Vars results(loop.results.size());
    for (size_t i = 0; i < kept.size(); ++i) results[kept[i]] = values[i];
    for (size_t i = 0; i < arrays.size(); ++i) {
      const Var& array = loop.results[arrays[i]];
      // Sizes that a check in the body makes equal may differ where there are no iterations.
      const auto& type = std::get<ArrayType>(array.type());
      Shape shape = type.element.value_or(TensorType{}).shape;
      shape.insert(shape.begin(), type.length);
      stacked_[array] = b.emit(rewriter.map(ops::Reshape{shape}), values[kept.size() + i]);
    }
    return results;
  }

  Dataflow dataflow_;
  bool has_work_ = false;
  /// For each array that becomes a stacked result, what an iteration adds to it.
  std::unordered_map<Var, Var> elements_;
  std::unordered_set<const Binding*> appends_;
  /// The tensor that each of those arrays is in the new function.
  std::unordered_map<Var, Var> stacked_;
};

}  // namespace

Function stack_arrays(const Function& function) {
  ArrayStacker stacker(*function.body);
  if (!stacker.has_work()) return function;
  return rewrite(function, [&](Rewriter& r, const Call& call) { return stacker.replace(r, call); });
}

}  // namespace supple

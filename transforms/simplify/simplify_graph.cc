// Peephole rewrites on the graph, which remove the data movement that exporters leave behind.
//
//   transpose(transpose(x))       =>  transpose(x)
//   reshape(reshape(x))           =>  reshape(x)
//   slice(slice(x))               =>  slice(x)            on the same axis
//   slice(concat(a, b))           =>  slice(b)            if it lies within one part
//   slice(expand(x))              =>  expand(slice(x))
//   gather(x, i)                  =>  take(x, index=i)    if i is a known scalar
//   cast(cast(x))                 =>  cast(x), or x       if the inner cast loses nothing
//   x * 1, x / 1, x - 0, x + -0   =>  x                   if nothing is broadcast
//   transpose(matmul(x, w)) * c   =>  transpose(matmul(x, w) * c)
//   matmul(q, k * c)              =>  matmul(q * c, k)
//
// The rules for `slice` also hold for `take`. The last two rules move attention's constant scale c
// towards the weights and away from the KV cache, which changes rounding. No rule applies where it
// would add a run-time check. Producers that lose their last use are left to dead code elimination.

#include <algorithm>
#include <cmath>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

// Each rule gives the value that replaces the call, or null if it does not apply.

Var merge_transposes(BlockBuilder& b, const Call& call) {
  const auto* outer = call.op.as<ops::Transpose>();
  const Binding* inner = outer != nullptr ? b.producer<ops::Transpose>(call.args[0]) : nullptr;
  if (inner == nullptr) return {};
  std::vector<int64_t> order;
  for (const int64_t axis : outer->order) {
    order.push_back(inner->op.as<ops::Transpose>()->order[axis]);
  }
  return b.emit(ops::Transpose{order}, inner->args);
}

Var merge_reshapes(BlockBuilder& b, const Call& call) {
  if (!call.op.is<ops::Reshape>()) return {};
  const Binding* inner = b.producer<ops::Reshape>(call.args[0]);
  return inner != nullptr ? emit_if_proved(b, call.op, inner->args) : Var();
}

/// A Slice, or a Take, which is a slice of one position that drops its axis.
struct Selection : ops::Slice {
  bool drops_axis = false;

  Var from(BlockBuilder& b, const Var& x) const {
    const Op op = drops_axis ? Op(ops::Take{axis, start}) : Op(ops::Slice(*this));
    return emit_if_proved(b, op, {x});
  }
};

std::optional<Selection> as_selection(const Op& op, const Vars& args) {
  std::optional<Selection> selection;
  if (const auto* slice = op.as<ops::Slice>()) selection = Selection{*slice};
  if (const auto* take = op.as<ops::Take>()) {
    selection = Selection{{take->axis, take->index, 1}, true};
  }
  if (selection) selection->axis = args[0].tensor().checked_axis(selection->axis);
  return selection;
}

Var select_from_slice(BlockBuilder& b, Selection outer, const Binding& slice) {
  const auto inner = as_selection(slice.op, slice.args);
  if (!inner || inner->axis != outer.axis) return {};
  outer.start = inner->start + outer.start * inner->step;
  if (__builtin_mul_overflow(outer.step, inner->step, &outer.step)) return {};
  return outer.from(b, slice.args[0]);
}

Var select_from_concat(BlockBuilder& b, Selection selection, const Binding& concat) {
  const int64_t axis = concat.results[0].tensor().checked_axis(concat.op.as<ops::Concat>()->axis);
  if (axis != selection.axis) return {};
  for (const Var& part : concat.args) {
    const Dim beyond = selection.start - part.tensor().dim(axis);
    if (!b.facts().proves(ge(beyond, 0))) return selection.from(b, part);
    selection.start = beyond;
  }
  return {};
}

Var select_from_expand(BlockBuilder& b, Selection selection, const Binding& expand) {
  Shape shape = b.shape_of(expand.results[0]);
  Var x = expand.args[0];
  const int64_t own_axis = selection.axis - std::ssize(shape) + x.tensor().rank();
  shape[selection.axis] = selection.count;
  if (selection.drops_axis) shape.erase(shape.begin() + selection.axis);
  if (own_axis >= 0) {
    const Dim size = b.shape_of(x)[own_axis];
    if (size != 1 && size != b.shape_of(expand.results[0])[selection.axis]) return {};
    if (size == 1) selection = {{0, 0, 1}, selection.drops_axis};
    selection.axis = own_axis;
    x = selection.from(b, x);
  }
  return emit_if_proved(b, ops::Expand{shape}, {x});
}

Var select_from_source(BlockBuilder& b, const Call& call) {
  const auto selection = as_selection(call.op, call.args);
  const Binding* source = selection ? b.producer(call.args[0]) : nullptr;
  if (source == nullptr) return {};
  if (source->op.is<ops::Slice>()) return select_from_slice(b, *selection, *source);
  if (source->op.is<ops::Concat>()) return select_from_concat(b, *selection, *source);
  if (source->op.is<ops::Expand>()) return select_from_expand(b, *selection, *source);
  return {};
}

/// Loop passes look for `x[t]` as a Take.
Var gather_known_position(BlockBuilder& b, const Call& call) {
  const auto* gather = call.op.as<ops::Gather>();
  if (gather == nullptr || call.args[1].tensor().rank() != 0) return {};
  const auto index = b.contents(call.args[1]);
  return index ? emit_if_proved(b, ops::Take{gather->axis, index->at(0)}, {call.args[0]}) : Var();
}

/// Whether `to` represents every value of `from` exactly.
bool holds_all(DType to, DType from) {
  if (from == DType::Bool) return true;
  if (size_of(to) <= size_of(from)) return false;
  // Each float's significand spans the integers of half its width.
  if (is_float(to)) return true;
  return is_integer(from) && (is_signed_integer(to) || !is_signed_integer(from));
}

Var merge_casts(BlockBuilder& b, const Call& call) {
  const auto* outer = call.op.as<ops::Cast>();
  const Binding* inner = outer != nullptr ? b.producer<ops::Cast>(call.args[0]) : nullptr;
  if (inner == nullptr) return {};
  const DType from = inner->args[0].tensor().dtype;
  const DType between = call.args[0].tensor().dtype;
  if (!holds_all(between, from)) return {};
  if (outer->to == from) return inner->args[0];
  // Floats saturate where integers wrap.
  return is_float(from) == is_float(between) ? b.emit(call.op, inner->args) : Var();
}

/// Whether every element is `number`, with the same sign for a float's zero.
bool is_filled_with(const Tensor& tensor, double number) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double element = tensor.float_at(i);
    if (element != number) return false;
    if (is_float(tensor.dtype()) && std::signbit(element) != std::signbit(number)) return false;
  }
  return true;
}

Var drop_neutral_operand(BlockBuilder& b, const Call& call) {
  const Op& op = call.op;
  const bool commutes = op.is<ops::Add>() || op.is<ops::Multiply>();
  if (!commutes && !op.is<ops::Subtract>() && !op.is<ops::Divide>()) return {};
  // Adding +0.0 would change -0.0.
  const double zero = op.is<ops::Add>() ? -0.0 : 0.0;
  const double neutral = op.is<ops::Multiply>() || op.is<ops::Divide>() ? 1 : zero;
  for (int side = commutes ? 0 : 1; side < 2; ++side) {
    const auto operand = b.constant_value(call.args[side]);
    if (!operand || !is_filled_with(*operand, neutral)) continue;
    const Var& other = call.args[1 - side];
    const auto definition = define_if_proved(b, op, call.args);
    if (definition && definition->result_types()[0] == Type(b.type_of(other))) return other;
  }
  return {};
}

/// `x * scale`, where `x` is a linear layer's result after transposes and reshapes. The scale goes
/// before those. Null for any other `x`.
Var scale_product(BlockBuilder& b, const Var& x, const Tensor& scale, int64_t moves) {
  constexpr int64_t most_moves = 8;
  const Binding* made = b.producer(x);
  if (made == nullptr || moves > most_moves) return {};
  const Binding maker = *made;
  if (maker.op.is<ops::Transpose>() || maker.op.is<ops::Reshape>()) {
    const Var scaled = scale_product(b, maker.args[0], scale, moves + 1);
    return scaled ? b.emit(maker.op, scaled) : scaled;
  }
  auto has_weights = [&](const Var& value) {
    const Binding* product = b.producer<ops::MatMul>(value);
    return product != nullptr && b.constant_value(product->args[1]);
  };
  const bool is_layer =
      has_weights(x) || (maker.op.is<ops::Add>() && std::ranges::any_of(maker.args, has_weights));
  return is_layer && moves > 0 ? b.emit(ops::Multiply{}, x, b.constant(scale.reshaped({}))) : Var();
}

/// Attention scales its queries after splitting them into heads. Before that, the scale can go into
/// the weights.
Var scale_before_rearranging(BlockBuilder& b, const Call& call) {
  if (!call.op.is<ops::Multiply>()) return {};
  for (const int side : {0, 1}) {
    const auto scale = b.constant_value(call.args[side]);
    const Var& x = call.args[1 - side];
    if (scale && scale->size() == 1 && scale->rank() <= x.tensor().rank())
      return scale_product(b, x, *scale, 0);
  }
  return {};
}

/// Attention scales its keys, which may be a long cache. Scaling the queries instead spares a copy.
Var scale_first_factor(BlockBuilder& b, const Call& call) {
  const Binding* scaling =
      call.op.is<ops::MatMul>() ? b.producer<ops::Multiply>(call.args[1]) : nullptr;
  if (scaling == nullptr || call.args[0].tensor().dtype < DType::F32 ||
      b.constant_value(call.args[0]))
    return {};
  for (const int side : {0, 1}) {
    const Var& scale = scaling->args[side];
    const Var& other = scaling->args[1 - side];
    const auto value = b.constant_value(scale);
    if (!value || value->size() != 1 || b.constant_value(other) ||
        value->rank() > std::min(other.tensor().rank(), call.args[0].tensor().rank())) {
      continue;
    }
    // Such a scale makes neither factor overflow, nor lose digits that matter.
    const double size = std::abs(value->float_at(0));
    if (size <= 1 && size >= 0x1p-10)
      return b.emit(call.op, b.emit(ops::Multiply{}, call.args[0], scale), other);
  }
  return {};
}

}  // namespace

Function simplify_graph(const Function& function) {
  return rewrite(function, [](Rewriter& rewriter, const Call& call) -> Replacement {
    for (const auto rule :
         {merge_transposes, merge_reshapes, select_from_source, gather_known_position, merge_casts,
          drop_neutral_operand, scale_before_rearranging, scale_first_factor}) {
      if (const Var value = rule(rewriter.builder(), call)) return Vars{value};
    }
    return unchanged;
  });
}

}  // namespace supple

// Turns a fused concatenation of reductions back into a Concat, whose parts can be written in
// place.
//
//   a = conv(x, v)                                      a = relu(conv(x, v))
//   b = conv(x, w)                                 =>   b = relu(conv(x, w))
//   y = compute: relu(i < c ? a[i] : b[i - c])          y = concat(a, b)
//
// It applies where some part is a reduction that nothing else reads, or where there are more parts
// than a kernel should take as arguments. It saves a copy, and costs a kernel for each part.
//
// Concat is the one operator of a model that is known by name after expansion. This pass emits it,
// and lowering/schedule_kernels.cc and lowering/cpu/winograd/plan.cc match it.

#include <algorithm>

#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"
#include "ir/ops/indexing.h"
#include "ir/rewriter.h"
#include "transforms/analysis/access.h"
#include "transforms/dataflow.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// Well below what a kernel on a GPU can be passed.
constexpr size_t most_inputs = 200;

/// The position along `axis` at which `condition` changes, if that is all there is to it.
std::optional<Dim> cut_of(const Cond& condition, const Dim& axis) {
  if (condition == eq(axis, 0) || condition == ne(axis, 0)) return 1;
  if (condition.kind() != Cond::Kind::NonNegative) return std::nullopt;
  const Dim& operand = condition.operand();
  const auto slope = operand.coefficient_of(axis.name());
  if (slope != Dim(1) && slope != Dim(-1)) return std::nullopt;
  const Dim cut = slope == Dim(1) ? axis - operand : operand + axis + 1;
  return std::ranges::none_of(cut.symbols(), is_index_symbol) ? std::optional(cut) : std::nullopt;
}

/// Adds the pieces of `whole` that have at most `most_loads`, or in which no guard changes along
/// the axis.
void cut_along(const ops::Compute& whole, int64_t axis, size_t most_loads, const Analyzer& facts,
               std::vector<ops::Compute>& pieces) {
  if (nodes_of_kind(whole.values, Expr::Kind::Load).size() <= most_loads)
    return pieces.push_back(whole);
  const Dim index = axis_symbol(axis);
  const Dim& extent = whole.shape[axis];
  const Exprs guards = nodes_of_kind(whole.values, Expr::Kind::Guard);
  for (auto each = guards.rbegin(); each != guards.rend(); ++each) {
    const auto cut = cut_of(each->condition(), index);
    if (!cut || !facts.proves(ge(*cut, 0) && le(*cut, extent))) continue;
    for (const bool is_front : {true, false}) {
      const bool holds =
          each->condition().substitute({{index.name(), is_front ? *cut - 1 : *cut}}) == Cond(true);
      const Exprs decided = transform(whole.values, [&](const Expr& node) {
        const bool is_cut =
            node.kind() == Expr::Kind::Guard && node.condition() == each->condition();
        return is_cut ? node.operands()[holds ? 0 : 1] : node;
      });
      Shape shape = whole.shape;
      shape[axis] = is_front ? *cut : extent - *cut;
      const Exprs moved = substitute(decided, {{index.name(), is_front ? index : index + *cut}});
      cut_along({shape, simplify(moved, within(shape, {}))}, axis, most_loads, facts, pieces);
    }
    return;
  }
  pieces.push_back(whole);
}

class Splitter {
 public:
  explicit Splitter(const Block& body) : flow_(body) {}

  bool changed() const { return changed_; }

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    const auto* compute = call.op.as<ops::Compute>();
    const bool is_crowded = call.args.size() > most_inputs;
    if (compute == nullptr || compute->values.size() != 1 ||
        nodes_of_kind(compute->values, Expr::Kind::Guard).empty() ||
        !nodes_of_kind(compute->values, Expr::Kind::Reduce).empty() ||
        (!is_crowded &&
         std::ranges::none_of(call.original.args, [&](const Var& v) { return could_join(v); }))) {
      return unchanged;
    }
    BlockBuilder& b = rewriter.builder();
    for (int64_t axis = 0; axis < compute->shape.size(); ++axis) {
      std::vector<ops::Compute> pieces;
      cut_along(*compute, axis, is_crowded ? most_inputs : 0, b.facts(), pieces);
      if (pieces.size() < 2 || (!is_crowded && !has_gain(pieces, call.original.args))) continue;
      Vars parts;
      for (const ops::Compute& piece : pieces) {
        parts.push_back(emit_compute(b, piece.shape, piece.values, call.args)[0]);
      }
      changed_ = true;
      return b.emit_all(ops::Concat{axis}, parts);
    }
    return unchanged;
  }

 private:
  /// Fusion has left it apart, since it won't put a reduction under a guard.
  bool could_join(const Var& value) const {
    const Binding* maker = flow_.producer(value);
    const auto* compute = maker != nullptr ? maker->op.as<ops::Compute>() : nullptr;
    return compute != nullptr && compute->values.size() == 1 && flow_.is_used_once(value) &&
           !nodes_of_kind(compute->values, Expr::Kind::Reduce).empty();
  }

  bool has_gain(const std::vector<ops::Compute>& pieces, const Vars& args) const {
    return std::ranges::any_of(pieces, [&](const ops::Compute& piece) {
      return std::ranges::any_of(nodes_of_kind(piece.values, Expr::Kind::Load), [&](const Expr& x) {
        const Var& source = args[x.source()];
        return could_join(source) &&
               element_count(source.tensor().shape) == element_count(piece.shape);
      });
    });
  }

  Dataflow flow_;
  bool changed_ = false;
};

}  // namespace

Function split_concatenations(const Function& function, const SizeHints& hints) {
  Splitter splitter(*function.body);
  const Function split = rewrite(function, std::ref(splitter));
  return splitter.changed() ? fuse(split, hints) : function;
}

}  // namespace supple

#include "ir/builder/checked_reads.h"

#include <algorithm>
#include <unordered_map>

#include "ir/expr_rewrite.h"

namespace supple {
namespace {

bool uses_an_index(const Dim& size) { return std::ranges::any_of(size.symbols(), is_index_symbol); }

/// A select evaluates both sides, so the one that is not chosen looks up position 0.
Expr failing_only_if(const Expr& is_chosen, const Expr& side) {
  return transform({side}, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Lookup) return node;
    const Expr position = where(is_chosen, node.operands()[0], integer_literal(DType::I64, 0));
    return lookup(node.bound()[0], position, node.extents()[0], node.operands()[1]);
  })[0];
}

/// Rewrites the parts of an expression that lie under the same indices and guards.
class ReadChecker {
 public:
  ReadChecker(const std::vector<TensorType>& arguments, Analyzer facts, int64_t& bound_symbols,
              bool reaches_corners)
      : arguments_(arguments),
        facts_(std::move(facts)),
        bound_symbols_(bound_symbols),
        reaches_corners_(reaches_corners) {}

  void declare(const Dim& index, const Dim& extent) {
    facts_.declare_index(index, extent);
    last_[index.name()] = extent - 1;
  }

  Expr checked(const Expr& expr) {
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    Expr result = rewritten(expr);
    return done_[expr] = result;
  }

 private:
  ReadChecker inner(const Cond& fact = {}) const {
    ReadChecker copy(arguments_, facts_, bound_symbols_, reaches_corners_ && fact == Cond());
    copy.facts_.assume(fact);
    copy.last_ = last_;
    return copy;
  }

  Expr rewritten(const Expr& expr) {
    Expr::Node node = expr.node();
    switch (expr.kind()) {
      case Expr::Kind::Load: return checked_load(expr);
      case Expr::Kind::Reduce: return checked_reduction(expr);
      case Expr::Kind::Guard:
        if (const Answer answer = facts_.decide(node.condition); answer != Answer::Unknown)
          return checked(node.operands[answer == Answer::Yes ? 0 : 1]);
        return guard(node.condition, inner(node.condition).checked(node.operands[0]),
                     inner(!node.condition).checked(node.operands[1]));
      case Expr::Kind::Lookup: {
        ReadChecker body = inner();
        if (node.dims[0] != 0) body.facts_.declare_index(node.bound[0], node.dims[0]);
        return lookup(node.bound[0], checked(node.operands[0]), node.dims[0],
                      body.checked(node.operands[1]));
      }
      default:
        for (Expr& operand : node.operands) operand = checked(operand);
        if (expr.is(Fn::Select)) {
          node.operands[1] = failing_only_if(node.operands[0], node.operands[1]);
          node.operands[2] = failing_only_if(call(Fn::Not, {node.operands[0]}), node.operands[2]);
        }
        return Expr(std::move(node));
    }
  }

  Expr checked_load(const Expr& read) {
    const TensorType& type = arguments_.at(read.source());
    Index index = read.index();
    std::vector<size_t> unproved;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const Dim& size = type.shape[axis];
      if (facts_.proves(ge(index[axis], 0) && lt(index[axis], size))) continue;
      if (facts_.proves(lt(index[axis], 0) && ge(index[axis], -size))) {
        index[axis] = index[axis] + size;
        continue;
      }
      refuse_if_certain(index[axis], type, axis);
      unproved.push_back(axis);
      index[axis] = bound_symbol(bound_symbols_++);
    }
    Expr result = load(read.dtype(), read.source(), index);
    for (const size_t axis : unproved)
      result = lookup(index[axis], index_value(read.index()[axis]), type.shape[axis], result);
    return result;
  }

  void refuse_if_certain(const Dim& position, const TensorType& type, size_t axis) const {
    if (!reaches_corners_) return;
    Substitution first = last_;
    for (auto& [name, value] : first) value = 0;
    for (const Dim& reached : {position.substitute(first), position.substitute(last_)}) {
      if (facts_.proves(ge(reached, type.shape[axis]) || lt(reached, -type.shape[axis])))
        fail("an element reads position {} of axis {} of {}", reached, axis, type);
    }
  }

  /// The greatest value of `extent` over the ranges of the indices that it uses.
  Dim longest(const Dim& extent) const {
    Substitution ends;
    for (const auto& [name, last] : last_) {
      const std::optional<Dim> slope = extent.coefficient_of(name);
      ends[name] = slope && facts_.proves(le(*slope, 0)) ? Dim(0) : max(last, 0);
    }
    const Dim most = extent.substitute(ends);
    if (uses_an_index(most) || !facts_.proves(le(extent, most))) {
      fail(
          "no fixed bound is known for a reduction's extent, which depends on an index\n"
          "note: reduce over a fixed extent, and leave out the other positions by a condition");
    }
    return most;
  }

  Expr checked_reduction(const Expr& reduction) {
    Expr::Node node = reduction.node();
    ReadChecker body = inner();
    Cond is_within;
    for (size_t axis = 0; axis < node.dims.size(); ++axis) {
      Dim& extent = node.dims[axis];
      if (uses_an_index(extent)) {
        is_within = is_within && lt(node.bound[axis], extent);
        extent = longest(extent);
      }
      extent = facts_.simplify(max(extent, 0));
      if (facts_.proves(eq(extent, 0))) return checked(reduction.identities()[node.number]);
      body.declare(node.bound[axis], extent);
    }
    const size_t count = reduction.values().size();
    for (size_t i = 0; i < count; ++i)
      node.operands[i] = body.checked(guard(is_within, node.operands[i], node.operands[count + i]));
    for (size_t i = count; i < 3 * count; ++i) node.operands[i] = checked(node.operands[i]);
    return Expr(std::move(node));
  }

  const std::vector<TensorType>& arguments_;
  Analyzer facts_;
  int64_t& bound_symbols_;
  /// The last value of each index.
  Substitution last_;
  /// Whether the first and the last values of the indices are sure to occur.
  bool reaches_corners_;
  std::unordered_map<Expr, Expr> done_;
};

}  // namespace

ops::Compute with_checked_reads(ops::Compute compute, const std::vector<TensorType>& arguments,
                                const Analyzer& facts) {
  int64_t bound_symbols = 0;
  compute.values = rename_bound(compute.values, [&] { return bound_symbol(bound_symbols++); });
  if (facts.proves(eq(element_count(compute.shape), 0))) {
    for (Expr& value : compute.values) value = literal(value.dtype(), 0);
    return compute;
  }
  const bool chooses = std::ranges::any_of(post_order(compute.values),
                                           [](const Expr& node) { return node.is(Fn::Select); });
  ReadChecker checker(arguments, facts, bound_symbols, !chooses);
  for (size_t axis = 0; axis < compute.shape.size(); ++axis)
    checker.declare(axis_symbol(axis), compute.shape[axis]);
  for (Expr& value : compute.values) value = checker.checked(value);
  return compute;
}

}  // namespace supple

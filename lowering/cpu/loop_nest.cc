#include <algorithm>

#include "lowering/cpu/schedules.h"
#include "lowering/loop_builder.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// A long row is shared between threads in pieces of this many elements.
constexpr int64_t row_piece = 2048;
/// About how many expression nodes one cycle evaluates, with vectors.
constexpr int64_t nodes_per_cycle = 8;

/// Makes one loop of each two neighbours that every index walks through as if they were one.
void merge_loops(Index& indices, Shape& extents, Exprs& values) {
  for (size_t inner = indices.size(); inner-- > 1;) {
    const Dim& outer = indices[inner - 1];
    const Substitution dropped{{outer.name(), 0}};
    const Substitution joined{{indices[inner].name(), outer * extents[inner] + indices[inner]}};
    const Exprs merged = substitute(values, dropped);
    if (substitute(merged, joined) != values) continue;
    values = merged;
    extents[inner] = extents[inner] * extents[inner - 1];
    indices.erase(indices.begin() + inner - 1);
    extents.erase(extents.begin() + inner - 1);
  }
}

Exprs merge_reduced_loops(const Exprs& values) {
  return transform(values, [](const Expr& expr) {
    if (expr.kind() != Expr::Kind::Reduce) return expr;
    Expr::Node node = expr.node();
    merge_loops(node.bound, node.dims, node.operands);
    return Expr(std::move(node));
  });
}

/// Sums a long axis piece by piece. One running total would round away more and more of each term.
Exprs split_long_sums(const Exprs& values) {
  constexpr int64_t piece = 1024;
  return transform(values, [](const Expr& sum) {
    if (sum.simple_combiner() != Fn::Add || sum.dtype() != DType::F32) return sum;
    const Dim& extent = sum.extents().back();
    if (extent.constant().value_or(INT64_MAX) <= 4 * piece) return sum;
    Expr::Node outer = sum.node();
    const Dim& index = sum.bound().back();
    outer.bound.back() = symbol(index.name() + "_piece");
    outer.dims.back() = ceil_div(extent, piece);
    const Dim start = outer.bound.back() * piece;
    outer.operands[0] =
        reduce(simple_reducer(Fn::Add, sum.dtype()), {index}, {min(piece, extent - start)},
               {substitute(sum.values()[0], {{index.name(), start + index}})});
    return Expr(std::move(outer));
  });
}

/// Lanes must run the same loops, so an extent can't depend on an index.
bool has_uniform_extents(const Exprs& values) {
  return std::ranges::none_of(nodes_of_kind(values, Expr::Kind::Reduce), [](const Expr& sum) {
    return std::ranges::any_of(element_count(sum.extents()).symbols(), [](const std::string& name) {
      return name.starts_with("_i") || name.starts_with("_k");
    });
  });
}

int64_t count_lanes(const Exprs& values, const Target& target) {
  if (!has_uniform_extents(values)) return 1;
  const bool doubles = std::ranges::count(post_order(values), DType::F64, &Expr::dtype) > 0;
  return target.vector_bytes / (doubles ? 8 : 4);
}

Dim count_cycles(const ops::Compute& compute) {
  Dim nodes = element_count(compute.shape);
  const bool known = has_uniform_extents(compute.values);
  for (const auto& [node, loops] : enclosing_loops(compute.shape, compute.values)) {
    const bool slow =
        node.kind() == Expr::Kind::Apply && node.fn() >= Fn::Exp && node.fn() <= Fn::Log1p;
    nodes = nodes + element_count(known ? loops : compute.shape) * (slow ? 10 : 1);
  }
  return min(element_count(compute.shape), 1) * ceil_div(nodes, nodes_per_cycle);
}

class LoopNest {
 public:
  LoopNest(const ops::Compute& compute, const Sources& sources, const Placement& placement,
           const Target& target)
      : b_(sources, placement.whole, compute.values, count_lanes(compute.values, target)),
        values_(split_long_sums(merge_reduced_loops(flatten_loads(compute.values, sources)))) {
    values_.push_back(load(values_[0].dtype(), std::ssize(sources), {placement.offset()}));
    for (size_t axis = 0; axis < compute.shape.size(); ++axis) {
      if (compute.shape[axis] == 1) {
        values_ = substitute(values_, {{axis_symbol(axis).name(), 0}});
      } else {
        axes_.push_back(axis_symbol(axis));
        extents_.push_back(compute.shape[axis]);
      }
    }
    merge_loops(axes_, extents_, values_);
    reductions_ = nodes_of_kind(values_, Expr::Kind::Reduce);
  }

  loops::Kernel build(const Dim& work) {
    const bool vector_rows = !axes_.empty() && !reduces_along_memory();
    const size_t outer = axes_.size() - (vector_rows ? 1 : 0);
    const size_t shared = count_shared_axes();
    const size_t parallel = std::min(shared, outer);
    const bool in_pieces = vector_rows && shared == axes_.size() &&
                           extents_.back().constant().value_or(INT64_MAX) > row_piece;

    Shape tasks(extents_.begin(), extents_.begin() + parallel);
    if (in_pieces) tasks.push_back(ceil_div(extents_.back(), row_piece));
    if (tasks.empty()) tasks.emplace_back(1);
    b_.nest(Kind::Parallel, "i", tasks, [&](const Index& task) {
      const Shape serial(extents_.begin() + parallel, extents_.begin() + outer);
      b_.nest(Kind::Serial, "i", serial, [&](const Index& rest) {
        Index at(task.begin(), task.begin() + parallel);
        at.insert(at.end(), rest.begin(), rest.end());
        if (!vector_rows) return store(at, values_);
        const Dim start = in_pieces ? task.back() * row_piece : 0;
        row(at, start, in_pieces ? min(row_piece, extents_.back() - start) : extents_.back());
      });
    });
    return b_.finish(reductions_.empty()                     ? "pointwise"
                     : shared == axes_.size() && vector_rows ? "stencil"
                                                             : "reduction",
                     work);
  }

 private:
  /// How many leading axes threads can share without repeating a reduction.
  size_t count_shared_axes() const {
    size_t shared = axes_.size();
    for (const Expr& reduction : reductions_) {
      size_t depth = axes_.size();
      while (depth > 0 && !reduction.uses(axes_[depth - 1])) --depth;
      const bool nested = std::ranges::any_of(
          reduction.symbols(), [](const std::string& name) { return name.starts_with("_k"); });
      if (!nested) shared = std::min(shared, depth);
    }
    return shared;
  }

  /// Whether vectors fit a reduced axis better than the innermost axis of the result.
  bool reduces_along_memory() const {
    return std::ranges::any_of(reductions_, [&](const Expr& reduction) {
      if (!contiguous_reduced_axis(reduction)) return false;
      return std::ranges::any_of(nodes_of_kind({reduction}, Expr::Kind::Load), [&](const Expr& x) {
        auto stride = x.index()[0].coefficient_of(axes_.back().name());
        return !stride || Analyzer().bounds(*stride).high.value_or(2) > 1;
      });
    });
  }

  Substitution indices(const Index& at) const {
    Substitution replacements;
    for (size_t i = 0; i < at.size(); ++i) replacements[axes_[i].name()] = at[i];
    return replacements;
  }

  void store(const Index& at, const Exprs& values) {
    Exprs stored = substitute(values, indices(at));
    const Dim offset = stored.back().index()[0];
    stored.pop_back();
    b_.store_outputs(offset, stored);
  }

  /// One row, without the guards of its windows where all of those lie inside their images.
  void row(Index at, const Dim& start, const Dim& count) {
    Cond inside;
    const Exprs unguarded = transform(values_, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Reduce) return node;
      return transform({node}, [&](const Expr& guarded) {
        if (guarded.kind() != Expr::Kind::Guard) return guarded;
        auto always = holds_throughout(guarded.condition(), node.bound(), node.extents());
        if (!always || always->uses(axes_.back().name()) || uses_bound_symbol(*always)) {
          return guarded;
        }
        inside = inside && *always;
        return guarded.operands()[0];
      })[0];
    });
    inside = inside.substitute(indices(at));
    at.emplace_back();
    auto vectors = [&](const Exprs& values) {
      b_.loop(Kind::Vector, "i", count, [&](const Dim& lane) {
        at.back() = start + lane;
        store(at, values);
      });
    };
    b_.branch(inside, [&] { vectors(unguarded); }, [&] { vectors(values_); });
  }

  static bool uses_bound_symbol(const Cond& condition) {
    return std::ranges::any_of(condition.symbols(),
                               [](const std::string& name) { return name.starts_with("_k"); });
  }

  LoopBuilder b_;
  /// The last is the outputs' element, which so takes part in the merging of loops.
  Exprs values_;
  Exprs reductions_;
  Index axes_;
  Shape extents_;
};

}  // namespace

std::optional<Cond> holds_throughout(const Cond& condition, const Index& indices,
                                     const Shape& extents) {
  if (condition.kind() == Cond::Kind::And) {
    Cond all;
    for (const Cond& part : condition.parts()) {
      auto always = holds_throughout(part, indices, extents);
      if (!always) return std::nullopt;
      all = all && *always;
    }
    return all;
  }
  if (condition.kind() != Cond::Kind::NonNegative) return std::nullopt;
  Dim least = condition.operand();
  for (size_t i = 0; i < indices.size(); ++i) {
    auto slope = least.coefficient_of(indices[i].name());
    if (!slope || !slope->constant()) return std::nullopt;
    least = least - *slope * indices[i] + min(*slope, 0) * (extents[i] - 1);
  }
  return ge(least, 0);
}

loops::Kernel schedule_loop_nest(const ops::Compute& compute, const Sources& sources,
                                 const Placement& placement, const Target& target) {
  return LoopNest(compute, sources, placement, target).build(count_cycles(compute));
}

}  // namespace supple::cpu

// The CPU's schedule for any compute: elementwise work, stencils and row reductions.
//
//   y[i, j] = x[i, j] / sum(k, x[i, k])   =>   parallel i:
//                                                vector k: total += x[i, k]
//                                                vector j: y[i, j] = x[i, j] / total
//
// Contiguous axes merge, each subexpression stands outside the loops that it does not depend on,
// and windows inside the image skip their guards. It applies where no other schedule does. It has
// no register tiles, so a GEMM that ends up here is many times slower.

#include <algorithm>

#include "ir/expr_rewrite.h"
#include "lowering/cpu/inside.h"
#include "lowering/cpu/schedules.h"
#include "lowering/cpu/short_axis.h"
#include "lowering/kernels/loop_builder.h"
#include "lowering/kernels/nest.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// A long row is shared between threads in pieces of this many elements.
constexpr int64_t row_piece = 2048;
/// About how many expression nodes one cycle evaluates, with vectors.
constexpr int64_t nodes_per_cycle = 8;

/// Lanes must run the same loops, so an extent can't depend on an index.
bool has_uniform_extents(const Exprs& values) {
  return std::ranges::none_of(nodes_of_kind(values, Expr::Kind::Reduce), [](const Expr& sum) {
    return std::ranges::any_of(element_count(sum.extents()).symbols(), is_index_symbol);
  });
}

/// A condition without `indices` that implies `condition` for all their values, if there is a
/// plain one. It tells where a window lies wholly inside its image.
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

class LoopNest {
 public:
  LoopNest(const ops::Compute& compute, const Sources& sources, const Placement& placement,
           const Target& target)
      : sources_(sources),
        lanes_(count_lanes(compute.values, target)),
        b_(sources, placement.whole, compute.values, lanes_),
        nest_(Nest::of(compute, sources, placement)) {
    places_ = unroll_short_axis(nest_, lanes_);
    reductions_ = nodes_of_kind(nest_.values, Expr::Kind::Reduce);
  }

  loops::Kernel build(const Dim& work, LastAxis last) {
    const bool vector_rows =
        last == LastAxis::Any && !nest_.axes.empty() && !nest_.reduces_along_memory();
    const size_t outer = nest_.axes.size() - (vector_rows ? 1 : 0);
    const size_t shared = count_shared_axes();
    const size_t parallel = std::min(shared, outer);
    const bool in_pieces = vector_rows && shared == nest_.axes.size() &&
                           nest_.extents.back().constant().value_or(INT64_MAX) > row_piece;

    Shape tasks(nest_.extents.begin(), nest_.extents.begin() + parallel);
    if (in_pieces) tasks.push_back(ceil_div(nest_.extents.back(), row_piece));
    if (tasks.empty()) tasks.emplace_back(1);
    b_.nest(Kind::Parallel, "i", tasks, [&](const Index& task) {
      const Shape serial(nest_.extents.begin() + parallel, nest_.extents.begin() + outer);
      b_.nest(Kind::Serial, "i", serial, [&](const Index& rest) {
        Index at(task.begin(), task.begin() + parallel);
        at.insert(at.end(), rest.begin(), rest.end());
        if (!vector_rows) return store(at, nest_.values);
        if (const auto repeated = in_pieces ? std::nullopt : find_repeated_row())
          return row_in_two_passes(at, *repeated);
        const Dim start = in_pieces ? task.back() * row_piece : 0;
        row(at, start,
            in_pieces ? min(row_piece, nest_.extents.back() - start) : nest_.extents.back());
      });
    });
    return b_.finish(reductions_.empty()                          ? "pointwise"
                     : shared == nest_.axes.size() && vector_rows ? "stencil"
                                                                  : "reduction",
                     work);
  }

 private:
  /// How many leading axes threads can share without repeating a reduction.
  size_t count_shared_axes() const {
    size_t shared = nest_.axes.size();
    for (const Expr& reduction : reductions_) {
      const bool nested = std::ranges::any_of(reduction.symbols(), is_bound_symbol);
      if (!nested) shared = std::min(shared, nest_.depth_of(reduction));
    }
    return shared;
  }

  Substitution indices(const Index& at) const {
    Substitution replacements;
    for (size_t i = 0; i < at.size(); ++i) replacements[nest_.axes[i].name()] = at[i];
    return replacements;
  }

  void store(const Index& at, const Exprs& values) {
    const Substitution here = indices(at);
    const Exprs placed = substitute(split_long_sums(values), here);
    const auto count = std::ssize(placed) / std::ssize(places_);
    for (int64_t i = 0; i < std::ssize(places_); ++i) {
      b_.store_outputs(places_[i].substitute(here),
                       {placed.begin() + i * count, placed.begin() + (i + 1) * count});
    }
  }

  /// A slow function that both a sum over the row and the row itself need, as softmax's
  /// exponential.
  struct Repeated {
    Expr in_row;
    Expr sum;
    Expr in_sum;
  };

  std::optional<Repeated> find_repeated_row() const {
    const Exprs nodes = post_order(nest_.values);
    const Dim& lane = nest_.axes.back();
    const bool is_guarded = std::ranges::any_of(nodes, [](const Expr& node) {
      return (node.kind() == Expr::Kind::Guard || node.kind() == Expr::Kind::Lookup) &&
             std::ranges::any_of(post_order({node}), is_slow);
    });
    if (is_guarded || places_.size() > 1 || may_overwrite_input()) return std::nullopt;
    for (const Expr& sum : reductions_) {
      // It must belong to this row alone, or it would be summed before the row is written.
      if (sum.extents() != Shape{nest_.extents.back()} ||
          nest_.depth_of(sum) + 1 != nest_.axes.size())
        continue;
      for (const Expr& node : post_order({sum.values()[0]})) {
        if (!is_slow(node) || node.dtype() != nest_.place.dtype() || !node.uses(sum.bound()[0]))
          continue;
        const Expr in_row = substitute(node, {{sum.bound()[0].name(), lane}});
        const bool is_free = std::ranges::none_of(in_row.symbols(), is_bound_symbol);
        if (is_free && std::ranges::count(nodes, in_row) > 0) return Repeated{in_row, sum, node};
      }
    }
    return std::nullopt;
  }

  /// The result may take the place of an input of its size that no reduction reads.
  bool may_overwrite_input() const {
    const Exprs reduced = nodes_of_kind(reductions_, Expr::Kind::Load);
    return std::ranges::any_of(
        nodes_of_kind(nest_.values, Expr::Kind::Load), [&](const Expr& read) {
          return std::ranges::count(reduced, read.source(), &Expr::source) == 0 &&
                 element_count(sources_[read.source()].type.shape) == element_count(nest_.extents);
        });
  }

  /// Keeps the repeated values where the results will go, and so computes them once.
  void row_in_two_passes(Index at, const Repeated& repeated) {
    const Dim& lane = nest_.axes.back();
    const Expr& kept = nest_.place;
    const Expr total = replace({repeated.sum}, [&](const Expr& node) {
      return node == repeated.in_sum ? substitute(kept, {{lane.name(), repeated.sum.bound()[0]}})
                                     : Expr();
    })[0];
    const Exprs values = replace(nest_.values, [&](const Expr& node) {
      return node == repeated.in_row ? kept : node == repeated.sum ? total : Expr();
    });
    at.emplace_back();
    for (const Exprs& pass : {Exprs{repeated.in_row}, values}) {
      b_.vector_loop(nest_.extents.back(), widen_for_latency(lanes_, pass),
                     [&](const Dim& position) {
                       at.back() = position;
                       store(at, pass);
                     });
    }
  }

  /// One row, without the guards of its windows where all of those lie inside their images.
  void row(Index at, const Dim& start, const Dim& count) {
    Cond inside;
    const Exprs unguarded = transform(nest_.values, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Reduce) return node;
      return transform({node}, [&](const Expr& guarded) {
        if (guarded.kind() != Expr::Kind::Guard) return guarded;
        auto always = holds_throughout(guarded.condition(), node.bound(), node.extents());
        if (!always || always->uses(nest_.axes.back().name()) || uses_bound_symbol(*always)) {
          return guarded;
        }
        inside = inside && *always;
        return guarded.operands()[0];
      })[0];
    });
    inside = inside.substitute(indices(at));
    at.emplace_back();
    auto vectors = [&](const Exprs& values) {
      int64_t width = widen_for_latency(lanes_, values);
      // In a long row, the wider masked tail is a small part.
      if (width > lanes_ && nest_.axes.size() == 1) width *= 2;
      const int64_t block = find_block(width);
      if (block == 0) return run_between_edges(at, values, start, count, width);
      b_.loop(Kind::Serial, "block", count / block,
              [&](const Dim& i) { run(at, values, start + i * block, block, width); });
    };
    b_.branch(inside, [&] { vectors(unguarded); }, [&] { vectors(nest_.values); });
  }

  void run(Index at, const Exprs& values, const Dim& first, const Dim& count, int64_t width) {
    b_.vector_loop(count, width, [&](const Dim& lane) {
      at.back() = first + lane;
      store(at, values);
    });
  }

  /// Where guards pad the row, the vectors between its edges need no masks.
  void run_between_edges(Index at, const Exprs& values, const Dim& first, const Dim& count,
                         int64_t width) {
    const Dim& lane = nest_.axes.back();
    Cond always;
    const Exprs unguarded = transform(values, [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Guard || !node.condition().uses(lane.name()) ||
          uses_bound_symbol(node.condition()) || !find_inside(node.condition(), lane, count)) {
        return node;
      }
      always = always && node.condition();
      return node.operands()[0];
    });
    at.back() = first + lane;
    const bool is_padded = always != Cond();
    always = always.substitute(indices(at));
    const auto inside = find_inside(always, lane, count);
    if (!is_padded || !inside || !reductions_.empty() ||
        nest_.extents.back().constant().value_or(INT64_MAX) < 4 * width) {
      return run(at, values, first, count, width);
    }
    // Edges that must gather, as reflected ones do, are faster one element at a time.
    const auto gathers = [&](const Exprs& some) {
      return std::ranges::any_of(nodes_of_kind(some, Expr::Kind::Load), [&](const Expr& read) {
        return !read.index()[0].coefficient_of(lane.name());
      });
    };
    const int64_t edge_width = gathers(values) && !gathers(unguarded) ? 1 : width;
    const Dim begin = b_.let("begin", min(ceil_div(inside->begin, edge_width) * edge_width, count));
    const Dim middle = b_.let("steps", max(inside->end - begin, 0) / edge_width) * edge_width;
    const Dim end = begin + middle;
    b_.branch(holds_between(always, lane, begin, end),
              [&] { run(at, unguarded, first + begin, middle, width); });
    b_.loop(Kind::Serial, "edge", 2, [&](const Dim& edge) {
      const Dim from = b_.let("from", select(eq(edge, 0), 0, end));
      const Dim length = b_.let("count", select(eq(edge, 0), begin, count - end));
      b_.branch(gt(length, 0), [&] { run(at, values, first + from, length, edge_width); });
    });
  }

  /// If blocks of whole vectors along a row share a load, as of a scale: their size. Otherwise 0. A
  /// loop over the blocks makes it one load, and no gather.
  int64_t find_block(int64_t width) const {
    for (const Expr& read : nodes_of_kind(nest_.values, Expr::Kind::Load)) {
      const int64_t size = group_size({read}, nest_.axes.back());
      if (size > 1 && size % width == 0 && row_piece % size == 0 &&
          nest_.extents.back() % size == 0)
        return size;
    }
    return 0;
  }

  static bool uses_bound_symbol(const Cond& condition) {
    return std::ranges::any_of(condition.symbols(), is_bound_symbol);
  }

  const Sources& sources_;
  int64_t lanes_;
  LoopBuilder b_;
  Nest nest_;
  /// The offsets that one position of the nest writes. Each has its share of the values.
  Shape places_;
  Exprs reductions_;
};

}  // namespace

bool is_slow(const Expr& node) {
  if (node.is(Fn::Power)) {
    const Expr& exponent = node.operands()[1];
    return exponent != literal(node.dtype(), 2) && exponent != literal(node.dtype(), 3);
  }
  return node.kind() == Expr::Kind::Apply && node.fn() >= Fn::Exp && node.fn() <= Fn::Log1p;
}

int64_t count_lanes(const Exprs& values, const Target& target) {
  if (!has_uniform_extents(values)) return 1;
  const bool doubles = std::ranges::count(post_order(values), DType::F64, &Expr::dtype) > 0;
  return target.vector_bytes / (doubles ? 8 : 4);
}

Exprs epilogue_of(const Exprs& values) {
  return replace(values, [](const Expr& node) {
    return node.kind() == Expr::Kind::Reduce ? variable(node.dtype(), "total") : Expr();
  });
}

int64_t widen_for_latency(int64_t lanes, const Exprs& values) {
  const Exprs own = epilogue_of(values);
  const bool has_long_latency = std::ranges::any_of(post_order(own), [](const Expr& node) {
    return node.dtype() == DType::F32 &&
           (node.is(Fn::Exp) || node.is(Fn::Tanh) || node.is(Fn::Erf) || node.is(Fn::Round));
  });
  return has_long_latency && lanes > 1 ? 2 * lanes : lanes;
}

Dim count_cycles(const ops::Compute& compute) {
  Dim nodes = element_count(compute.shape);
  const bool known = has_uniform_extents(compute.values);
  for (const auto& [node, loops] : enclosing_loops(compute.shape, compute.values)) {
    nodes = nodes + element_count(known ? loops : compute.shape) * (is_slow(node) ? 10 : 1);
  }
  return min(element_count(compute.shape), 1) * ceil_div(nodes, nodes_per_cycle);
}

loops::Kernel schedule_loop_nest(const ops::Compute& compute, const Sources& sources,
                                 const Placement& placement, const Target& target, LastAxis last) {
  return LoopNest(compute, sources, placement, target).build(count_cycles(compute), last);
}

}  // namespace supple::cpu

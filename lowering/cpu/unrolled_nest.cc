// The CPU's schedule for neighbouring results that share loads or arithmetic.
//
//   y[p, c] = sum(k < 3, x[p + k, c] * w[k, c])   =>   parallel block, vector c:
//                                                        load x[4 * block + 0..5, c] and w once
//                                                        store y[4 * block + 0..3, c]
//
// It applies to windows with channels innermost, as in depthwise convolution and pooling, and
// to Winograd's transforms. It costs code for each element of a block.

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "lowering/cpu/rare_sums.h"
#include "lowering/cpu/schedules.h"
#include "transforms/analysis/contractions.h"
#include "transforms/analysis/rare_forms.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;
using Offsets = std::vector<int64_t>;

constexpr int64_t longest_period = 6;
/// A larger window is unrolled only along its last axis.
constexpr int64_t most_taps = 49;
constexpr int64_t most_taps_in_row = 128;
/// Of a kernel that keeps a block's partial sums on the stack.
constexpr int64_t most_channels = 4096;
/// Bounds the size of the code.
constexpr size_t most_elements = 36;

Index index_in_block(const Index& blocks, const Offsets& block, const Offsets& offsets) {
  Index at;
  for (size_t axis = 0; axis < block.size(); ++axis)
    at.push_back(blocks[axis] * block[axis] + offsets[axis]);
  return at;
}

/// The period with which some guard picks between values along an axis; 1 if none does.
int64_t period_of(const Exprs& guards, const Dim& axis, const Dim& extent) {
  int64_t found = 1;
  for (const Expr& each : guards) {
    const Cond& condition = each.condition();
    if (condition.symbols() != SymbolNames{axis.name()}) continue;
    if (extent.constant().value_or(INT64_MAX) <= longest_period) return *extent.constant();
    for (int64_t period = 2; period <= longest_period; ++period) {
      if (!condition.substitute({{axis.name(), axis * period}}).constant()) continue;
      found = std::max(found, period);
      break;
    }
  }
  return found;
}

/// A block in which the guards pick each of their values once, if those share most of their work.
std::optional<Offsets> block_for_guards(const ops::Compute& compute, int64_t lane_axis) {
  const Exprs guards = nodes_of_kind(compute.values, Expr::Kind::Guard);
  Offsets block(compute.shape.size(), 1);
  Index blocks = axis_symbols(block.size());
  size_t elements = 1;
  for (int64_t axis = 0; axis < lane_axis; ++axis) {
    block[axis] = period_of(guards, blocks[axis], compute.shape[axis]);
    if (compute.shape[axis] == block[axis]) blocks[axis] = 0;
    elements *= block[axis];
    if (elements > most_elements) return std::nullopt;
  }
  if (elements == 1) return std::nullopt;
  Exprs all;
  size_t apart = 0;
  for (const Offsets& offsets : positions_in(block)) {
    const Exprs own = substitute(compute.values, at_index(index_in_block(blocks, block, offsets)));
    apart += post_order(own).size();
    all.insert(all.end(), own.begin(), own.end());
  }
  return post_order(all).size() * 3 < apart * 2 ? std::optional(block) : std::nullopt;
}

bool goes_row_by_row(const Expr& window) {
  return window.bound().size() > 1 && *element_count(window.extents()).constant() > most_taps;
}

/// A block of neighbouring windows, which overlap and have the same weights.
std::optional<Offsets> block_for_windows(const ops::Compute& compute, const Expr& reduction,
                                         const Sources& sources, int64_t lane_axis,
                                         Choices& choices) {
  if (!reduction.simple_combiner() || !static_shape(reduction.extents()) ||
      *reduction.extents().back().constant() > most_taps_in_row) {
    return std::nullopt;
  }
  if (goes_row_by_row(reduction) && (*compute.shape[lane_axis].constant() > most_channels ||
                                     is_conditional(reduction, compute.values))) {
    return std::nullopt;
  }
  std::vector<int64_t> sliding;
  for (const Expr& read : nodes_of_kind({reduction}, Expr::Kind::Load)) {
    if (stride_of(read, axis_symbol(lane_axis), sources) != Dim(1)) return std::nullopt;
    for (const Dim& index : read.index()) {
      const auto uses = [&](const Dim& each) { return index.uses(each.name()); };
      if (std::ranges::none_of(reduction.bound(), uses)) continue;
      for (int64_t axis = 0; axis < lane_axis; ++axis) {
        if (uses(axis_symbol(axis))) sliding.push_back(axis);
      }
    }
  }
  if (sliding.empty()) return std::nullopt;
  std::ranges::sort(sliding);
  Offsets block(compute.shape.size(), 1);
  // Long chains of additions need more of them under way, and repay the code.
  const bool is_large = *element_count(reduction.extents()).constant() > most_taps / 2;
  block[sliding.front()] = choices.pick("window_rows", 1, {2});
  block[sliding.back()] = choices.pick("window_columns", is_large ? 7 : 4, {1, 2, 4, 7});
  for (const int64_t axis : sliding) {
    block[axis] =
        std::clamp<int64_t>(compute.shape[axis].constant().value_or(INT64_MAX), 1, block[axis]);
  }
  return block;
}

Exprs unroll_reductions(const Exprs& values) {
  return transform(values, [](const Expr& node) {
    if (node.kind() != Expr::Kind::Reduce) return node;
    const Fn combiner = node.simple_combiner().value();
    Expr total;
    if (node.identities()[0] != simple_reducer(combiner, node.dtype()).identities[0])
      total = node.identities()[0];
    for (const Offsets& tap : positions_in(static_shape(node.extents()).value())) {
      Substitution at;
      for (size_t i = 0; i < tap.size(); ++i) at[node.bound()[i].name()] = tap[i];
      const Expr term = substitute(node.values()[0], at);
      total = total ? call(combiner, {total, term}) : term;
    }
    return total ? total : node.identities()[0];
  });
}

/// The sums that take a whole block's place where its flag is set.
struct RareBlocks {
  Expr flag;
  ops::Compute compute;
  Contraction contraction;
  /// Of positions that have one flag.
  Offsets block;
};

std::optional<RareBlocks> match_rare_blocks(const RareForm& form, const Shape& shape,
                                            const Sources& sources) {
  const auto contraction = match_contraction(shape, form.rare, sources);
  if (!contraction || contraction->sums.size() != 1 || !contraction->batch_axes.empty() ||
      !is_float(contraction->dtype()) || contraction->rows.dtype() != contraction->dtype() ||
      contraction->is_in_blocks() || form.flag.uses(axis_symbol(contraction->column_axis))) {
    return std::nullopt;
  }
  const Exprs guards = nodes_of_kind(form.usual, Expr::Kind::Guard);
  Offsets block(shape.size(), 1);
  size_t elements = 1;
  for (const int64_t axis : contraction->row_axes) {
    const Dim at = axis_symbol(axis);
    int64_t& size = block[axis] = std::max<int64_t>(period_of(guards, at, shape[axis]), 1);
    while (substitute(form.flag, {{at.name(), at / size * size}}) != form.flag) --size;
    elements *= size;
  }
  if (elements > most_elements) return std::nullopt;
  return RareBlocks{form.flag, {shape, form.rare}, *contraction, block};
}

/// Each task does a block of positions, a vector at a time. A block may overhang the result. It
/// then computes from zeros what it doesn't store, so that there is one path, without branches.
class UnrolledNest {
 public:
  UnrolledNest(const ops::Compute& compute, Offsets block, const Sources& sources,
               const Placement& placement, const Target& target)
      : compute_(compute),
        block_(std::move(block)),
        sources_(sources),
        placement_(placement),
        target_(target),
        lane_axis_(innermost_axis(compute.shape).value()),
        lanes_(count_lanes(compute.values, target)),
        b_(sources, placement.whole, compute.values, lanes_) {}

  loops::Kernel build(const std::optional<RareBlocks>& rare) {
    Shape tasks;
    for (int64_t axis = 0; axis < lane_axis_; ++axis)
      tasks.push_back(ceil_div(compute_.shape[axis], block_[axis]));
    size_t nodes = 0;
    b_.nest(Kind::Parallel, "i", tasks, [&](Index blocks) {
      for (int64_t axis = 0; axis < lane_axis_; ++axis) {
        if (compute_.shape[axis] % block_[axis] != 0) overhanging_.push_back(blocks[axis]);
      }
      blocks.resize(block_.size());
      const Index corner = index_in_block(blocks, block_, Offsets(block_.size()));
      blocks[lane_axis_] = lane();
      const Dim is_rare = rare ? read_flag(rare->flag, corner) : 0;
      b_.branch(
          eq(is_rare, 0), [&] { nodes = emit_block(blocks); },
          [&] {
            emit_rare_sums(b_, rare->compute, rare->contraction, sources_, placement_, target_,
                           corner, block_);
          });
    });
    std::erase(block_, 1);
    return b_.finish(
        fmt::format("unrolled {}", fmt::join(block_, "x")),
        element_count(tasks) * ceil_div(compute_.shape[lane_axis_], lanes_) * (nodes / 2 + 1));
  }

 private:
  Dim lane() const { return axis_symbol(lane_axis_); }

  Dim read_flag(const Expr& flag, const Index& corner) {
    const Dim offset = b_.facts().simplify(offset_of(flag, sources_).substitute(at_index(corner)));
    Dim is_set = symbol("is_rare");
    b_.append(loops::CheckIndex{is_set, cast(DType::I64, b_.read(flag.source(), offset)), 2});
    return is_set;
  }

  /// Gives the number of operations.
  size_t emit_block(const Index& blocks) {
    std::vector<Index> places;
    for (const Offsets& offsets : positions_in(block_))
      places.push_back(index_in_block(blocks, block_, offsets));
    const Exprs windows = nodes_of_kind(compute_.values, Expr::Kind::Reduce);
    const bool has_windows = !windows.empty();
    size_t operations = 0;
    Exprs element = compute_.values;
    if (has_windows && goes_row_by_row(windows[0])) {
      operations = add_up_rows(windows[0], places);
      element = replace(element, [&](const Expr& node) {
        return node == windows[0] ? variable(node.dtype(), "window") : Expr();
      });
    }
    const Exprs values = at_places(unroll_reductions(element), places);

    b_.loop(Kind::Vector, "i", compute_.shape[lane_axis_], [&](const Dim& position) {
      const Substitution here{{lane().name(), position}};
      const Exprs placed = substitute(values, here);
      if (has_windows) return store_windows(placed, places, here);
      auto next = placed.begin();
      for (const Index& at : places) {
        Exprs lowered;
        while (lowered.size() < element.size()) lowered.push_back(b_.lower(*next++));
        Cond exists;
        for (int64_t axis = 0; axis < lane_axis_; ++axis) {
          if (may_overhang(at[axis])) exists = exists && lt(at[axis], compute_.shape[axis]);
        }
        const Dim offset = placement_.offset().substitute(at_index(at)).substitute(here);
        b_.branch(exists, [&] {
          for (size_t i = 0; i < lowered.size(); ++i)
            b_.store(std::ssize(sources_) + i, offset, lowered[i]);
        });
      }
    });
    return operations + post_order(values).size();
  }

  /// The values of each place in turn, with loads that are safe. A variable stands for the place's
  /// partial sum.
  Exprs at_places(const Exprs& element, const std::vector<Index>& places) {
    Exprs values;
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      const Exprs own = simplify(substitute(element, at_index(places[i])), b_.facts());
      const auto read = [&](const Expr& node) {
        if (node.kind() == Expr::Kind::Variable) return b_.read(sums_, sum_offset(i, lane()));
        Expr& safe = safe_reads_[node];
        return safe ? safe : safe = safe_read(node);
      };
      std::ranges::copy(replace(own, read), std::back_inserter(values));
    }
    safe_reads_.clear();
    return values;
  }

  Dim sum_offset(int64_t place, const Dim& channel) const {
    return place * compute_.shape[lane_axis_] + channel;
  }

  /// Leaves the result of each place's window in `sums_`, and gives the number of operations.
  size_t add_up_rows(const Expr& window, const std::vector<Index>& places) {
    const Dim& channels = compute_.shape[lane_axis_];
    const Dim size = sum_offset(std::ssize(places), 0);
    sums_ = b_.local("sums", window.dtype(), *size.constant());
    b_.loop(Kind::Vector, "i", size,
            [&](const Dim& i) { b_.store(sums_, i, b_.lower(window.identities()[0])); });
    const Shape rows(window.extents().begin(), window.extents().end() - 1);
    size_t operations = 0;
    b_.nest(Kind::Serial, "k", rows, [&](const Index& row) {
      Substitution at;
      for (size_t i = 0; i < row.size(); ++i) at[window.bound()[i].name()] = row[i];
      const Fn combiner = *window.simple_combiner();
      const Expr part = reduce(simple_reducer(combiner, window.dtype()), {window.bound().back()},
                               {window.extents().back()}, {substitute(window.values()[0], at)});
      const Exprs values = at_places(
          {call(combiner, {variable(window.dtype(), "window"), unroll_reductions({part})[0]})},
          places);
      operations = post_order(values).size() * *element_count(rows).constant();
      b_.loop(Kind::Vector, "i", channels, [&](const Dim& channel) {
        const Exprs placed = substitute(values, {{lane().name(), channel}});
        lower_level_by_level(placed);
        for (int64_t i = 0; i < std::ssize(placed); ++i)
          b_.store(sums_, sum_offset(i, channel), b_.lower(placed[i]));
      });
    });
    return operations;
  }

  /// A place that overhangs is written to the last one instead, ahead of that one's own value. With
  /// a branch around each store, LLVM would move each window's arithmetic into it.
  void store_windows(const Exprs& placed, const std::vector<Index>& places,
                     const Substitution& here) {
    lower_level_by_level(placed);
    Exprs lowered;
    for (const Expr& value : placed) lowered.push_back(b_.lower(value));
    const size_t outputs = compute_.values.size();
    for (size_t place = places.size(); place-- > 0;) {
      Index at = places[place];
      for (int64_t axis = 0; axis < lane_axis_; ++axis) {
        if (may_overhang(at[axis])) at[axis] = min(at[axis], compute_.shape[axis] - 1);
      }
      const Dim offset = placement_.offset().substitute(at_index(at)).substitute(here);
      for (size_t i = 0; i < outputs; ++i)
        b_.store(std::ssize(sources_) + i, offset, lowered[place * outputs + i]);
    }
  }

  /// Takes all windows a tap further in turn. One window after another would wait for each
  /// addition, and keep every input and weight in a register until the last.
  void lower_level_by_level(const Exprs& values) {
    std::unordered_map<Expr, int64_t> levels;
    Exprs steps;
    for (const Expr& node : post_order(values)) {
      int64_t level = 0;
      for (const Expr& operand : node.operands()) level = std::max(level, levels[operand] + 1);
      levels[node] = level;
      const bool combines = node.is(Fn::Add) || node.is(Fn::Max) || node.is(Fn::Min);
      if (combines) steps.push_back(node);
    }
    const Exprs guarded = post_order(nodes_of_kind(values, Expr::Kind::Guard));
    std::erase_if(steps, [&](const Expr& node) { return std::ranges::count(guarded, node) > 0; });
    std::ranges::stable_sort(steps, {}, [&](const Expr& node) { return levels[node]; });
    for (const Expr& node : steps) b_.lower(node);
  }

  bool may_overhang(const Dim& index) const {
    return std::ranges::any_of(overhanging_, [&](const Dim& block) {
      return !block.is_symbol() || index.uses(block.name());
    });
  }

  /// A load, or a padded one, in a form that is safe at any position. Null for anything else.
  Expr safe_read(const Expr& node) {
    const bool padded = node.kind() == Expr::Kind::Guard &&
                        node.operands()[0].kind() == Expr::Kind::Load &&
                        node.operands()[1].kind() == Expr::Kind::Literal;
    if (!padded && node.kind() != Expr::Kind::Load) return {};
    const Expr& read = load_in(node);
    const Expr zero = literal(node.dtype(), 0);
    const Expr& outside = padded ? node.operands()[1] : zero;
    Cond valid = padded ? node.condition() : Cond();
    const Shape& sizes = sources_[read.source()].type.shape;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Dim& index = read.index()[i];
      if (may_overhang(index)) valid = valid && ge(index, 0) && lt(index, sizes[i]);
    }
    valid = b_.facts().simplify(valid);

    const Dim offset = offset_of(read, sources_);
    const auto length = compute_.shape[lane_axis_].constant();
    if (valid == Cond(true) || !length || valid.uses(lane().name()) ||
        offset.coefficient_of(lane().name()) != Dim(1)) {
      return guard(valid, b_.read(read.source(), offset), outside);
    }
    const Expr row = b_.read(b_.window(read.source(), offset - lane(), *length, valid), lane());
    if (outside == zero) return row;
    return where(cast(DType::Bool, index_value(select(valid, 1, 0))), row, outside);
  }

  const ops::Compute& compute_;
  Offsets block_;
  const Sources& sources_;
  const Placement& placement_;
  const Target& target_;
  int64_t lane_axis_;
  int64_t lanes_;
  LoopBuilder b_;
  /// The indices of the blocks along the axes that they don't divide.
  Index overhanging_;
  /// Neighbouring places share their loads.
  std::unordered_map<Expr, Expr> safe_reads_;
  int64_t sums_ = 0;
};

}  // namespace

bool shares_work_in_blocks(const ops::Compute& compute) {
  const auto lane_axis = innermost_axis(compute.shape);
  return lane_axis && (match_rare_form(compute.values) || block_for_guards(compute, *lane_axis));
}

std::optional<loops::Kernel> schedule_unrolled(const ops::Compute& compute, const Sources& sources,
                                               const Placement& placement, const Target& target,
                                               Choices& choices) {
  const auto lane_axis = innermost_axis(compute.shape);
  const auto form = match_rare_form(compute.values);
  const ops::Compute usual{compute.shape, form ? form->usual : compute.values};
  if (lane_axis.value_or(0) == 0 || !nodes_of_kind(usual.values, Expr::Kind::Lookup).empty())
    return {};
  const auto rare = form ? match_rare_blocks(*form, compute.shape, sources) : std::nullopt;
  const Exprs reductions = nodes_of_kind(compute.values, Expr::Kind::Reduce);
  std::optional<Offsets> block;
  if (rare) {
    block = rare->block;
  } else if (reductions.empty()) {
    block = block_for_guards(compute, *lane_axis);
  } else if (!form && reductions.size() == 1 && compute.shape[*lane_axis].constant()) {
    block = block_for_windows(compute, reductions[0], sources, *lane_axis, choices);
  }
  if (!block) return std::nullopt;
  return UnrolledNest(usual, *block, sources, placement, target).build(rare);
}

}  // namespace supple::cpu

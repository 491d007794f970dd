// Emits one thread block of a row reduction. Each thread of a team accumulates a strided share of
// its row. The team merges those by a butterfly of warp shuffles, and through shared memory if it
// spans warps. Every thread then holds the total, and computes its share of the row's results.

#include "lowering/gpu/reduction_team.h"

#include <algorithm>

namespace supple::gpu {
namespace {

using Kind = LoopBuilder::Kind;
using Role = loops::Buffer::Role;
using loops::warp_threads;

Exprs values_of(const Expr& reduction) {
  return {reduction.values().begin(), reduction.values().end()};
}

}  // namespace

Expr first_component(const Expr& reduction) {
  Expr::Node node = reduction.node();
  node.number = 0;
  node.dtype = reduction.values()[0].dtype();
  return Expr(std::move(node));
}

TeamBlock::TeamBlock(LoopBuilder& b, const Nest& nest, size_t depth, Teams teams, Dim pieces,
                     const Dim& block)
    : b_(b),
      nest_(nest),
      row_axes_(nest.axes.begin(), nest.axes.begin() + depth),
      row_extents_(nest.extents.begin(), nest.extents.begin() + depth),
      teams_(std::move(teams)),
      pieces_(std::move(pieces)),
      piece_(b.let("piece", block % pieces_)),
      first_row_(b.let("first", block / pieces_ * teams_.count)) {}

void TeamBlock::reduce(const Expr& reduction, const Expr& equivalent) {
  const Buffers totals = reduce_row(equivalent, false);
  known_[reduction] = totals;
}

void TeamBlock::store_partial(const Expr& reduction, int64_t first, const Dim& offset) {
  const Buffers totals = reduce_row(reduction, true);
  threads([&](const Dim& thread) {
    with_row(thread, eq(member_of(thread), 0), [&](Substitution at) {
      at[piece_symbol().name()] = piece_;
      b_.store_all(first, offset.substitute(at), read(totals, thread));
    });
  });
}

void TeamBlock::store_results() {
  const size_t depth = row_axes_.size();
  const bool one_per_row = depth == nest_.axes.size();
  threads([&](const Dim& thread) {
    Nest rest = nest_;
    rest.values = with_known(nest_.values, thread);
    if (one_per_row) {
      return with_row(thread, eq(member_of(thread), 0),
                      [&](const Substitution& row) { store_element(b_, rest, row); });
    }
    const Walk walk =
        walk_of({nest_.axes.begin() + depth, nest_.axes.end()},
                {nest_.extents.begin() + depth, nest_.extents.end()}, vector_width(rest));
    with_row(thread, Cond(true), [&](const Substitution& row) {
      share_items(thread, walk.items(), true, [&](const Dim& item) {
        walk.visit(b_, item, [&](Substitution at, const Dim&) {
          at.insert(row.begin(), row.end());
          store_element(b_, rest, at);
        });
      });
    });
  });
}

void TeamBlock::threads(const LoopBuilder::LoopBody& body) {
  b_.loop(Kind::Threads, "thread", block_threads, body);
}

Dim TeamBlock::team_of(const Dim& thread) const {
  return teams_.kind == Teams::Kind::Interleaved ? thread % teams_.count : thread / teams_.size;
}

/// Interleaved teams may leave some threads over, whose number here is the size of a team.
Dim TeamBlock::member_of(const Dim& thread) const {
  return teams_.kind == Teams::Kind::Interleaved ? thread / teams_.count : thread % teams_.size;
}

/// Runs `body` on the indices of the thread's row, if it has one and `also` holds.
void TeamBlock::with_row(const Dim& thread, const Cond& also,
                         const std::function<void(const Substitution&)>& body) {
  const Dim row = b_.let("row", first_row_ + team_of(thread));
  const bool all_have_rows = teams_.count == 1;
  b_.branch(also && (all_have_rows ? Cond(true) : lt(row, element_count(row_extents_))),
            [&] { body(indices_at(b_, row_axes_, row_extents_, row)); });
}

/// Keeps vectors only where they will be aligned.
Walk TeamBlock::walk_of(Index axes, Shape extents, int64_t width) const {
  const bool whole = extents.back() % width == 0;
  const bool one_run = row_axes_.empty() && axes.size() == 1;
  const bool vectors = teams_.kind != Teams::Kind::Interleaved && (whole || one_run);
  return {std::move(axes), std::move(extents), vectors ? width : 1, whole};
}

/// The members of a team, and of the row's other teams if `in_pieces`, take the items in turn.
void TeamBlock::share_items(const Dim& thread, const Dim& items, bool in_pieces,
                            const LoopBuilder::LoopBody& body) {
  const Dim stride = in_pieces ? pieces_ * teams_.size : teams_.size;
  const Dim first = b_.let("first", (in_pieces ? piece_ * teams_.size : 0) + member_of(thread));
  b_.loop(Kind::Serial, "step", ceil_div(items - first, stride),
          [&](const Dim& step) { body(step * stride + first); });
}

Exprs TeamBlock::with_known(const Exprs& values, const Dim& thread) const {
  return replace(values, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Reduce) return Expr();
    const auto found = known_.find(first_component(node));
    return found == known_.end() ? Expr() : b_.read(found->second[node.component()], thread);
  });
}

TeamBlock::Buffers TeamBlock::reduce_row(const Expr& reduction, bool in_pieces) {
  const Buffers totals = registers_for(reduction);
  threads([&](const Dim& thread) {
    write(totals, thread, reduce_alone(reduction, thread, in_pieces));
  });
  if (teams_.kind != Teams::Kind::Interleaved) merge_in_warps(reduction, totals);
  if (teams_.kind != Teams::Kind::InWarp) merge_in_block(reduction, totals);
  return totals;
}

/// One thread's share of a row.
Exprs TeamBlock::reduce_alone(const Expr& reduction, const Dim& thread, bool in_pieces) {
  Index axes = reduction.bound();
  Shape extents = reduction.extents();
  if (const auto contiguous = contiguous_reduced_axis(reduction)) {
    std::swap(axes[*contiguous], axes.back());
    std::swap(extents[*contiguous], extents.back());
  }
  const Exprs terms = split_long_sums(with_known(values_of(reduction), thread));
  const Walk walk = walk_of(axes, extents, vector_width(terms, axes));

  Buffers lanes;
  for (const Expr& identity : reduction.identities()) {
    lanes.push_back(b_.local("lanes", identity.dtype(), walk.width));
    b_.loop(Kind::Unrolled, "lane", walk.width,
            [&](const Dim& lane) { b_.store(lanes.back(), lane, b_.lower(identity)); });
  }
  const bool has_spare_threads =
      teams_.count * teams_.size != block_threads && teams_.kind == Teams::Kind::Interleaved;
  const Cond works = has_spare_threads ? lt(member_of(thread), teams_.size) : Cond(true);
  with_row(thread, works, [&](const Substitution& row) {
    share_items(thread, walk.items(), in_pieces, [&](const Dim& item) {
      walk.visit(b_, item, [&](Substitution at, const Dim& lane) {
        at.insert(row.begin(), row.end());
        Exprs values = substitute(terms, at);
        for (Expr& value : values) value = b_.lower(value);
        write(lanes, lane, b_.combine(reduction, read(lanes, lane), values));
      });
    });
  });
  Exprs totals = read(lanes, 0);
  for (int64_t lane = 1; lane < walk.width; ++lane) {
    totals = b_.combine(reduction, totals, read(lanes, lane));
  }
  return totals;
}

/// Threads swap totals with partners ever further away, until each has that of its team or warp.
void TeamBlock::merge_in_warps(const Expr& reduction, const Buffers& totals) {
  const Buffers others = registers_for(reduction);
  for (int64_t distance = 1; distance < warp_threads; distance *= 2) {
    b_.branch(gt(teams_.size, distance), [&] {
      threads([&](const Dim& thread) {
        const Dim partner = thread + distance - thread / distance % 2 * 2 * distance;
        write(others, thread, read(totals, partner));
      });
      threads([&](const Dim& thread) {
        write(totals, thread, b_.combine(reduction, read(totals, thread), read(others, thread)));
      });
    });
  }
}

/// Each warp, or each thread if teams are interleaved, leaves its total in shared memory.
void TeamBlock::merge_in_block(const Expr& reduction, const Buffers& totals) {
  const int64_t alike = teams_.kind == Teams::Kind::Interleaved ? 1 : warp_threads;
  Buffers exchange;
  for (const Expr& value : reduction.values()) {
    const auto [found, is_new] = exchange_.try_emplace({exchange.size(), value.dtype()});
    if (is_new) {
      found->second = b_.buffer("exchange", Role::Shared, {value.dtype(), {block_threads / alike}});
    }
    exchange.push_back(found->second);
  }
  threads([&](const Dim& thread) {
    b_.branch(eq(thread % alike, 0),
              [&] { write(exchange, thread / alike, read(totals, thread)); });
  });
  threads([&](const Dim& thread) {
    const Dim team = b_.let("team", team_of(thread));
    const Exprs merged = read(exchange, team);
    b_.loop(Kind::Serial, "k", teams_.size / alike - 1, [&](const Dim& k) {
      const Exprs next =
          b_.combine(reduction, merged, read(exchange, (k + 1) * teams_.count + team));
      for (size_t i = 0; i < merged.size(); ++i) b_.assign(merged[i], next[i]);
    });
    write(totals, thread, merged);
  });
}

TeamBlock::Buffers TeamBlock::registers_for(const Expr& reduction) {
  Buffers buffers;
  for (const Expr& value : reduction.values()) {
    buffers.push_back(b_.buffer("total", Role::Private, {value.dtype(), {block_threads, 1}}));
  }
  return buffers;
}

Exprs TeamBlock::read(const Buffers& buffers, const Dim& offset) {
  Exprs values;
  for (const int64_t buffer : buffers) values.push_back(b_.declare(b_.read(buffer, offset)));
  return values;
}

void TeamBlock::write(const Buffers& buffers, const Dim& offset, const Exprs& values) {
  for (size_t i = 0; i < buffers.size(); ++i) b_.store(buffers[i], offset, values[i]);
}

}  // namespace supple::gpu

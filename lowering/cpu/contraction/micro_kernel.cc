// The micro-kernel of the CPU's contraction: the loops along K that sum one register tile.
//
//   for k:  for each row r and vector v:  sums[r][v] += broadcast(a[r, k]) * decode(b[k, v])
//
// A sum in blocks keeps its inner sums in the registers, and adds each block to the local buffer.

#include <algorithm>
#include <unordered_map>

#include "lowering/cpu/contraction/schedule.h"

namespace supple::cpu {
namespace {

/// Two multiply-adds start per cycle and each takes four, so this many must be independent.
constexpr int64_t busy_accumulators = 8;
/// Fewer trips round the innermost loop also let the processor predict its end.
constexpr int64_t steps_per_trip = 4;
/// An inner sum of no more steps is unrolled whole.
constexpr int64_t most_unrolled_block = 8;
/// About what one core reads from memory while a request is under way.
constexpr int64_t streamed_bytes_ahead = 1536;

/// Whether a part of what `Panel::read` gives comes from the panel alone.
bool is_of_columns(const Expr& value) {
  return value.uses(Panel::column_symbol()) &&
         std::ranges::all_of(post_order({value}), [](const Expr& node) {
           return node.kind() == Expr::Kind::Load ? node.uses(Panel::column_symbol())
                                                  : node.kind() != Expr::Kind::Variable;
         });
}

Index followed_by(Index run, const Dim& last) {
  run.push_back(last);
  return run;
}

}  // namespace

void ContractionSchedule::multiply_tile(const Place& place, int64_t height) {
  // A low tile splits its sums along the depth, to have enough of them under way.
  const int64_t size = height * tile_.vectors;
  const bool is_busy = size >= busy_accumulators || has_short_loop() || c_.is_in_blocks();
  const int64_t splits = is_busy ? 1 : size > 2 ? 2 : 4;
  const int64_t accumulators =
      b_.local("tile", c_.product.inner.dtype(), splits * height * tile_.columns());
  if (c_.is_in_blocks()) return multiply_blocks(place, height, accumulators);
  each_element(splits * size, [&](const Dim& i) { b_.store(accumulators, i, literal(dtype_, 0)); });
  b_.branch(gt(place.pass, 0), [&] {
    each_element(size, [&](const Dim& i) {
      b_.store(accumulators, i, b_.read(sums_buffer_, place.sums_offset + i));
    });
  });

  const std::vector<Row> rows = rows_from(place.row, height);
  each_run([&](const Index& run) { accumulate(place, rows, run, accumulators, splits); });

  auto total = [&](const Dim& i) {
    Expr sum = b_.read(accumulators, i);
    for (int64_t s = 1; s < splits; ++s)
      sum = sum + b_.read(accumulators, i + s * size * tile_.lanes);
    return sum;
  };
  auto directly = [&] {
    b_.loop(Kind::Unrolled, "r", height, [&](const Dim& r) {
      each_element(tile_.vectors, [&](const Dim& column) {
        finish(place.row + r, column,
               [&](int64_t /*sum*/) { return total(r * tile_.columns() + column); });
      });
    });
  };
  b_.branch(Cond(finishes_tiles_ && is_tall(height)) && is_full_panel(), directly, [&] {
    each_element(size,
                 [&](const Dim& i) { b_.store(sums_buffer_, place.sums_offset + i, total(i)); });
  });
}

void ContractionSchedule::multiply_blocks(const Place& place, int64_t height,
                                          int64_t accumulators) {
  const Expr& inner = c_.product.inner;
  const int64_t size = height * tile_.vectors;
  b_.branch(eq(place.pass, 0), [&] {
    each_element(size, [&](const Dim& i) {
      b_.store(sums_buffer_, place.sums_offset + i, literal(dtype_, 0));
    });
  });
  const Expr block_sum = variable(inner.dtype(), "block");
  const Expr term = replace(c_.sums[0].values()[0], inner, block_sum);
  const std::vector<Row> rows = rows_from(place.row, height);
  each_run([&](const Index& run) {
    each_element(size, [&](const Dim& i) { b_.store(accumulators, i, literal(inner.dtype(), 0)); });
    accumulate(place, rows, run, accumulators, 1);
    // The stores below would keep LLVM from loading each scale just once.
    std::unordered_map<Expr, Expr> held;
    const auto hold = [&](const Expr& node) {
      if (node.kind() != Expr::Kind::Load && !is_of_columns(node)) return Expr();
      Expr& value = held[node];
      if (!value) value = is_of_columns(node) ? hold_columns(node) : b_.declare(node);
      return value;
    };
    for (int64_t r = 0; r < height; ++r) {
      Substitution at = depth_at(place.pass, run);
      at.insert(rows[r].at.begin(), rows[r].at.end());
      const Expr in_row =
          replace(simplify({reader_->read(term, place.sum, at)}, b_.facts()), hold)[0];
      each_element(tile_.vectors, [&](const Dim& column) {
        const Dim i = r * tile_.columns() + column;
        const Expr value = replace(at_column(in_row, column), block_sum, b_.read(accumulators, i));
        b_.store(sums_buffer_, place.sums_offset + i,
                 b_.read(sums_buffer_, place.sums_offset + i) + value);
      });
    }
  });
}

Shape ContractionSchedule::pass_extents() const {
  Shape extents = c_.depth_extents;
  extents[0] = pass_length_;
  return extents;
}

bool ContractionSchedule::has_short_loop() const {
  return pass_extents().back().constant().value_or(short_loop) < short_loop;
}

Substitution ContractionSchedule::depth_at(const Dim& pass, const Index& position) const {
  Substitution at;
  for (size_t i = 0; i < position.size(); ++i)
    at[c_.depth[i].name()] = position[i] + (i == 0 ? pass * pass_length_ : 0);
  return at;
}

void ContractionSchedule::each_run(const std::function<void(const Index&)>& body) {
  Shape outer = pass_extents();
  outer.pop_back();
  b_.nest(Kind::Serial, "k", outer, body);
}

void ContractionSchedule::each_element(int64_t vectors,
                                       const std::function<void(const Dim&)>& body) {
  b_.loop(Kind::Unrolled, "v", vectors, [&](const Dim& v) {
    b_.loop(Kind::Vector, "lane", tile_.lanes, [&](const Dim& l) { body(v * tile_.lanes + l); });
  });
}

Expr ContractionSchedule::at_column(const Expr& value, const Dim& column) const {
  return substitute(value, {{Panel::column_symbol().name(), column}});
}

Expr ContractionSchedule::hold_columns(const Expr& value) {
  const int64_t held = b_.local("held", value.dtype(), tile_.columns());
  each_element(tile_.vectors,
               [&](const Dim& column) { b_.store(held, column, at_column(value, column)); });
  return b_.read(held, Panel::column_symbol());
}

ContractionSchedule::RowReader ContractionSchedule::read_run(const Row& row, const Dim& pass,
                                                             const Index& run) {
  const int64_t source = load_in(c_.rows).source();
  const auto window = [=, this](const Dim& inner, int64_t size) {
    const Substitution at = depth_at(pass, followed_by(run, inner));
    return b_.window(source, row.offset.substitute(at), size, row.valid.substitute(at));
  };
  if (has_long_runs(c_, sources_) && !row_valid_.constant()) {
    const int64_t whole = window(0, *pass_extents().back().constant());
    return [=, this](const Dim& inner) { return b_.read(whole, inner); };
  }
  if (row.valid != Cond(true))
    return [=, this](const Dim& inner) { return b_.read(window(inner, 1), 0); };
  const bool has_fixed_stride =
      row.offset.coefficient_of(c_.depth.back().name()).value_or(0).constant().has_value();
  return [=, this](const Dim& inner) {
    const Dim along = (row.offset - row.start).substitute(depth_at(pass, followed_by(run, inner)));
    // With a name, a symbolic step is worked out once for all rows.
    return b_.read(source, row.start + (has_fixed_stride ? along : b_.let_signed("along", along)));
  };
}

/// The innermost loop, along the last depth index.
void ContractionSchedule::accumulate(const Place& place, const std::vector<Row>& rows,
                                     const Index& run, int64_t accumulators, int64_t splits) {
  std::vector<RowReader> readers;
  for (const Row& row : rows) readers.push_back(read_run(row, place.pass, run));
  const Fn add = *c_.product.inner.simple_combiner();
  const Dim step_symbol = symbol("_step");
  Expr decoded = reader_->read(c_.product.columns, place.sum,
                               depth_at(place.pass, followed_by(run, step_symbol)));
  if (c_.panels.size() > 1 && place.weights != Weights::Kept) {
    // Scales and zero points are decoded once for the whole run.
    decoded = replace({decoded}, [&](const Expr& node) {
      const bool is_invariant = !node.uses(step_symbol) && is_of_columns(node);
      return is_invariant ? hold_columns(simplify({node}, b_.facts())[0]) : Expr();
    })[0];
  }

  auto step = [&](const Dim& inner, int64_t split) {
    const Index position = followed_by(run, inner);
    const Dim kept = flat_offset(position, pass_extents()) * tile_.columns();
    Expr columns = place.weights == Weights::Kept
                       ? b_.read(*decoded_, kept + Panel::column_symbol())
                       : substitute(decoded, {{step_symbol.name(), inner}});
    // The indices that unpack bits become constants of the unrolled loop.
    if (decodes_ && place.weights != Weights::Kept) columns = simplify({columns}, b_.facts())[0];
    if (place.weights == Weights::Keeping) {
      columns = hold_columns(columns);
      each_element(tile_.vectors, [&](const Dim& column) {
        b_.store(*decoded_, kept + column, at_column(columns, column));
      });
    }
    for (size_t r = 0; r < rows.size(); ++r) {
      const Expr term =
          place.is_exact
              ? read_term(c_.product.exact, place, rows[r], readers[r], position)
              : replace({c_.product.term}, [&, factor = readers[r](inner)](const Expr& node) {
                  return node == c_.rows ? factor : node == c_.product.columns ? columns : Expr();
                })[0];
      each_element(tile_.vectors, [&](const Dim& column) {
        const Dim i = (split * rows.size() + r) * tile_.columns() + column;
        b_.store(accumulators, i, call(add, {b_.read(accumulators, i), at_column(term, column)}));
      });
    }
  };
  const Dim extent = pass_extents().back();
  const bool is_unguarded = has_long_runs(c_, sources_) || rows[0].valid == Cond(true);
  const int64_t steps = count_unrolled_steps(place, std::ssize(rows), splits, is_unguarded);
  if (steps == 0) return;
  b_.loop(Kind::Serial, "k", extent / steps, [&](const Dim& k) {
    if (prefetches_) prefetch_columns(place, followed_by(run, k * steps), steps, std::ssize(rows));
    b_.loop(Kind::Unrolled, "k", steps / splits, [&](const Dim& i) {
      for (int64_t split = 0; split < splits; ++split) step(k * steps + i * splits + split, split);
    });
  });
  if (extent % steps != 0) {
    b_.loop(Kind::Serial, "k", extent % steps,
            [&](const Dim& k) { step(extent / steps * steps + k, 0); });
  }
}

int64_t ContractionSchedule::count_unrolled_steps(const Place& place, int64_t height,
                                                  int64_t splits, bool is_unguarded) const {
  const int64_t extent = pass_extents().back().constant().value_or(INT64_MAX);
  if (has_short_loop() || (c_.is_in_blocks() && extent <= most_unrolled_block)) return extent;
  if (!is_unguarded) return splits;
  // Weights of under 8 bits unpack with constant shifts only in whole trips.
  const int64_t shared =
      place.weights == Weights::Kept ? 1 : group_size(c_.columns, c_.depth.back());
  return std::max({splits, shared, is_tall(height) ? steps_per_trip : 2});
}

/// For one trip round the innermost loop, which starts at `position`.
void ContractionSchedule::prefetch_columns(const Place& place, const Index& position, int64_t steps,
                                           int64_t height) {
  const bool has_weights = sources_[c_.columns[0].source()].constant;
  if (height <= 2) {
    // So low a tile runs far ahead of its loads by itself, unless it decodes.
    if (has_weights && !c_.is_plain()) prefetch_stream(place, position, steps);
    return;
  }
  b_.branch(
      Cond(has_weights && place.weights != Weights::Kept) && has_one_tile_,
      [&] { prefetch_stream(place, position, steps); },
      [&] {
        b_.loop(Kind::Unrolled, "k", ceil_div(steps, 2), [&](const Dim& i) {
          Index later = position;
          later.back() = later.back() + i * 2;
          prefetch_next_pass(place, later);
        });
      });
}

/// For a tile that is the only one to read its weights: it fetches them just ahead of itself.
void ContractionSchedule::prefetch_stream(const Place& place, const Index& position,
                                          int64_t steps) {
  const int64_t element = size_of(c_.columns[0].dtype());
  const int64_t trip_bytes =
      steps * tile_.columns() * element / group_size(c_.columns, c_.depth.back());
  const Dim here =
      b_.facts().simplify(reader_->weights_offset(place.sum, depth_at(place.pass, position)));
  for (int64_t bytes = 0; bytes < trip_bytes; bytes += cache_line_bytes)
    b_.append(
        loops::Prefetch{c_.columns[0].source(), here + (streamed_bytes_ahead + bytes) / element});
}

/// The weights of the next pass follow these in memory. Each tile fetches a share of them, so that
/// they arrive while there is arithmetic to hide behind.
void ContractionSchedule::prefetch_next_pass(const Place& place, const Index& position) {
  if (!static_shape(c_.depth_extents)) return;
  const Shape extents = pass_extents();
  const Dim steps = element_count(extents);
  const Dim start = reader_->weights_offset(place.sum, depth_at(place.pass, Index(extents.size())));
  // Weights of under 8 bits have several steps in each element.
  const int64_t shared = group_size(c_.columns, c_.depth.back());
  const Dim ahead = (place.tile * steps + flat_offset(position, extents)) / shared;
  b_.append(loops::Prefetch{
      c_.columns[0].source(),
      b_.facts().simplify(start + steps * tile_.columns() / shared + ahead * prefetch_stride_)});
}

}  // namespace supple::cpu

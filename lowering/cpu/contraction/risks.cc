// Runs a contraction whose terms have a fast form that is right for nearly all rows.
//
//   sum(k, risk(a, k) == 0 ? fast : exact)   =>   if the tile has many risks: sums = sum(k, exact)
//                                                 else: sums = sum(k, fast)
//                                                       where there is one: sums += exact - fast
//
// The risk is the same for a whole panel, so it is tested with vectors along K, at a small part of
// the cost of the products. If it has the form `bits & screen`, with one screen for a whole run
// along K, rows whose screens are all 0 skip even that. form-words makes such terms, for
// `vpmaddubsw`, which saturates.

#include "lowering/cpu/contraction/schedule.h"

namespace supple::cpu {

Expr ContractionSchedule::read_term(const Expr& part, const Place& place, const Row& row,
                                    const RowReader& reader, const Index& position) {
  const Expr element = variable(c_.rows.dtype(), "row");
  Substitution at = depth_at(place.pass, position);
  at.insert(row.at.begin(), row.at.end());
  return replace(reader_->read(replace(part, c_.rows, element), place.sum, at), element,
                 reader(position.back()));
}

void ContractionSchedule::count_risks(const Place& place, int64_t height) {
  const std::vector<Row> rows = rows_from(place.row, height);
  const Expr& risk = c_.product.risk;
  const Expr screen = risk.is(Fn::And) ? risk.operands()[1] : Expr();
  if (!screen || screen.kind() != Expr::Kind::Load || screen.uses(c_.depth.back()))
    return test_rows(place, rows);
  const Expr bits = b_.declare(literal(DType::U32, 0));
  each_run([&](const Index& run) {
    for (const Row& row : rows) {
      Substitution at = depth_at(place.pass, run);
      at.insert(row.at.begin(), row.at.end());
      b_.assign(bits, call(Fn::Or, {bits, reader_->read(screen, place.sum, at)}));
    }
  });
  b_.branch(has_bits(bits), [&] { test_rows(place, rows); });
}

Cond ContractionSchedule::has_bits(const Expr& word) {
  return ne(b_.look_up(cast(DType::I64, cast(DType::Bool, word)), 2), 0);
}

void ContractionSchedule::test_rows(const Place& place, const std::vector<Row>& rows) {
  const int64_t counts = b_.local("counts", DType::U32, tile_.lanes);
  each_element(1, [&](const Dim& lane) { b_.store(counts, lane, literal(DType::U32, 0)); });
  each_run([&](const Index& run) {
    std::vector<RowReader> readers;
    for (const Row& row : rows) readers.push_back(read_run(row, place.pass, run));
    const auto test = [&](const Dim& first, const Dim& count) {
      b_.vector_loop(count, tile_.lanes, [&](const Dim& lane) {
        Index position = run;
        position.push_back(first + lane);
        Expr bits;
        for (size_t r = 0; r < rows.size(); ++r) {
          const Expr own = read_term(c_.product.risk, place, rows[r], readers[r], position);
          bits = bits ? call(Fn::Or, {bits, own}) : own;
        }
        b_.store(counts, lane, b_.read(counts, lane) + cast(DType::U32, cast(DType::Bool, bits)));
      });
    };
    const Dim extent = pass_extents().back();
    b_.loop(Kind::Serial, "k", extent / tile_.lanes,
            [&](const Dim& k) { test(k * tile_.lanes, tile_.lanes); });
    if (extent % tile_.lanes != 0) test(extent / tile_.lanes * tile_.lanes, extent % tile_.lanes);
  });
  b_.assign(risks_, combine_lanes(Fn::Add, counts));
}

Expr ContractionSchedule::combine_lanes(Fn fn, int64_t buffer) {
  for (int64_t half = tile_.lanes / 2; half >= 1; half /= 2) {
    b_.vector_loop(half, half, [&](const Dim& lane) {
      b_.store(buffer, lane, call(fn, {b_.read(buffer, lane), b_.read(buffer, lane + half)}));
    });
  }
  return b_.read(buffer, 0);
}

void ContractionSchedule::multiply_despite_risks(const Place& place, const Dim& height,
                                                 const std::function<void()>& multiply) {
  // A repair takes about as long as this many steps of a whole tile.
  constexpr int64_t steps_per_repair = 12;
  const Dim steps = element_count(pass_extents());
  const Dim risks = b_.look_up(cast(DType::I64, risks_), steps + 1);
  b_.branch(
      gt(risks, steps / steps_per_repair), [&] { multiply_exactly(place, height); },
      [&] {
        multiply();
        b_.branch(gt(risks, 0), [&] { repair_tile(place, height); });
      });
}

void ContractionSchedule::multiply_exactly(const Place& place, const Dim& height) {
  const auto multiply = [&](const Dim& first, int64_t count) {
    Place part = place;
    part.row = place.row + first;
    part.sums_offset = place.sums_offset + first * tile_.columns();
    part.is_exact = true;
    multiply_tile(part, count);
  };
  // Marked rows share the weights that these terms unpack, which take the registers of one row.
  const int64_t together = marks_ ? tile_.rows - 1 : 1;
  b_.loop(Kind::Serial, "r", height / together,
          [&](const Dim& i) { multiply(i * together, together); });
  if (together == 1) return;
  b_.loop(Kind::Serial, "r", height % together,
          [&](const Dim& r) { multiply(height / together * together + r, 1); });
}

void ContractionSchedule::repair_tile(const Place& place, const Dim& height) {
  const int64_t found = b_.local("found", DType::U32, tile_.lanes);
  const Expr error = c_.product.inner.values()[0] - c_.product.term;
  const Dim extent = pass_extents().back();
  const auto repair_run = [&](const Row& row, const Dim& sums, const Index& run) {
    const RowReader reader = read_run(row, place.pass, run);
    b_.loop(Kind::Serial, "k", ceil_div(extent, tile_.lanes), [&](const Dim& k) {
      const Dim count =
          extent % tile_.lanes == 0 ? tile_.lanes : min(extent - k * tile_.lanes, tile_.lanes);
      const auto read = [&](const Expr& part, const Dim& step) {
        Index position = run;
        position.push_back(k * tile_.lanes + step);
        return read_term(part, place, row, reader, position);
      };
      each_element(1, [&](const Dim& lane) { b_.store(found, lane, literal(DType::U32, 0)); });
      b_.vector_loop(count, tile_.lanes,
                     [&](const Dim& lane) { b_.store(found, lane, read(c_.product.risk, lane)); });
      b_.branch(has_bits(combine_lanes(Fn::Or, found)), [&] {
        b_.loop(Kind::Serial, "k", count, [&](const Dim& step) {
          const Expr missed = read(error, step);
          each_element(tile_.vectors, [&](const Dim& column) {
            b_.store(sums_buffer_, sums + column,
                     b_.read(sums_buffer_, sums + column) + at_column(missed, column));
          });
        });
      });
    });
  };
  b_.loop(Kind::Serial, "r", height, [&](const Dim& r) {
    const Row row = rows_from(place.row + r, 1)[0];
    each_run(
        [&](const Index& run) { repair_run(row, place.sums_offset + r * tile_.columns(), run); });
  });
}

}  // namespace supple::cpu

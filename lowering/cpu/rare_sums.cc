// Emits a small register tile for sums that seldom run, such as Winograd's direct fallback.

#include "lowering/cpu/rare_sums.h"

#include <algorithm>
#include <utility>
#include "transforms/analysis/contractions.h"

namespace supple::cpu {
namespace {

using Kind = LoopBuilder::Kind;

/// The register tile is one panel of columns by a line of neighbouring positions.
class RareSums {
 public:
  RareSums(LoopBuilder& builder, const ops::Compute& compute, const Contraction& contraction,
           const Sources& sources, const Placement& placement, const Target& target)
      : b_(builder),
        compute_(compute),
        c_(contraction),
        sum_(contraction.sums[0]),
        sources_(sources),
        placement_(placement),
        columns_(compute.shape[c_.column_axis]),
        tile_(choose_tile(target, sum_.dtype(), columns_)) {}

  void emit(const Index& corner, const std::vector<int64_t>& block) {
    int64_t along = std::ssize(block) - 1;
    while (along > 0 && block[along] == 1) --along;
    Shape lines;
    for (int64_t axis = 0; axis < along; ++axis)
      lines.push_back(block[axis] == 1 ? 1 : min(block[axis], compute_.shape[axis] - corner[axis]));
    const int64_t width = tile_.columns();
    totals_ = b_.local("totals", sum_.dtype(), block[along] * width);

    b_.loop(Kind::Serial, "panel", ceil_div(columns_, width), [&](const Dim& panel) {
      b_.nest(Kind::Serial, "line", lines, [&](const Index& line) {
        Index first = corner;
        for (int64_t axis = 0; axis < along; ++axis) first[axis] = first[axis] + line[axis];
        first[c_.column_axis] = panel * width;
        const Dim count = columns_ % width == 0 ? width : min(width, columns_ - panel * width);
        accumulate(first, along, block[along],
                   has_tiled_columns(c_, compute_.shape, sources_, tile_) ? width : count);
        b_.loop(Kind::Serial, "r", min(block[along], compute_.shape[along] - first[along]),
                [&](const Dim& r) { finish(moved(first, along, r), r * width, count); });
      });
    });
  }

 private:
  static Index moved(Index at, int64_t axis, const Dim& by) {
    at[axis] = at[axis] + by;
    return at;
  }

  void accumulate(const Index& first, int64_t along, int64_t length, const Dim& count) {
    // Only fixed offsets reach this buffer, so it lives in registers.
    const int64_t tile = b_.local("tile", sum_.dtype(), length * tile_.columns());
    using Update = std::function<Expr(int64_t row, const Dim& lane, const Expr& total)>;
    const auto store_each = [&](int64_t buffer, const Update& value) {
      for (int64_t r = 0; r < length; ++r) {
        b_.loop(Kind::Unrolled, "v", tile_.vectors, [&](const Dim& v) {
          const Dim lanes = count == tile_.columns()
                                ? tile_.lanes
                                : min(max(count - v * tile_.lanes, 0), tile_.lanes);
          b_.vector_loop(lanes, tile_.lanes, [&](const Dim& lane) {
            const Dim column = v * tile_.lanes + lane;
            const Dim offset = r * tile_.columns() + column;
            b_.store(buffer, offset, value(r, column, b_.read(tile, offset)));
          });
        });
      }
    };
    store_each(tile, [&](int64_t, const Dim&, const Expr&) { return literal(sum_.dtype(), 0); });

    // The tests of the padding go outermost. One serves a whole run, if the rows have those.
    const Expr& rows = load_in(c_.rows);
    const Cond inside = c_.rows.kind() == Expr::Kind::Guard ? c_.rows.condition() : Cond();
    Index indices = sum_.bound();
    std::ranges::stable_partition(indices, [&](const Dim& k) { return inside.uses(k.name()); });
    Shape runs;
    for (const Dim& k : indices)
      runs.push_back(sum_.extents()[std::ranges::find(sum_.bound(), k) - sum_.bound().begin()]);
    const int64_t run = has_long_runs(c_, sources_) ? *std::exchange(runs.back(), 1).constant() : 1;
    b_.nest(Kind::Serial, "k", runs, [&](const Index& depth) {
      const auto place = [&](const Index& at, const Dim& step) {
        Substitution here = at_index(at);
        for (size_t i = 0; i < depth.size(); ++i)
          here[indices[i].name()] = depth[i] + (i + 1 == depth.size() ? step : 0);
        return here;
      };
      std::vector<int64_t> windows;
      for (int64_t r = 0; r < length; ++r) {
        const Substitution here = place(moved(first, along, r), 0);
        windows.push_back(
            b_.window(rows.source(), offset_of(rows, sources_).substitute(here), run,
                      inside.substitute(here) && lt(first[along] + r, compute_.shape[along])));
      }
      b_.loop(Kind::Serial, "k", run, [&](const Dim& step) {
        store_each(tile, [&](int64_t r, const Dim& lane, const Expr& total) {
          const Exprs column = substitute(flatten_loads({c_.product.columns}, sources_),
                                          place(moved(first, c_.column_axis, lane), step));
          return total + b_.read(windows[r], step) * simplify(column, b_.facts())[0];
        });
      });
    });
    store_each(totals_, [](int64_t, const Dim&, const Expr& total) { return total; });
  }

  void finish(const Index& at, const Dim& totals_offset, const Dim& count) {
    b_.vector_loop(count, tile_.lanes, [&](const Dim& lane) {
      const Substitution here = at_index(moved(at, c_.column_axis, lane));
      const Exprs epilogue = replace(compute_.values, [&](const Expr& node) {
        if (node.kind() == Expr::Kind::Load) return flatten_loads({node}, sources_)[0];
        return node == sum_ ? b_.read(totals_, totals_offset + lane) : Expr();
      });
      b_.store_outputs(placement_.offset().substitute(here), substitute(epilogue, here));
    });
  }

  LoopBuilder& b_;
  const ops::Compute& compute_;
  const Contraction& c_;
  const Expr& sum_;
  const Sources& sources_;
  const Placement& placement_;
  Dim columns_;
  Tile tile_;
  int64_t totals_ = 0;
};

}  // namespace

void emit_rare_sums(LoopBuilder& builder, const ops::Compute& compute,
                    const Contraction& contraction, const Sources& sources,
                    const Placement& placement, const Target& target, const Index& corner,
                    const std::vector<int64_t>& block) {
  RareSums(builder, compute, contraction, sources, placement, target).emit(corner, block);
}

}  // namespace supple::cpu

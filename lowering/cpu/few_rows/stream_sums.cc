// The CPU's schedule for a few weighted sums over each chunk of keys, as split-sums makes them.
//
//   y[c, h, j] = sum(t in chunk c, p[h, t] * v[t, h / g, j])
//
//     =>   parallel c:
//            for a few t, for each h / g, for each tile of j:
//              registers[g, j] = totals[h, j];  add the terms;  store them back
//            y[c] = totals
//
// The g heads that share a value share its loads.

#include "lowering/cpu/few_rows/few_rows.h"

namespace supple::cpu {
namespace {

class StreamSums {
 public:
  StreamSums(const ops::Compute& compute, const FewRows& product, const Sources& sources,
             const Placement& placement, const Target& target)
      : width_(product.width),
        lanes_(target.vector_bytes / size_of(DType::F32)),
        loops_(compute, product, sources, placement, lanes_, 0,
               (target.vector_registers - 4) / tile_vectors),
        b_(loops_.builder()),
        registers_(b_.local("sums", DType::F32, loops_.tile_members() * tile_vectors * lanes_)) {}

  loops::Kernel build(int64_t most_keys) {
    loops_.each_task([&](const Dim& /*first*/, const Dim& /*columns*/) {
      loops_.each_head([&] { loops_.each_tile([&](const Dim& start) { clear(start); }); });
      const Dim keys = b_.let("keys", max(loops_.depth(), 0));
      b_.loop(Kind::Serial, "keys", ceil_div(keys, block_keys), [&](const Dim& block) {
        const Dim first = block * block_keys;
        const Dim count = b_.let("count", min(keys - first, block_keys));
        loops_.each_head([&] {
          loops_.prefetch(first, block_keys);
          loops_.each_tile([&](const Dim& start) { add_block(start, first, count); });
        });
      });
    });
    return loops_.finish("stream sums", most_keys);
  }

 private:
  using Kind = LoopBuilder::Kind;
  static constexpr int64_t block_keys = 8;
  static constexpr int64_t tile_vectors = 4;

  void clear(const Dim& start) {
    b_.vector_loop(loops_.tile_members() * loops_.pitch(), lanes_, [&](const Dim& i) {
      b_.store(loops_.totals(), start + i, literal(DType::F32, 0));
    });
  }

  void add_block(const Dim& start, const Dim& first_key, const Dim& keys) {
    const int64_t tile = tile_vectors * lanes_;
    b_.loop(Kind::Serial, "j", width_ / tile,
            [&](const Dim& j) { add_tile(start, first_key, keys, j * tile, tile); });
    if (width_ % tile != 0) add_tile(start, first_key, keys, width_ / tile * tile, width_ % tile);
  }

  void add_tile(const Dim& start, const Dim& first_key, const Dim& keys, const Dim& first_column,
                int64_t columns) {
    using Visit = std::function<void(int64_t member, const Dim& column, const Dim& sum)>;
    const auto each_sum = [&](const Visit& visit) {
      for (int64_t first = 0; first < columns; first += lanes_) {
        b_.vector_loop(std::min(lanes_, columns - first), lanes_, [&](const Dim& lane) {
          for (int64_t member = 0; member < loops_.tile_members(); ++member)
            visit(member, first_column + first + lane,
                  member * tile_vectors * lanes_ + first + lane);
        });
      }
    };
    each_sum([&](int64_t member, const Dim& column, const Dim& sum) {
      b_.store(registers_, sum, b_.read(loops_.totals(), start + member * loops_.pitch() + column));
    });
    b_.loop(Kind::Serial, "key", keys, [&](const Dim& i) {
      each_sum([&](int64_t member, const Dim& column, const Dim& sum) {
        const Expr weight = loops_.row_element(member, first_key + i);
        b_.store(registers_, sum,
                 b_.read(registers_, sum) + weight * loops_.column_element(column, first_key + i));
      });
    });
    each_sum([&](int64_t member, const Dim& column, const Dim& sum) {
      b_.store(loops_.totals(), start + member * loops_.pitch() + column, b_.read(registers_, sum));
    });
  }

  int64_t width_;
  int64_t lanes_;
  FewRowsLoops loops_;
  LoopBuilder& b_;
  int64_t registers_;
};

}  // namespace

std::optional<loops::Kernel> schedule_stream_sums(const ops::Compute& compute,
                                                  const Sources& sources,
                                                  const Placement& placement,
                                                  const Target& target) {
  // One running sum of more terms would round away too much.
  constexpr int64_t most_terms = 1024;
  const std::optional<FewRows> product = match_few_rows(compute, sources);
  if (!product || product->kind != FewRows::Kind::Sums || !product->is_in_chunks())
    return std::nullopt;
  const int64_t keys = Analyzer().bounds(product->sum.extents()[0]).high.value_or(INT64_MAX);
  if (keys > most_terms) return std::nullopt;
  return StreamSums(compute, *product, sources, placement, target).build(keys);
}

}  // namespace supple::cpu

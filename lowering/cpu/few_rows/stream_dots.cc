// The CPU's schedule for the dot products of a few rows with each of many keys.
//
//   s[h, t] = sum(k, q[h, k] * key[t, h / g, k])   =>   parallel chunk of t:
//                                                         for a few t, for each h / g:
//                                                           vector k:  partial[g, t] += q * key
//                                                           totals[h, t] = the sum of its lanes
//                                                         s[h, chunk] = epilogue(totals)
//
// The g heads that share a key share its loads. It costs adding up the lanes of each result.

#include "lowering/cpu/few_rows/few_rows.h"

namespace supple::cpu {
namespace {

class StreamDots {
 public:
  StreamDots(const ops::Compute& compute, const FewRows& product, const Sources& sources,
             const Placement& placement, const Target& target)
      : width_(product.width),
        lanes_(count_lanes(compute.values, target)),
        loops_(compute, product, sources, placement, lanes_, task_keys,
               (target.vector_registers - 4) / tile_keys),
        b_(loops_.builder()),
        sums_(loops_.tile_members() * tile_keys),
        partials_(b_.local("partial", DType::F32, sums_ * lanes_)) {}

  loops::Kernel build() {
    loops_.each_task([&](const Dim& first, const Dim& count) {
      b_.loop(Kind::Serial, "keys", ceil_div(count, tile_keys), [&](const Dim& block) {
        // Keys past the end repeat the last, and are not stored.
        Index keys;
        for (int64_t i = 0; i < tile_keys; ++i)
          keys.push_back(first + b_.let("key", min(block * tile_keys + i, count - 1)));
        loops_.each_head([&] {
          loops_.prefetch(first + block * tile_keys, tile_keys);
          loops_.each_tile([&](const Dim& start) {
            multiply(keys);
            add_up_lanes(start + block * tile_keys);
          });
        });
      });
    });
    return loops_.finish("stream dots", width_);
  }

 private:
  using Kind = LoopBuilder::Kind;
  static constexpr int64_t task_keys = 64;
  static constexpr int64_t tile_keys = 4;

  void each_partial(int64_t lanes, const std::function<void(const Dim&)>& body) {
    b_.loop(Kind::Unrolled, "v", sums_, [&](const Dim& v) {
      b_.vector_loop(lanes, lanes, [&](const Dim& lane) { body(v * lanes_ + lane); });
    });
  }

  void multiply(const Index& keys) {
    each_partial(lanes_, [&](const Dim& i) { b_.store(partials_, i, literal(DType::F32, 0)); });
    const auto step = [&](const Dim& first, int64_t count) {
      b_.vector_loop(count, lanes_, [&](const Dim& lane) {
        for (int64_t i = 0; i < sums_; ++i) {
          const int64_t members = loops_.tile_members();
          const Expr row = loops_.row_element(i % members, first + lane);
          const Expr key = loops_.column_element(keys[i / members], first + lane);
          b_.store(partials_, i * lanes_ + lane, b_.read(partials_, i * lanes_ + lane) + row * key);
        }
      });
    };
    b_.loop(Kind::Serial, "k", width_ / lanes_, [&](const Dim& v) { step(v * lanes_, lanes_); });
    if (width_ % lanes_ != 0) step(width_ / lanes_ * lanes_, width_ % lanes_);
  }

  void add_up_lanes(const Dim& start) {
    for (int64_t half = lanes_ / 2; half >= 1; half /= 2) {
      each_partial(half, [&](const Dim& i) {
        b_.store(partials_, i, b_.read(partials_, i) + b_.read(partials_, i + half));
      });
    }
    const int64_t members = loops_.tile_members();
    for (int64_t i = 0; i < sums_; ++i) {
      b_.store(loops_.totals(), start + i % members * loops_.pitch() + i / members,
               b_.read(partials_, i * lanes_));
    }
  }

  int64_t width_;
  int64_t lanes_;
  FewRowsLoops loops_;
  LoopBuilder& b_;
  int64_t sums_;
  int64_t partials_;
};

}  // namespace

std::optional<loops::Kernel> schedule_stream_dots(const ops::Compute& compute,
                                                  const Sources& sources,
                                                  const Placement& placement,
                                                  const Target& target) {
  const std::optional<FewRows> product = match_few_rows(compute, sources);
  if (!product || product->kind != FewRows::Kind::Dots) return std::nullopt;
  return StreamDots(compute, *product, sources, placement, target).build();
}

}  // namespace supple::cpu

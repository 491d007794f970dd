#include "support/builtins.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "support/builtins/selection.h"
#include "support/tensor.h"

namespace supple {
namespace {

using Arguments = std::span<const int64_t>;

template <class T>
T* pointer(int64_t address) {
  return reinterpret_cast<T*>(address);
}

/// The scratch memory holds a RankedRow for each row.
void sort_rows(Arguments a, RankedRow* scratch, Pacer& pacer) {
  const int64_t kept = a[5];
  OrderedRows x{static_cast<DType>(a[6]), pointer<std::byte>(a[0]), a[3], a[4], a[7] != 0};
  auto* next = pointer<int64_t>(a[1]);
  for (int64_t batch = 0; batch < a[2] && kept > 0; ++batch) {
    for (const RankedRow& each : select_first(x, kept, scratch, pacer)) *next++ = each.row;
    x.data += x.rows * x.width * size_of(x.dtype);
  }
}

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  explicit Box(const float* c)
      : low{std::min(c[0], c[2]), std::min(c[1], c[3])},
        high{std::max(c[0], c[2]), std::max(c[1], c[3])} {}

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Intersection over union.
  float overlap(const Box& other) const {
    const auto side = [&](int axis) {
      return std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
    };
    // One test for both axes is far easier to predict than one for each.
    if (std::min(side(0), side(1)) <= 0) return 0;
    const float shared = side(0) * side(1);
    return shared / (area() + other.area() - shared);
  }
};

/// The scratch memory holds a RankedRow for each box, and then as many boxes. It ranks only the
/// best scores, and more of them if those don't fill the limit.
void suppress_boxes(Arguments a, RankedRow* scratch, Pacer& pacer) {
  constexpr int64_t growth = 4;
  const float overlap_limit = *pointer<float>(a[2]);
  const float score_limit = *pointer<float>(a[3]);
  auto* next = pointer<int64_t>(a[4]);
  const int64_t classes = a[7];
  const int64_t count = a[8];
  const int64_t most = std::min(a[9], count);
  auto* chosen = reinterpret_cast<Box*>(scratch + count);
  for (int64_t list = 0; list < a[6] * classes; ++list) {
    const float* boxes = pointer<float>(a[0]) + list / classes * count * 4;
    const float* scores = pointer<float>(a[1]) + list * count;
    const OrderedRows by_score{DType::F32, reinterpret_cast<const std::byte*>(scores), count, 1,
                               true};
    pacer.count();
    int64_t taken = 0;
    int64_t seen = 0;
    for (int64_t wanted = most * growth; taken < most; wanted *= growth) {
      const auto ranked = select_first(by_score, wanted, scratch, pacer, score_limit);
      for (; seen < std::ssize(ranked) && taken < most; ++seen) {
        const int64_t i = ranked[seen].row;
        pacer.count(1 + taken);
        const Box box(boxes + 4 * i);
        auto hides = [&](const Box& better) { return better.overlap(box) > overlap_limit; };
        if (std::isnan(scores[i]) || std::any_of(chosen, chosen + taken, hides)) continue;
        std::construct_at(chosen + taken++, box);
        for (const int64_t part : {list / classes, list % classes, i}) *next++ = part;
      }
      if (seen < wanted) break;
    }
  }
  *pointer<int64_t>(a[5]) = (next - pointer<int64_t>(a[4])) / 3;
}

void draw_uniform(Arguments a, BuiltinState& state, Pacer& pacer) {
  const uint64_t seed = a[3] != 0 ? a[2] : std::random_device()();
  // Scrambling the seed keeps the draws of neighbouring seeds apart.
  std::mt19937_64 bits(std::mt19937_64(seed)() + state.draws++);
  // The middles of 2^52 equal steps.
  std::generate_n(pointer<double>(a[0]), a[1], [&] {
    pacer.count();
    return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52;
  });
}

}  // namespace

int64_t argument_count(Builtin builtin) {
  return std::array<int64_t, builtin_count>{8, 10, 4}[static_cast<size_t>(builtin)];
}

int64_t scratch_bytes(Builtin builtin, std::span<const int64_t> arguments) {
  const Arguments a = arguments;
  constexpr int64_t ranked = sizeof(RankedRow);
  switch (builtin) {
    case Builtin::SortRows: return a[2] == 0 || a[5] == 0 ? 0 : a[3] * ranked;
    case Builtin::SuppressBoxes: return a[6] == 0 ? 0 : a[8] * (ranked + int64_t{sizeof(Box)});
    case Builtin::DrawUniform: break;
  }
  return 0;
}

void run_builtin(Builtin builtin, std::span<const int64_t> arguments, BuiltinState& state,
                 void* scratch, const std::function<void()>& poll) {
  Pacer pacer(poll);
  const auto own = scratch ? nullptr : allocate_aligned(scratch_bytes(builtin, arguments));
  auto* ranked = static_cast<RankedRow*>(scratch ? scratch : own.get());
  switch (builtin) {
    case Builtin::SortRows: return sort_rows(arguments, ranked, pacer);
    case Builtin::SuppressBoxes: return suppress_boxes(arguments, ranked, pacer);
    case Builtin::DrawUniform: return draw_uniform(arguments, state, pacer);
  }
}

}  // namespace supple

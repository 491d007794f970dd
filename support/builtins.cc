#include "support/builtins.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "support/tensor.h"

namespace supple {
namespace {

using Arguments = std::span<const int64_t>;

template <class T>
T* pointer(int64_t address) {
  return reinterpret_cast<T*>(address);
}

/// Counts steps of a few nanoseconds, and polls after many.
class Pacer {
 public:
  explicit Pacer(const std::function<void()>& poll) : poll_(poll) {}

  void count(int64_t steps = 1) {
    if ((left_ -= steps) >= 0) [[likely]]
      return;
    left_ = steps_per_poll;
    poll_();
  }

 private:
  static constexpr int64_t steps_per_poll = 1 << 17;

  const std::function<void()>& poll_;
  int64_t left_ = steps_per_poll;
};

/// An integer that orders as the element does, with NaN last and both zeros alike.
int64_t sort_key(const Tensor& x, int64_t position) {
  if (!is_float(x.dtype()))
    return x.integer_at(position) ^ (x.dtype() == DType::U64 ? INT64_MIN : 0);
  const double value = x.float_at(position);
  const int64_t size = std::isnan(value) ? INT64_MAX : std::bit_cast<int64_t>(std::abs(value));
  return value < 0 ? -size : size;
}

/// The scratch memory holds an index for each row, and then a key for each element.
void sort_rows(Arguments a, int64_t* scratch, Pacer& pacer) {
  const int64_t batches = a[2];
  const int64_t rows = a[3];
  const int64_t width = a[4];
  const int64_t kept = a[5];
  const Tensor x(static_cast<DType>(a[6]), {}, pointer<void>(a[0]));  // a shape would allocate
  const int64_t flip = a[7] != 0 ? -1 : 0;
  if (batches == 0 || kept == 0) return;
  const std::span<int64_t> order(scratch, rows);
  int64_t* keys = scratch + rows;
  auto before = [&](int64_t i, int64_t j) {
    pacer.count(1 + width);
    for (int64_t k = 0; k < width; ++k) {
      if (keys[i * width + k] != keys[j * width + k])
        return keys[i * width + k] < keys[j * width + k];
    }
    return i < j;
  };
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (int64_t i = 0; i < rows * width; ++i) {
      pacer.count();
      keys[i] = sort_key(x, batch * rows * width + i) ^ flip;
    }
    std::iota(order.begin(), order.end(), 0);
    std::nth_element(order.begin(), order.begin() + kept - 1, order.end(), before);
    std::sort(order.begin(), order.begin() + kept, before);
    std::copy_n(order.begin(), kept, pointer<int64_t>(a[1]) + batch * kept);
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
    float shared = 1;
    for (const int axis : {0, 1}) {
      const float side =
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
      if (side <= 0) return 0;
      shared *= side;
    }
    return shared / (area() + other.area() - shared);
  }
};

/// The scratch memory holds an index for each box, and then as many boxes.
void suppress_boxes(Arguments a, int64_t* scratch, Pacer& pacer) {
  const float overlap_limit = *pointer<float>(a[2]);
  const float score_limit = *pointer<float>(a[3]);
  auto* next = pointer<int64_t>(a[4]);
  const int64_t classes = a[7];
  const int64_t count = a[8];
  auto* chosen = reinterpret_cast<Box*>(scratch + count);
  for (int64_t list = 0; list < a[6] * classes; ++list) {
    const float* boxes = pointer<float>(a[0]) + list / classes * count * 4;
    const float* scores = pointer<float>(a[1]) + list * count;
    size_t found = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (scores[i] > score_limit) scratch[found++] = i;
    }
    const std::span<int64_t> candidates(scratch, found);
    pacer.count(1 + count);
    std::ranges::sort(candidates, [&](int64_t i, int64_t j) {
      pacer.count();
      return std::pair(-scores[i], i) < std::pair(-scores[j], j);
    });
    int64_t taken = 0;
    for (const int64_t i : candidates) {
      if (taken >= a[9]) break;
      pacer.count(1 + taken);
      const Box box(boxes + 4 * i);
      auto hides = [&](const Box& better) { return better.overlap(box) > overlap_limit; };
      if (std::any_of(chosen, chosen + taken, hides)) continue;
      std::construct_at(chosen + taken++, box);
      for (const int64_t part : {list / classes, list % classes, i}) *next++ = part;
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
  constexpr int64_t index = sizeof(int64_t);
  switch (builtin) {
    case Builtin::SortRows: return a[2] == 0 || a[5] == 0 ? 0 : a[3] * (1 + a[4]) * index;
    case Builtin::SuppressBoxes: return a[6] == 0 ? 0 : a[8] * (index + int64_t{sizeof(Box)});
    case Builtin::DrawUniform: break;
  }
  return 0;
}

void run_builtin(Builtin builtin, std::span<const int64_t> arguments, BuiltinState& state,
                 void* scratch, const std::function<void()>& poll) {
  Pacer pacer(poll);
  const auto own = scratch ? nullptr : allocate_aligned(scratch_bytes(builtin, arguments));
  auto* words = static_cast<int64_t*>(scratch ? scratch : own.get());
  switch (builtin) {
    case Builtin::SortRows: return sort_rows(arguments, words, pacer);
    case Builtin::SuppressBoxes: return suppress_boxes(arguments, words, pacer);
    case Builtin::DrawUniform: return draw_uniform(arguments, state, pacer);
  }
}

}  // namespace supple

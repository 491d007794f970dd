#include "support/builtins.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "support/tensor.h"

namespace supple {
namespace {

using Arguments = std::span<const int64_t>;

template <class T>
T* pointer(int64_t address) {
  return reinterpret_cast<T*>(address);
}

/// An integer that orders as the element does, with NaN last and both zeros alike.
int64_t sort_key(const Tensor& x, int64_t position) {
  if (!is_float(x.dtype()))
    return x.integer_at(position) ^ (x.dtype() == DType::U64 ? INT64_MIN : 0);
  const double value = x.float_at(position);
  const int64_t size = std::isnan(value) ? INT64_MAX : std::bit_cast<int64_t>(std::abs(value));
  return value < 0 ? -size : size;
}

void sort_rows(Arguments a) {
  const int64_t batches = a[2];
  const int64_t rows = a[3];
  const int64_t width = a[4];
  const int64_t kept = a[5];
  const Tensor x(static_cast<DType>(a[6]), {batches, rows, width}, pointer<void>(a[0]));
  const int64_t flip = a[7] != 0 ? -1 : 0;
  std::vector<int64_t> keys(rows * width);
  std::vector<int64_t> order(rows);
  auto before = [&](int64_t i, int64_t j) {
    for (int64_t k = 0; k < width; ++k) {
      if (keys[i * width + k] != keys[j * width + k])
        return keys[i * width + k] < keys[j * width + k];
    }
    return i < j;
  };
  for (int64_t batch = 0; batch < batches && kept > 0; ++batch) {
    for (int64_t i = 0; i < rows * width; ++i)
      keys[i] = sort_key(x, batch * rows * width + i) ^ flip;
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

void suppress_boxes(Arguments a) {
  const float overlap_limit = *pointer<float>(a[2]);
  const float score_limit = *pointer<float>(a[3]);
  auto* next = pointer<int64_t>(a[4]);
  const int64_t classes = a[7];
  const int64_t count = a[8];
  std::vector<int64_t> candidates;
  std::vector<Box> chosen;
  for (int64_t list = 0; list < a[6] * classes; ++list) {
    const float* boxes = pointer<float>(a[0]) + list / classes * count * 4;
    const float* scores = pointer<float>(a[1]) + list * count;
    candidates.clear();
    for (int64_t i = 0; i < count; ++i) {
      if (scores[i] > score_limit) candidates.push_back(i);
    }
    std::ranges::stable_sort(candidates, std::greater(), [&](int64_t i) { return scores[i]; });
    chosen.clear();
    for (const int64_t i : candidates) {
      if (std::ssize(chosen) >= a[9]) break;
      const Box box(boxes + 4 * i);
      auto hides = [&](const Box& better) { return better.overlap(box) > overlap_limit; };
      if (std::ranges::any_of(chosen, hides)) continue;
      chosen.push_back(box);
      for (const int64_t part : {list / classes, list % classes, i}) *next++ = part;
    }
  }
  *pointer<int64_t>(a[5]) = (next - pointer<int64_t>(a[4])) / 3;
}

void draw_uniform(Arguments a, BuiltinState& state) {
  const uint64_t seed = a[3] != 0 ? a[2] : std::random_device()();
  const uint64_t draw = state.draws++;
  std::seed_seq words{seed, seed >> 32, draw, draw >> 32};
  std::mt19937_64 bits(words);
  // The middles of 2^52 equal steps.
  std::generate_n(pointer<double>(a[0]), a[1],
                  [&] { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; });
}

}  // namespace

int64_t argument_count(Builtin builtin) {
  return std::array<int64_t, builtin_count>{8, 10, 4}[static_cast<size_t>(builtin)];
}

void run_builtin(Builtin builtin, std::span<const int64_t> arguments, BuiltinState& state) {
  switch (builtin) {
    case Builtin::SortRows: return sort_rows(arguments);
    case Builtin::SuppressBoxes: return suppress_boxes(arguments);
    case Builtin::DrawUniform: return draw_uniform(arguments, state);
  }
}

}  // namespace supple

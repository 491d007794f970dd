// Selects the first rows of an order without sorting them all. Candidates gather in a list, which
// is cut back to the best whenever it is full. The worst of those then bounds what may still enter,
// so most rows of a long input are passed over, a vector at a time.

#include "support/builtins/selection.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "support/tensor.h"

namespace supple {
namespace {

/// Up to this many, the list is kept sorted, so the bound is as tight as it can be.
constexpr int64_t most_inserted = 16;
constexpr int64_t floats_per_test = 16;

int64_t key_of(float value) {
  const int32_t size = std::isnan(value) ? INT32_MAX : std::bit_cast<int32_t>(std::abs(value));
  return value < 0 ? -size : size;
}

int64_t key_at(const Tensor& x, int64_t position) {
  if (!is_float(x.dtype()))
    return x.integer_at(position) ^ (x.dtype() == DType::U64 ? INT64_MIN : 0);
  const double value = x.float_at(position);
  const int64_t size = std::isnan(value) ? INT64_MAX : std::bit_cast<int64_t>(std::abs(value));
  return value < 0 ? -size : size;
}

/// Whether none of the floats at `values` comes before `bound`. A NaN on either side says no.
bool are_all_behind(const float* values, float bound, bool descending) {
  using Floats = float __attribute__((vector_size(16)));
  using Flags = decltype(Floats() < Floats());
  const float sign = descending ? -1 : 1;
  Flags behind = ~Flags();
  for (int64_t i = 0; i < floats_per_test; i += sizeof(Floats) / sizeof(float)) {
    Floats some;
    std::memcpy(&some, values + i, sizeof(some));
    behind &= some * sign >= bound * sign;
  }
  const auto halves = std::bit_cast<std::array<int64_t, 2>>(behind);
  return (halves[0] & halves[1]) == -1;
}

/// `key` gives that of a row. `before` breaks the ties between keys.
template <class Key, class Before>
std::span<RankedRow> select(const OrderedRows& x, int64_t count, RankedRow* list, Pacer& pacer,
                            std::optional<float> bound, Key key, Before before) {
  const auto* floats =
      x.dtype == DType::F32 && x.width == 1 ? reinterpret_cast<const float*>(x.data) : nullptr;
  std::optional<RankedRow> worst;
  if (bound) worst = {key_of(*bound) ^ (x.descending ? -1 : 0), -1};
  int64_t size = 0;
  const auto paced = [&](const RankedRow& a, const RankedRow& b) {
    pacer.count();
    return before(a, b);
  };
  const auto tighten = [&] {
    size = count;
    worst = list[count - 1];
    if (floats) bound = floats[worst->row];
  };
  const auto offer = [&](const RankedRow& row) {
    if (worst && !before(row, *worst)) return;
    int64_t place = size++;
    for (; count <= most_inserted && place > 0 && before(row, list[place - 1]); --place)
      list[place] = list[place - 1];
    list[place] = row;
    if (count <= most_inserted) {
      if (size >= count) tighten();
    } else if (size == 2 * count) {
      std::nth_element(list, list + count - 1, list + size, paced);
      tighten();
    }
  };
  for (int64_t first = 0; first < x.rows; first += floats_per_test) {
    const int64_t end = std::min(first + floats_per_test, x.rows);
    pacer.count(floats_per_test * std::max<int64_t>(x.width, 1));
    if (floats && bound && end - first == floats_per_test &&
        are_all_behind(floats + first, *bound, x.descending)) {
      continue;
    }
    for (int64_t row = first; row < end; ++row) offer({key(row), row});
  }
  if (size > count) std::nth_element(list, list + count - 1, list + size, paced);
  size = std::min(size, count);
  if (count > most_inserted) std::sort(list, list + size, paced);
  return {list, list + size};
}

}  // namespace

std::span<RankedRow> select_first(const OrderedRows& x, int64_t count, RankedRow* scratch,
                                  Pacer& pacer, std::optional<float> bound) {
  if (count <= 0) return {};
  const int64_t flip = x.descending ? -1 : 0;
  const auto by_key = [](const RankedRow& a, const RankedRow& b) {
    return a.key != b.key ? a.key < b.key : a.row < b.row;
  };
  if (x.dtype == DType::F32 && x.width == 1) {
    const auto* floats = reinterpret_cast<const float*>(x.data);
    const auto key = [=](int64_t row) { return key_of(floats[row]) ^ flip; };
    return select(x, count, scratch, pacer, bound, key, by_key);
  }
  const Tensor elements(x.dtype, {}, const_cast<std::byte*>(x.data));  // a shape would allocate
  const auto key = [&](int64_t row, int64_t column = 0) {
    return x.width == 0 ? 0 : key_at(elements, row * x.width + column) ^ flip;
  };
  const auto by_columns = [&](RankedRow a, RankedRow b) {
    for (int64_t column = 1; a.key == b.key && column < x.width; ++column) {
      pacer.count();
      a.key = key(a.row, column);
      b.key = key(b.row, column);
    }
    return by_key(a, b);
  };
  return select(x, count, scratch, pacer, {}, key, by_columns);
}

}  // namespace supple

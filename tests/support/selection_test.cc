#include "support/builtins/selection.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "support/builtins.h"
#include "support/tensor.h"
#include "tests/support/helpers.h"

namespace supple {
namespace {

/// Few distinct values, so that there are ties, with NaN, the infinities and both zeros among them.
std::vector<float> tied_values(size_t count, int distinct) {
  const std::vector<float> special{NAN, INFINITY, -INFINITY, 0.F, -0.F};
  std::mt19937 bits(count);
  std::vector<float> values(count);
  for (float& value : values) {
    value = bits() % 40 == 0 ? special[bits() % special.size()]
                             : static_cast<float>(bits() % distinct) - 3;
  }
  return values;
}

std::vector<int64_t> stably_sorted(const std::vector<float>& values, bool descending) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
    const float low = values[descending ? j : i];
    const float high = values[descending ? i : j];
    return low < high || (std::isnan(high) && !std::isnan(low));
  });
  return order;
}

template <class T>
std::vector<int64_t> first_rows(const std::vector<float>& values, DType dtype, int64_t count,
                                bool descending) {
  const std::vector<T> typed(values.begin(), values.end());
  std::vector<RankedRow> scratch(values.size());
  const std::function<void()> poll = [] {};
  Pacer pacer(poll);
  const OrderedRows x{dtype, reinterpret_cast<const std::byte*>(typed.data()), std::ssize(typed), 1,
                      descending};
  std::vector<int64_t> rows;
  for (const RankedRow& each : select_first(x, count, scratch.data(), pacer))
    rows.push_back(each.row);
  return rows;
}

TEST(Selection, GivesTheStartOfAStableSort) {
  for (const int64_t size : {1, 15, 16, 33, 100, 1000}) {
    for (const int distinct : {7, 100000}) {
      const std::vector<float> values = tied_values(size, distinct);
      for (const bool descending : {false, true}) {
        for (const int64_t count : {0, 1, 2, 16, 17, 50, 99, 1000, 4000}) {
          std::vector<int64_t> expected = stably_sorted(values, descending);
          expected.resize(std::min(count, size));
          EXPECT_EQ(first_rows<float>(values, DType::F32, count, descending), expected);
          EXPECT_EQ(first_rows<double>(values, DType::F64, count, descending), expected);
        }
      }
    }
  }
}

TEST(Selection, SuppressionRanksMoreBoxesUntilItsLimitIsFilled) {
  // The best 990 boxes are all the same, and each of the others stands alone.
  constexpr int64_t count = 1000;
  std::vector<float> boxes;
  std::vector<float> scores;
  for (int i = 0; i < count; ++i) {
    const auto corner = static_cast<float>(i < 10 ? 2 * (i + 1) : 0);
    boxes.insert(boxes.end(), {corner, corner, corner + 1, corner + 1});
    scores.push_back(i == 8 ? NAN : static_cast<float>(i));
  }
  const auto chosen = [&](int64_t most, float least_score) {
    const float overlap = 0.5;
    std::vector<int64_t> rows(3 * count);
    int64_t found = 0;
    const auto at = [](const void* data) { return reinterpret_cast<int64_t>(data); };
    const std::vector<int64_t> arguments{at(boxes.data()),
                                         at(scores.data()),
                                         at(&overlap),
                                         at(&least_score),
                                         at(rows.data()),
                                         at(&found),
                                         1,
                                         1,
                                         count,
                                         most};
    BuiltinState state;
    run_builtin(Builtin::SuppressBoxes, arguments, state);
    std::vector<int64_t> numbers;
    for (int64_t i = 0; i < found; ++i) numbers.push_back(rows[3 * i + 2]);
    return numbers;
  };
  EXPECT_EQ(chosen(3, -1), (std::vector<int64_t>{999, 9, 7}));
  EXPECT_EQ(chosen(50, 5), (std::vector<int64_t>{999, 9, 7, 6}));
  EXPECT_EQ(chosen(50, NAN), std::vector<int64_t>());
}

}  // namespace
}  // namespace supple

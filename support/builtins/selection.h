#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "support/builtins/pacer.h"
#include "support/dtype.h"

namespace supple {

/// A dense matrix whose rows are ordered lexicographically. NaN is the largest value, both zeros
/// are alike, and equal rows keep their order.
struct OrderedRows {
  DType dtype;
  const std::byte* data;
  int64_t rows;
  int64_t width;
  bool descending;
};

struct RankedRow {
  /// Orders as the row's first element does.
  int64_t key;
  int64_t row;
};

/// The first `count` rows in order, at the start of `scratch`, which has room for all rows. With a
/// `bound`, f32 rows count only if their first element comes before it. It takes linear time, plus
/// that to sort the result.
std::span<RankedRow> select_first(const OrderedRows& x, int64_t count, RankedRow* scratch,
                                  Pacer& pacer, std::optional<float> bound = {});

}  // namespace supple

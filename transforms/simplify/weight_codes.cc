// Rounds weights to 8 or 4 bits, in plain loops, since the interpreter would take minutes.
//
// For 8 bits, a row's largest magnitude becomes 127. For 4 bits, a block's largest magnitude goes
// to the negative side, which has one level more, and the scale is the one of a few that gives the
// least squared error. Clipping that weight a little often repays itself in finer steps for the
// rest.

#include "transforms/simplify/weight_codes.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

namespace supple {
namespace {

using Reals = std::span<const float>;
using FourReals = float __attribute__((vector_size(16)));

constexpr float int4_zero_point = 8;

/// Calls `visit(number, row)` on each row in turn, until that gives false.
template <class Visit>
bool all_rows(const WeightRows& rows, const Visit& visit) {
  // A transposed matrix is read a cache line at a time.
  constexpr int64_t most_at_once = 16;
  const int64_t depth = rows.depth();
  const int64_t per_matrix = rows.weights.shape().end()[rows.is_transposed ? -1 : -2];
  std::vector<float> panel(rows.is_transposed ? most_at_once * depth : 0);
  for (int64_t first = 0; first < rows.count();) {
    const int64_t within = first % per_matrix;
    const int64_t count = std::min(most_at_once, per_matrix - within);
    const float* matrix = rows.weights.values<float>().data() + (first - within) * depth;
    for (int64_t k = 0; rows.is_transposed && k < depth; ++k) {
      for (int64_t i = 0; i < count; ++i)
        panel[i * depth + k] = matrix[k * per_matrix + within + i];
    }
    const float* start = rows.is_transposed ? panel.data() : matrix + within * depth;
    for (int64_t i = 0; i < count; ++i, ++first) {
      if (!visit(first, Reals(start + i * depth, depth))) return false;
    }
  }
  return true;
}

/// The element of the largest magnitude, with its sign.
float peak_of(Reals values) {
  float least = 0;
  float most = 0;
  for (const float value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  return most > -least ? most : least;
}

/// The integer from `low` to `high` that is nearest to each.
template <class Real>
Real nearest_level(Real x, float low, float high) {
  constexpr float drops_fraction = 0x1.8p23F;
  x = x > low ? x : low;
  x = x < high ? x : high;
  return (x + drops_fraction) - drops_fraction;
}

/// A scale too small to invert is for weights that are as good as 0.
float inverse_of_scale(float scale) { return std::abs(scale) < FLT_MIN ? 0 : 1 / scale; }

template <class Real>
Real nearest_int4(Real x) {
  return nearest_level(x, -int4_zero_point, int4_zero_point - 1);
}

/// The sum of the squared errors, in squared steps.
float int4_error(Reals block, float scale) {
  const float inverse = inverse_of_scale(scale);
  FourReals sums{};
  for (size_t k = 0; k < block.size(); k += 4) {
    FourReals steps;
    std::memcpy(&steps, &block[k], sizeof(steps));
    steps *= inverse;
    const FourReals errors = steps - nearest_int4(steps);
    sums += errors * errors;
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

float best_int4_scale(Reals block) {
  const float peak = peak_of(block);
  float best = 0;
  float least_error = HUGE_VALF;
  for (const float peak_level : {-8.0F, -7.0F, -7.4F, -7.7F, -8.3F, -8.6F}) {
    const float scale = bf16_to_float(float_to_bf16(peak / peak_level));
    if (inverse_of_scale(scale) == 0) continue;
    const float step = scale / peak;
    const float error = int4_error(block, scale) * step * step;
    if (error >= least_error) continue;
    least_error = error;
    best = scale;
  }
  return best;
}

/// Gives each block the scale `choose(block)`, and each weight the code `encode(weight / scale)`.
template <class Code, class Choose, class Encode>
WeightCodes round_blocks(const WeightRows& rows, int64_t block, const Choose& choose,
                         const Encode& encode) {
  const int64_t depth = rows.depth();
  const WeightCodes result{Tensor::uninitialized(dtype_of<Code>(), {rows.count(), depth}),
                           Tensor::uninitialized(DType::F32, {rows.count(), depth / block}),
                           Tensor::scalar(static_cast<Code>(encode(0)))};
  Code* code = result.codes.values<Code>().data();
  float* scale = result.scales.values<float>().data();
  all_rows(rows, [&](int64_t /*number*/, Reals row) {
    for (int64_t first = 0; first < depth; first += block) {
      const Reals weights = row.subspan(first, block);
      *scale = choose(weights);
      const float inverse = inverse_of_scale(*scale++);
      code = std::ranges::transform(weights, code, [inverse, encode](float weight) {
               return static_cast<Code>(encode(weight * inverse));
             }).out;
    }
    return true;
  });
  return result;
}

}  // namespace

WeightCodes round_to_int8(const WeightRows& rows) {
  return round_blocks<int8_t>(
      rows, rows.depth(), [](Reals row) { return std::abs(peak_of(row)) / INT8_MAX; },
      [](float steps) { return nearest_level(steps, -INT8_MAX, INT8_MAX); });
}

WeightCodes round_to_int4(const WeightRows& rows, int64_t block) {
  return round_blocks<uint8_t>(rows, block, best_int4_scale,
                               [](float steps) { return nearest_int4(steps) + int4_zero_point; });
}

bool has_rows(const Tensor& table, const WeightRows& rows) {
  if (!is_float(table.dtype()) || table.shape() != std::vector{rows.count(), rows.depth()})
    return false;
  return all_rows(rows, [&](int64_t number, Reals row) {
    int64_t position = number * std::ssize(row);
    return std::ranges::all_of(row, [&](float each) { return table.float_at(position++) == each; });
  });
}

}  // namespace supple

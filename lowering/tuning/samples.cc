// Picks the sizes at which the tuner measures, from ranges and buckets or from a shape log.

#include "lowering/tuning/samples.h"

#include <algorithm>
#include <cmath>

namespace supple::tuning {
namespace {

/// A prime, so that every stride visits every level.
constexpr int64_t levels = 7;

int64_t size_at_level(int64_t low, int64_t high, int64_t level) {
  if (level == levels - 1) return high;
  // Where both ends are multiples of a power of two, the model may well need such sizes.
  int64_t step = 1;
  while (step <= (high - low) / (levels - 1) / 2 && (low | high) % (2 * step) == 0) step *= 2;
  const double growth = static_cast<double>(high) / static_cast<double>(low);
  const double factor = std::pow(growth, static_cast<double>(level) / (levels - 1));
  const int64_t low_steps = low / step;
  return std::llround(static_cast<double>(low_steps) * factor) * step;
}

double volume_of(const SymbolValues& call) {
  double volume = 1;
  for (const auto& [name, size] : call) volume *= static_cast<double>(size);
  return volume;
}

}  // namespace

Samples sample_ranges(Ranges ranges, const Buckets& buckets) {
  std::vector<SymbolValues> bucketed(buckets.sizes.empty() ? 0 : 1);
  for (const auto& [name, sizes] : buckets.sizes) {
    if (sizes.empty()) continue;
    ranges.emplace(name, Interval{std::ranges::min(sizes), std::ranges::max(sizes)});
    std::vector<SymbolValues> combinations;
    for (const SymbolValues& others : bucketed) {
      for (const int64_t size : sizes) combinations.emplace_back(others)[name] = size;
    }
    combinations.resize(std::min<size_t>(combinations.size(), most_variants));
    bucketed = std::move(combinations);
  }

  // Each symbol walks its levels with a stride of its own, so that they don't all grow together.
  constexpr int64_t strides[] = {1, 3, 5, 2, 4, 6};
  std::vector<SymbolValues> spread(levels);
  size_t varying = 0;
  for (const auto& [name, range] : ranges) {
    if (!range.high) {
      fail("the range of {} has no upper end\nnote: give one, or tune with --shapes-from", name);
    }
    const int64_t low = std::min(std::max<int64_t>(range.low.value_or(1), 1), *range.high);
    const bool varies = low < *range.high;
    const int64_t stride = varies ? strides[varying++ % std::size(strides)] : 0;
    for (int64_t i = 0; i < levels; ++i)
      spread[i][name] = varies ? size_at_level(low, *range.high, i * stride % levels) : low;
  }

  Samples samples;
  for (const SymbolValues& sizes : spread) samples[sizes] = 1;
  for (size_t i = 0; i < bucketed.size(); ++i) {
    bucketed[i].insert(spread[i % levels].begin(), spread[i % levels].end());
    samples[bucketed[i]] = 1;
  }
  return samples;
}

Samples sample_calls(std::vector<SymbolValues> calls) {
  Samples samples;
  for (const SymbolValues& call : calls) samples[call] += 1;
  if (samples.size() <= levels) return samples;

  std::ranges::sort(calls);
  std::ranges::stable_sort(calls, {}, volume_of);
  samples.clear();
  for (int64_t i = 0; i < levels; ++i)
    samples[calls[(2 * i + 1) * calls.size() / (2 * levels)]] += 1;
  return samples;
}

}  // namespace supple::tuning

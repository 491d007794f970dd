#include "ir/ops/staged.h"

#include <algorithm>

namespace supple::ops {

Staged Staged::of(const std::vector<Compute>& stages, std::vector<int64_t> tile,
                  std::vector<int64_t> stored) {
  Staged staged{.tile = std::move(tile), .stored = std::move(stored)};
  for (const Compute& stage : stages) {
    staged.ranks.push_back(std::ssize(stage.shape));
    staged.sizes.insert(staged.sizes.end(), stage.shape.begin(), stage.shape.end());
    staged.values.insert(staged.values.end(), stage.values.begin(), stage.values.end());
  }
  return staged;
}

std::vector<Compute> Staged::stages() const {
  if (ranks.empty() || ranks.size() > most_stages || values.size() < ranks.size()) {
    fail("it needs 1 to {} stages, and a value for each", most_stages);
  }
  std::vector<Compute> all;
  auto next = sizes.begin();
  for (const int64_t rank : ranks) {
    if (rank < 0 || rank > sizes.end() - next) fail("the sizes don't fit the ranks");
    const auto first = values.begin() + std::ssize(all);
    const bool is_last = all.size() + 1 == ranks.size();
    all.push_back({{next, next + rank}, {first, is_last ? values.end() : first + 1}});
    next += rank;
  }
  if (tile.size() != ranks.back() || std::ranges::any_of(tile, [](int64_t n) { return n < 0; })) {
    fail("the tile needs a size for each axis of the results");
  }
  int64_t previous = -1;
  for (const int64_t stage : stored) {
    if (stage <= previous || stage + 1 >= std::ssize(all))
      fail("the stored stages must be in order, and come before the last");
    previous = stage;
  }
  return all;
}

std::vector<Operand> Staged::define(Definition& d, std::vector<Operand> sources) const {
  const size_t inputs = sources.size();
  std::vector<Operand> results;
  for (const Compute& stage : stages()) {
    results = stage.define(d, sources);
    sources.push_back(results[0]);
  }
  if (has_windows) {
    const auto broadcasts = [](const Dim& size, const Dim& full) {
      return size == 1 || size == full;
    };
    const auto is_window = [&](const Operand& bound) {
      return bound.dtype == DType::I64 &&
             std::ranges::equal(bound.shape, results[0].shape, broadcasts);
    };
    if (inputs < 2 || !stored.empty() || !is_window(sources[inputs - 2]) ||
        !is_window(sources[inputs - 1]))
      fail("windows need two i64 inputs with the results' axes, and no stored stage");
  }
  for (const int64_t stage : stored) results.push_back(sources[inputs + stage]);
  return results;
}

}  // namespace supple::ops

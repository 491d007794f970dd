// Searches for the order in which to place buffers in an arena. Every order is valid at all sizes,
// so it picks the one that keeps the arena smallest over sampled sizes, which the size hints
// supply.

#include "transforms/memory/arena_order.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <unordered_map>

namespace supple {
namespace {

using Order = std::vector<size_t>;

constexpr size_t sample_count = 24;
/// Far above any real size, and far enough below the largest float to add up.
constexpr double largest_size = 1e30;
/// A stack that is this close to the least possible height is good enough.
constexpr float height_tolerance = 0.02F;
/// Bounds the search by the number of conflicts that it visits, so that builds are reproducible.
constexpr int64_t most_visits = 10'000'000;
constexpr int64_t most_fruitless_moves_per_buffer = 40;

/// One number for each sampled setting of the symbols.
using Samples = std::array<float, sample_count>;

/// First all symbols alike, then each at random.
std::vector<SymbolValues> sample_settings(const Shape& sizes, const SizeHints& hints,
                                          std::mt19937& random) {
  constexpr size_t steps = SizeHints::spread_count;
  SymbolValues setting;
  for (const Dim& size : sizes) {
    for (const std::string& name : size.symbols()) setting[name] = 0;
  }
  std::vector<SymbolValues> settings;
  for (size_t i = 0; i < sample_count; ++i) {
    for (auto& [name, value] : setting) {
      value = hints.spread(name)[i < steps ? i : random() % steps];
    }
    settings.push_back(setting);
  }
  return settings;
}

class StackingSearch {
 public:
  StackingSearch(const Shape& sizes, const Conflicts& conflicts, const SizeHints& hints)
      : conflicts_(conflicts), sizes_(sizes.size()), tops_(sizes.size()) {
    const std::vector<SymbolValues> settings = sample_settings(sizes, hints, random_);
    std::unordered_map<Dim, Samples> known;
    for (size_t i = 0; i < sizes.size(); ++i) {
      auto [entry, added] = known.try_emplace(sizes[i]);
      for (size_t s = 0; added && s < sample_count; ++s) {
        entry->second[s] =
            static_cast<float>(std::min(approximate_size(sizes[i], settings[s]), largest_size));
      }
      sizes_[i] = entry->second;
    }
    scale_to_most_live();
  }

  Order run() {
    Order best;
    float least = 0;
    for (size_t s = sample_count; s-- > 0 && (best.empty() || (least > 0 && has_budget()));) {
      Order order = pack_greedily(s);
      if (const float cost = excess(order); best.empty() || cost < least) {
        best = std::move(order);
        least = cost;
      }
    }
    return improve(std::move(best));
  }

 private:
  bool has_budget() const { return visits_ < most_visits; }

  /// From then on, the lowest that a stack can be is 1.
  void scale_to_most_live() {
    for (size_t s = 0; s < sample_count; ++s) {
      float most = 1;
      for (size_t i = 0; i < sizes_.size(); ++i) {
        float live = sizes_[i][s];
        for (const size_t other : conflicts_[i]) live += other < i ? sizes_[other][s] : 0;
        most = std::max(most, live);
      }
      for (Samples& size : sizes_) size[s] /= most;
    }
  }

  /// For one setting: the largest first, each in the lowest gap that holds it.
  Order pack_greedily(size_t s) {
    Order order(sizes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return -sizes_[i][s]; });
    std::vector<double> offsets(order.size(), -1);
    for (const size_t i : order) {
      std::vector<std::pair<double, double>> taken;
      for (const size_t other : conflicts_[i]) {
        if (offsets[other] >= 0) taken.emplace_back(offsets[other], sizes_[other][s]);
      }
      std::ranges::sort(taken);
      visits_ += std::ssize(taken);
      offsets[i] = 0;
      for (const auto& [start, size] : taken) {
        if (offsets[i] + sizes_[i][s] * (1 - 1e-5) <= start) break;
        offsets[i] = std::max(offsets[i], start + size);
      }
    }
    std::ranges::stable_sort(order, {}, [&](size_t i) { return offsets[i]; });
    return order;
  }

  /// Every buffer that sticks out counts, so that mending one of several equal layers shows.
  float excess(const Order& order) {
    std::ranges::fill(tops_, Samples{});
    too_high_.clear();
    float total = 0;
    for (const size_t i : order) {
      Samples top{};
      for (const size_t other : conflicts_[i]) {
        for (size_t s = 0; s < sample_count; ++s) top[s] = std::max(top[s], tops_[other][s]);
      }
      float over = 0;
      for (size_t s = 0; s < sample_count; ++s) {
        top[s] += sizes_[i][s];
        const float by = std::max(top[s] - 1 - height_tolerance, 0.0F);
        over += by * by;
      }
      tops_[i] = top;
      if (over > 0) too_high_.push_back(i);
      total += over;
      visits_ += std::ssize(conflicts_[i]) + 1;
    }
    return total;
  }

  /// Moves a buffer near one that sticks out past a neighbour, and keeps what is no worse.
  Order improve(Order order) {
    float least = excess(order);
    Order culprits = too_high_;
    const int64_t patience = most_fruitless_moves_per_buffer * std::ssize(order);
    for (int64_t fruitless = 0; least > 0 && fruitless < patience && has_budget(); ++fruitless) {
      Order changed = order;
      size_t moved = pick(culprits);
      for (auto moves = 1 + random_() % 3; moves > 0; --moves) {
        while (random_() % 3 != 0) moved = pick(conflicts_[moved]);
        std::erase(changed, moved);
        const auto beside = std::ranges::find(changed, pick(conflicts_[moved]));
        changed.insert(beside + static_cast<int>(random_() % 2), moved);
      }
      const float cost = excess(changed);
      if (cost > least) continue;
      if (cost < least) fruitless = 0;
      least = cost;
      order = std::move(changed);
      culprits = too_high_;
    }
    return order;
  }

  size_t pick(const Order& among) { return among[random_() % among.size()]; }

  const Conflicts& conflicts_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): builds must be reproducible
  std::vector<Samples> sizes_;
  std::vector<Samples> tops_;
  Order too_high_;
  int64_t visits_ = 0;
};

}  // namespace

std::vector<size_t> choose_stacking(const Shape& sizes, const Conflicts& conflicts,
                                    const SizeHints& hints) {
  return StackingSearch(sizes, conflicts, hints).run();
}

}  // namespace supple

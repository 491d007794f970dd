// Searches one kernel's knobs, one at a time, and turns the winners at each size into a rule.

#include "lowering/tuning/search.h"

#include <algorithm>
#include <cmath>

namespace supple::tuning {
namespace {

/// A candidate must win by the margin in that many builds, or by the wide one in one build fewer.
constexpr int64_t confirming_builds = 3;
constexpr double margin = 0.03;
constexpr double wide_margin = 0.08;
/// The share of the kernel's time that a further variant must save.
constexpr double variant_price = 0.005;

/// Each candidate's cost at each size, in the order of the shares.
using Costs = std::map<Settings, std::vector<double>>;

struct Priced {
  Rule rule;
  double cost = INFINITY;
};

/// Finds the best rule whose thresholds are on one product of symbols.
class Partition {
 public:
  Partition(const Shares& shares, const Costs& costs, std::vector<int64_t> symbols)
      : costs_(costs), symbols_(std::move(symbols)) {
    size_t position = 0;
    for (const auto& [sizes, share] : shares) {
      double product = 1;
      for (const int64_t symbol : symbols_) product *= static_cast<double>(sizes[symbol]);
      groups_[product].push_back(position++);
      price_ += variant_price * share;
    }
  }

  Priced best() const { return best_from(groups_.begin(), 3); }

 private:
  using Groups = std::map<double, std::vector<size_t>>;

  Priced best_from(Groups::const_iterator first, int variants) const {
    Priced best;
    std::vector<double> sums(costs_.size());
    for (auto group = first; group != groups_.end(); ++group) {
      auto sum = sums.begin();
      for (const auto& [settings, costs] : costs_) {
        for (const size_t position : group->second) *sum += costs[position];
        ++sum;
      }
      const auto least = std::ranges::min_element(sums);
      Priced whole{{{std::next(costs_.begin(), least - sums.begin())->first}}, *least};
      if (const auto next = std::next(group); next != groups_.end()) {
        if (variants == 1) continue;
        const Priced rest = best_from(next, variants - 1);
        whole.rule[0].symbols = symbols_;
        whole.rule[0].limit = static_cast<int64_t>(std::sqrt(group->first * next->first));
        whole.rule.insert(whole.rule.end(), rest.rule.begin(), rest.rule.end());
        whole.cost += price_ + rest.cost;
      }
      if (whole.cost < best.cost) best = std::move(whole);
    }
    return best;
  }

  const Costs& costs_;
  std::vector<int64_t> symbols_;
  /// The positions of the sizes, by the product's value.
  Groups groups_;
  double price_ = 0;
};

Rule choose_rule(const Shares& shares, const Costs& costs) {
  std::vector<int64_t> known;
  for (int64_t symbol = 0; symbol < shares.begin()->first.size(); ++symbol) {
    if (std::ranges::all_of(shares, [&](const auto& use) { return use.first[symbol] >= 0; }))
      known.push_back(symbol);
  }
  Priced best = Partition(shares, costs, known).best();
  for (const int64_t symbol : known) {
    Priced other = Partition(shares, costs, {symbol}).best();
    if (other.cost < best.cost) best = std::move(other);
  }
  if (best.rule.back().settings.empty()) best.rule.pop_back();
  return best.rule;
}

}  // namespace

Search::Search(Shares shares, Schedule schedule, Rule earlier, Trials trials)
    : shares_(std::move(shares)),
      schedule_(std::move(schedule)),
      earlier_(std::move(earlier)),
      trials_(std::move(trials)) {
  std::erase_if(trials_, [&](const auto& entry) {
    const auto& [settings, trial] = entry;
    return settings.empty() || (trial.builds > 0 && trial.ratios.size() != shares_.size());
  });
}

std::optional<Settings> Search::next() {
  auto is_new = [&](const Settings& settings) {
    if (!is_open(settings)) return false;
    const std::string& code = scheduled(settings).code;
    const bool is_known =
        code == scheduled({}).code || std::ranges::any_of(scheduled_, [&](const auto& other) {
          return other.second.code == code && trials_.contains(other.first);
        });
    if (is_known) redundant_.insert(settings);
    return !is_known;
  };
  for (const Variant& variant : earlier_) {
    if (is_new(variant.settings)) return variant.settings;
  }
  if (const std::vector<Settings> again = unconfirmed(); !again.empty()) return again[0];
  for (const Settings& settings : neighbours()) {
    if (is_new(settings)) return settings;
  }
  return std::nullopt;
}

void Search::report(const Settings& settings, const std::vector<double>& ratios) {
  Trial& trial = trials_[settings];
  trial.builds += 1;
  trial.ratios.resize(ratios.size());
  for (size_t i = 0; i < ratios.size(); ++i) trial.ratios[i] = std::max(trial.ratios[i], ratios[i]);
}

Rule Search::rule() const {
  const std::vector<Settings> pending = unconfirmed();
  const bool is_judged = std::ranges::none_of(earlier_, [&](const Variant& variant) {
    return is_open(variant.settings) || std::ranges::count(pending, variant.settings) > 0;
  });
  const bool is_wrong = std::ranges::any_of(earlier_, [&](const Variant& variant) {
    return trials_.contains(variant.settings) && trials_.at(variant.settings).builds == 0;
  });
  return is_judged || is_wrong ? best_rule(false) : earlier_;
}

Rule Search::best_rule(bool hopeful) const {
  Costs costs;
  auto add = [&](const Settings& settings, const std::vector<double>& ratios, double doubt) {
    auto ratio = ratios.begin();
    for (const auto& [sizes, share] : shares_)
      costs[settings].push_back(share * (*ratio++ + doubt));
  };
  add({}, std::vector<double>(shares_.size(), 1), 0);
  for (const auto& [settings, trial] : trials_) {
    if (trial.builds >= (hopeful ? 1 : confirming_builds)) {
      add(settings, trial.ratios, margin);
    } else if (trial.builds == confirming_builds - 1) {
      add(settings, trial.ratios, wide_margin);
    }
  }
  return choose_rule(shares_, costs);
}

std::vector<Settings> Search::unconfirmed() const {
  std::vector<Settings> found;
  for (const Variant& variant : best_rule(true)) {
    if (!variant.settings.empty() && trials_.at(variant.settings).builds < confirming_builds)
      found.push_back(variant.settings);
  }
  return found;
}

std::vector<Settings> Search::neighbours() {
  std::vector<Settings> bases{{}};
  for (const Variant& variant : best_rule(false)) bases.push_back(variant.settings);

  // First come changes that won alone, then untried ones of the knobs that were tried least.
  auto rank = [&](const std::string& knob, int64_t value) -> int64_t {
    const auto alone = trials_.find({{knob, value}});
    if (alone == trials_.end()) {
      return std::ranges::count_if(trials_, [&](const auto& t) { return t.first.contains(knob); });
    }
    const bool won =
        alone->second.builds > 0 && std::ranges::min(alone->second.ratios) < 1 - margin;
    return won ? -1 : INT64_MAX;
  };
  std::multimap<int64_t, Settings> ranked;
  for (const Settings& base : bases) {
    for (const auto& [name, knob] : scheduled(base).knobs) {
      for (const int64_t value : knob.others) {
        Settings changed = base;
        changed[name] = value;
        ranked.emplace(rank(name, value), std::move(changed));
      }
    }
  }
  std::vector<Settings> ordered;
  for (auto& entry : ranked) ordered.push_back(std::move(entry.second));
  return ordered;
}

bool Search::is_open(const Settings& settings) const {
  return !settings.empty() && !trials_.contains(settings) && !redundant_.contains(settings);
}

const Search::Scheduled& Search::scheduled(const Settings& settings) {
  auto found = scheduled_.find(settings);
  if (found == scheduled_.end()) found = scheduled_.emplace(settings, schedule_(settings)).first;
  return found->second;
}

}  // namespace supple::tuning

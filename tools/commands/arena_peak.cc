#include "tools/commands/arena_peak.h"

#include <map>
#include <set>

#include "ir/text.h"
#include "tools/commands/flag_values.h"
#include "tools/commands/inputs.h"

namespace supple::tools {
namespace {

constexpr int64_t infinite = INT64_MAX;
constexpr int most_splits = 200;

class ArenaFormula {
 public:
  explicit ArenaFormula(const std::vector<vm::Formula>& formulas) {
    std::set<std::string> defined;
    for (const vm::Formula& formula : formulas) {
      Part& part = parts_.emplace_back(Part{formula.name, {}});
      for (const std::string& text : formula.choices) {
        for (const std::string& name : part.choices.emplace_back(parse_dim(text)).symbols()) {
          if (!defined.contains(name)) symbols_.insert(name);
        }
      }
      defined.insert(formula.name);
    }
  }

  const std::set<std::string>& symbols() const { return symbols_; }

  int64_t value_at(SymbolValues values) const {
    int64_t most = 0;
    for (const Part& part : parts_) {
      most = 0;
      for (const Dim& choice : part.choices) most = std::max(most, choice.evaluate(values));
      values[part.name] = most;
    }
    return most;
  }

  int64_t upper_bound(const Ranges& box) const {
    Analyzer analyzer;
    auto confine = [&](const std::string& name, int64_t low, int64_t high) {
      analyzer.assume(ge(symbol(name), low));
      if (high != infinite) analyzer.assume(le(symbol(name), high));
    };
    for (const auto& [name, range] : box) {
      confine(name, range.low.value_or(0), range.high.value_or(infinite));
    }
    int64_t high = 0;
    for (const Part& part : parts_) {
      int64_t low = high = 0;
      for (const Dim& choice : part.choices) {
        const Interval bounds = analyzer.bounds(choice);
        low = std::max(low, bounds.low.value_or(0));
        high = std::max(high, bounds.high.value_or(infinite));
      }
      confine(part.name, low, high);
    }
    return high;
  }

 private:
  struct Part {
    std::string name;
    std::vector<Dim> choices;
  };

  std::vector<Part> parts_;
  std::set<std::string> symbols_;
};

/// Finds the peak over a finite box. Bounds are tighter over smaller boxes, so this halves the one
/// with the highest bound until no bound passes a value that was seen.
void search(const ArenaFormula& formula, const Ranges& whole, ArenaPeak& peak) {
  auto width = [](const auto& entry) { return *entry.second.high - *entry.second.low; };
  int64_t best = 0;
  std::multimap<int64_t, Ranges, std::greater<>> open;
  auto visit = [&](const Ranges& box) {
    SymbolValues corner;
    for (const auto& [name, range] : box) corner[name] = *range.high;
    best = std::max(best, formula.value_at(corner));
    if (std::ranges::any_of(box, width)) open.emplace(formula.upper_bound(box), box);
  };
  auto is_settled = [&] { return open.empty() || open.begin()->first <= best; };

  visit(whole);
  for (int splits = 0; splits < most_splits && !is_settled(); ++splits) {
    Ranges box = std::move(open.extract(open.begin()).mapped());
    Interval& widest = std::ranges::max_element(box, std::less(), width)->second;
    const int64_t low = *widest.low;
    const int64_t high = *widest.high;
    const int64_t middle = low + (high - low) / 2;
    for (const Interval& half : {Interval{low, middle}, Interval{middle + 1, high}}) {
      widest = half;
      visit(box);
    }
  }
  peak.reached = is_settled();
  peak.bytes = peak.reached ? best : open.begin()->first;
}

Ranges within_declared(const vm::FunctionInfo& function, Ranges ranges) {
  for (const auto& [name, range] : ranges) check_symbol(function.params, name);
  for (const auto& [name, low, high] : function.ranges) {
    Interval& range = ranges[name];
    const Interval both{std::max(range.low, low), range.high && high ? std::min(range.high, high)
                                                                     : std::max(range.high, high)};
    if (both.low > both.high.value_or(infinite)) {
      fail("{} = {} is outside the range {} that the model was compiled for", name,
           range_text(range), range_text({low, high}));
    }
    range = both;
  }
  return ranges;
}

}  // namespace

std::optional<int64_t> value_of(const std::vector<vm::Formula>& formulas, SymbolValues& sizes) {
  const ArenaFormula formula(formulas);
  std::erase_if(sizes, [&](const auto& size) { return !formula.symbols().contains(size.first); });
  if (sizes.size() < formula.symbols().size()) return std::nullopt;
  try {
    return formula.value_at(sizes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

ArenaPeak find_arena_peak(const vm::FunctionInfo& function, const Ranges& ranges) {
  ArenaPeak peak{.over = within_declared(function, ranges)};
  const ArenaFormula formula(function.arena);
  const std::vector<vm::InputSymbol> inputs = vm::input_symbols(function.params);
  Ranges box;
  for (const std::string& name : formula.symbols()) {
    if (std::ranges::count(inputs, name, &vm::InputSymbol::name) == 0) {
      peak.depends_on_data = true;
      continue;
    }
    const Interval range = peak.over.contains(name) ? peak.over.at(name) : Interval();
    box[name] = {range.low.value_or(0), range.high};
    if (!range.high) peak.unbounded.push_back(name);
  }
  if (peak.depends_on_data || !peak.unbounded.empty()) {
    peak.bytes = formula.upper_bound(box);
  } else {
    search(formula, box, peak);
  }
  if (peak.bytes == infinite) peak.bytes.reset();
  return peak;
}

}  // namespace supple::tools

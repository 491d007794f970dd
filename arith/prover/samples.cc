#include "arith/prover/samples.h"

#include <array>

namespace supple::prover {
namespace {

using arith::Range;

/// The bits of the largest size, from point to point. Edge cases are found among small sizes, and
/// only large ones exceed a tile.
constexpr std::array size_bits = {2, 6, 3, 13, 1, 9, 4, 7, 5, 11};
/// How often a failed constraint may send a point back to an earlier variable.
constexpr int most_retreats = 6;
constexpr int descent_steps = 64;
constexpr uint64_t most_span = 1 << 20;

int64_t wrapping_sum(uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }

int64_t divide_down(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Gives the variables values, from the oldest on.
class Drawer {
 public:
  Drawer(const Context& context, uint64_t seed)
      : context_(context), plans_(context.definitions().size()), random_state_(seed) {
    for (size_t variable = 1; variable < plans_.size(); ++variable)
      plan(static_cast<Variable>(variable));
    for (const Context::ChoiceRef& choice : context.choices()) {
      if (choice->is_fact) plans_[choice->variable].choices.push_back(choice.get());
    }
  }

  bool draw(int64_t* values, int bits) {
    chosen_.clear();
    for (size_t variable = 1, retreats = 0; variable < plans_.size(); ++variable) {
      if (!is_free(variable)) {
        values[variable] = compute(variable, values);
      } else if (const Range range = allowed(variable, values); range.low <= range.high) {
        values[variable] = pick(range, bits);
        chosen_.push_back(variable);
      }
      if (is_satisfied(variable, values)) continue;
      if (chosen_.empty() || ++retreats > most_retreats) return false;
      const size_t kept = chosen_.size() - 1 - below(std::min(retreats, chosen_.size()));
      variable = chosen_[kept] - 1;
      chosen_.resize(kept);
    }
    return true;
  }

  /// Makes `values` a point like `old`, with other values for about one variable up to `last`.
  bool vary(const int64_t* old, int64_t* values, Variable last) {
    size_t choices = 0;
    for (size_t variable = 1; variable <= last; ++variable) choices += is_free(variable) ? 1 : 0;
    for (size_t variable = 1; variable < plans_.size(); ++variable) {
      if (is_free(variable)) {
        const Range range = allowed(variable, values);
        if (range.low > range.high) return false;
        int64_t value = old[variable];
        if (below(choices + 1) == 0) value = pick(range, size_bits[below(size_bits.size())]);
        if (below(choices + 1) == 0) value = wrapping_sum(value, below(9) - 4);
        // An index that was at the end of its range stays there.
        if (range.has_high() && old[variable] == allowed(variable, old).high && below(4) > 0) {
          value = range.high;
        }
        values[variable] = std::clamp(value, range.low, range.high);
      } else {
        values[variable] = compute(variable, values);
      }
      if (!is_satisfied(variable, values)) return false;
    }
    return true;
  }

 private:
  /// A constraint as `slope * variable + offset`.
  struct Line {
    Poly slope;
    Poly offset;
    bool is_equality;
  };
  struct Plan {
    std::vector<Line> lines;
    std::vector<const Choice*> choices;
  };

  void plan(Variable variable) {
    if (!is_free(variable)) return;
    for (const Context::ConstraintRef& constraint : context_.constraints_on(variable)) {
      auto [slope, offset] = constraint->poly.split(variable);
      if (slope.newest() == variable) continue;
      plans_[variable].lines.push_back(
          {std::move(slope), std::move(offset), constraint->is_equality});
    }
  }

  int64_t compute(size_t variable, const int64_t* values) const {
    const Definition& definition = context_.definitions()[variable];
    const int64_t a = definition.a.evaluate(values);
    const int64_t b = definition.b.evaluate(values);
    switch (definition.kind) {
      case Atom::Kind::FloorDiv: return divide_down(a, b);
      case Atom::Kind::Mod:
        return static_cast<int64_t>(a - static_cast<uint64_t>(divide_down(a, b)) * b);
      case Atom::Kind::Min: return std::min(a, b);
      case Atom::Kind::Max: return std::max(a, b);
      default: return definition.condition.evaluate(values) ? a : b;
    }
  }

  Range allowed(size_t variable, const int64_t* values) const {
    Range range;
    for (const Line& line : plans_[variable].lines) {
      const int64_t slope = line.slope.evaluate(values);
      const int64_t offset = line.offset.evaluate(values);
      if (slope == 0 || slope == arith::lowest || offset == arith::lowest) continue;
      const int64_t root = slope > 0 ? -divide_down(offset, slope) : divide_down(offset, -slope);
      if (slope > 0 || line.is_equality) range.low = std::max(range.low, root);
      if (slope < 0 || line.is_equality) range.high = std::min(range.high, root);
    }
    return range;
  }

  /// Favours the ends of the range, where most claims are tightest.
  int64_t pick(Range range, int bits) {
    const uint64_t span = static_cast<uint64_t>(range.high) - range.low;
    uint64_t distance = below((uint64_t{1} << (below(2) == 0 ? bits : below(bits + 1))) + 1);
    if (range.has_low() && range.has_high()) {
      distance = below(2) == 0 ? 0 : below(std::min(span, most_span) + 1);
    }
    const bool downwards = range.has_low() == range.has_high() ? below(2) == 0 : range.has_high();
    const int64_t end = downwards ? range.high : range.low;
    return wrapping_sum(range.has_low() || range.has_high() ? end : 0,
                        downwards ? -distance : distance);
  }

  bool is_free(size_t variable) const {
    return context_.definitions()[variable].kind == Atom::Kind::Symbol;
  }

  bool is_satisfied(size_t variable, const int64_t* values) const {
    for (const Context::ConstraintRef& each :
         context_.constraints_on(static_cast<Variable>(variable))) {
      const int64_t value = each->poly.evaluate(values);
      if (value < 0 || (value > 0 && each->is_equality)) return false;
    }
    const auto holds = [&](const Case& each) { return each.when.evaluate(values); };
    return std::ranges::all_of(plans_[variable].choices, [&](const Choice* choice) {
      return std::ranges::any_of(choice->cases, holds);
    });
  }

  uint64_t below(uint64_t limit) {
    random_state_ = random_state_ * 6364136223846793005ULL + 1442695040888963407ULL;
    return ((random_state_ >> 32) * limit) >> 32;
  }

  const Context& context_;
  std::vector<Plan> plans_;
  /// The free variables that have their values, in the point being drawn.
  std::vector<size_t> chosen_;
  uint64_t random_state_;
};

}  // namespace

void Samples::draw(const Context& context, size_t wanted, int tries) {
  if (size() >= wanted || context.is_contradictory()) return;
  const size_t width = context.definitions().size();
  auto values = std::make_shared<std::vector<int64_t>>((wanted - size()) * width);
  Drawer drawer(context, storage_.size() + 1);
  int64_t* next = values->data();
  for (int i = 0; i < tries && size() < wanted; ++i) {
    if (!drawer.draw(next, size_bits[i % size_bits.size()])) continue;
    points_.push_back(next);
    next += width;
  }
  storage_.push_back(std::move(values));
}

Samples Samples::descend(const Context& context, const Poly& poly) const {
  Samples found;
  if (empty()) return found;
  // Of equals it takes the last, which an earlier descent may have found to be a weak spot.
  const auto value = [&](const int64_t* at) { return poly.evaluate(at); };
  const int64_t* start = *std::ranges::min_element(points_.rbegin(), points_.rend(), {}, value);
  auto best = std::make_shared<std::vector<int64_t>>(start, start + context.definitions().size());
  std::vector<int64_t> next = *best;
  Drawer drawer(context, poly.hash());
  for (int i = 0; i < descent_steps && found.empty(); ++i) {
    const int64_t* old = i % 4 == 3 ? points_.back() : best->data();
    if (!drawer.vary(old, next.data(), poly.newest())) continue;
    if (value(next.data()) <= value(best->data())) best->swap(next);
    if (value(best->data()) < 0) found.points_.push_back(best->data());
  }
  if (!found.empty()) found.storage_.push_back(std::move(best));
  return found;
}

void Samples::add(const Samples& more) {
  points_.insert(points_.end(), more.points_.begin(), more.points_.end());
  storage_.insert(storage_.end(), more.storage_.begin(), more.storage_.end());
}

Samples Samples::where(const Formula& formula) const {
  Samples kept = *this;
  std::erase_if(kept.points_, [&](const int64_t* at) { return !formula.evaluate(at); });
  return kept;
}

}  // namespace supple::prover

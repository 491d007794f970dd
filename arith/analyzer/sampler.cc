#include "arith/analyzer/sampler.h"

#include <algorithm>

#include "arith/dim/polynomial.h"

namespace supple::arith {
namespace {

constexpr int guesses_per_symbol = 16;
/// Products of larger guesses would soon overflow.
constexpr int64_t largest_constant = int64_t{1} << 20;

/// The value of `name` near which `dim` would be 0 if it were linear in it.
Wide estimate_root(const Dim& dim, const std::string& name, SymbolValues& values) {
  values[name] = 0;
  const Wide at_zero = dim.evaluate(values);
  values[name] = 1;
  return floor_div(-at_zero, dim.evaluate(values) - at_zero);
}

}  // namespace

Sampler::Sampler(std::vector<Unknown> unknowns, std::span<const Cond> facts) {
  for (Unknown& unknown : unknowns) steps_.push_back({std::move(unknown)});
  for (const Cond& fact : facts) {
    if (Step* step = last_step(fact.symbols())) step->facts.push_back(fact);
    study(fact);
  }
}

Sampler::Step* Sampler::last_step(const SymbolNames& symbols) {
  for (size_t i = steps_.size(); i-- > 0;) {
    if (std::ranges::binary_search(symbols, steps_[i].unknown.name)) return &steps_[i];
  }
  return nullptr;
}

void Sampler::study(const Cond& cond) {
  for (const Cond& part : cond.parts()) study(part);
  if (Step* step = last_step(cond.operand().symbols())) step->compared.push_back(cond.operand());
  study(cond.operand());
}

void Sampler::study(const Dim& dim) {
  const int64_t constant = dim.constant_term();
  if (constant != 0 && -largest_constant <= constant && constant <= largest_constant &&
      std::ranges::count(constants_, std::abs(constant)) == 0) {
    constants_.push_back(std::abs(constant));
  }
  for (const Atom& atom : atoms_of(dim)) {
    for (const Dim& operand : atom.operands()) study(operand);
    if (atom.kind() == Atom::Kind::Select) study(atom.condition());
  }
}

std::optional<SymbolValues> Sampler::next() {
  ++tries_;
  return unless_overflow([&]() -> std::optional<SymbolValues> {
    SymbolValues values;
    for (const Step& step : steps_) {
      if (!choose(step, values)) return std::nullopt;
    }
    return values;
  });
}

bool Sampler::choose(const Step& step, SymbolValues& values) {
  const std::string& name = step.unknown.name;
  const Range range = step.unknown.range;
  const auto fits = [&](Wide value) {
    values[name] = narrow(std::clamp<Wide>(value, range.low, range.high));
    return std::ranges::all_of(step.facts, [&](const Cond& fact) { return fact.evaluate(values); });
  };
  if (tries_ == 1 && fits(0)) return true;
  for (int i = 0; i < guesses_per_symbol; ++i) {
    if (fits(guess(step, values))) return true;
    // An equality leaves little to chance.
    if (i < step.compared.size() && fits(estimate_root(step.compared[i], name, values)))
      return true;
  }
  return false;
}

Wide Sampler::guess(const Step& step, SymbolValues& values) {
  const auto& [name, range] = step.unknown;
  const int64_t nudge = random_below(3) - 1;
  const int64_t method = random_below(4);
  if (method == 0 && !step.compared.empty()) {
    return estimate_root(step.compared[random_below(step.compared.size())], name, values) + nudge;
  }
  if (method == 1 && !constants_.empty()) {
    return constants_[random_below(constants_.size())] * (1 + random_below(2)) + nudge;
  }
  const int64_t distance = random_below(2 + tries_);
  const Wide nearest_to_zero = std::clamp<int64_t>(0, range.low, range.high);
  return nearest_to_zero + (range.low < 0 && nudge < 0 ? -distance : distance);
}

int64_t Sampler::random_below(size_t limit) {
  // Knuth's MMIX generator: the standard distributions differ between libraries.
  random_state_ = random_state_ * 6364136223846793005ULL + 1442695040888963407ULL;
  return static_cast<int64_t>((random_state_ >> 33) % limit);
}

}  // namespace supple::arith

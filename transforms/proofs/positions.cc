// Simplifies an offset for the race proof. It looks on the access's path for the pattern that
// tiling leaves, `let start`, `let count` and a loop whose index is below the count, and replaces
// `start + index` by one symbol with a proved upper bound.

#include "transforms/proofs/positions.h"

#include <algorithm>
#include <span>

#include "transforms/proofs/obligations.h"

namespace supple::proofs {
namespace {

/// What the definitions divide, which is where to look for the size that was split.
std::vector<Dim> dividends_in(std::span<const Step> steps) {
  std::vector<Dim> dividends;
  for (const Step& step : steps) {
    if (step.premise.kind != Premise::Kind::Definition) continue;
    for (const Term& term : step.premise.values[0].terms()) {
      const Atom& factor = term.factors[0];
      if (factor.kind() == Atom::Kind::FloorDiv && !factor.operands()[1].constant() &&
          std::ranges::count(dividends, factor.operands()[0]) == 0) {
        dividends.push_back(factor.operands()[0]);
      }
    }
  }
  return dividends;
}

}  // namespace

Dim position_symbol() { return symbol("position#"); }

std::optional<Position> find_position(const Access& access, const Premises& facts) {
  const std::span<const Step> path = access.path;
  const auto is_definition = [&](size_t i) {
    return path[i].premise.kind == Premise::Kind::Definition;
  };
  // The count is defined just after its start.
  for (size_t next = path.size(); next-- > 1;) {
    if (!is_definition(next - 1) || !is_definition(next)) continue;
    const Dim& start = path[next - 1].premise.symbol;
    const Dim& count = path[next].premise.symbol;
    if (!access.offset.uses(start.name())) continue;
    for (const Step& later : path.subspan(next)) {
      if (later.loop() == nullptr) continue;
      const Dim& index = later.premise.symbol;
      const Dim offset = access.offset.substitute({{start.name(), position_symbol() - index}});
      if (offset.uses(index.name()) || !Ledger::holds(facts, ge(start, 0) && lt(index, count)))
        continue;
      for (const Dim& limit : dividends_in(path.first(next - 1))) {
        if (Ledger::holds(facts, lt(start + index, limit)))
          return Position{start, count, offset, limit};
      }
    }
  }
  return std::nullopt;
}

}  // namespace supple::proofs

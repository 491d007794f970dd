#pragma once

#include <span>

#include "arith/dim/nodes.h"

namespace supple::arith {

/// A symbol, and bounds that the facts put on it.
struct Unknown {
  std::string name;
  Range range;
};

/// Guesses values that satisfy some facts, small ones first. The guesses are the same in every run.
class Sampler {
 public:
  /// `unknowns` holds every symbol of `facts`, in the order in which to choose them.
  Sampler(std::vector<Unknown> unknowns, std::span<const Cond> facts);

  /// Empty if this try has failed; the next one may still succeed.
  std::optional<SymbolValues> next();

 private:
  /// The choice of one symbol, with the facts and comparisons in which it is the last one.
  struct Step {
    Unknown unknown;
    std::vector<Cond> facts;
    std::vector<Dim> compared;
  };

  Step* last_step(const SymbolNames& symbols);
  void study(const Cond& cond);
  void study(const Dim& dim);
  bool choose(const Step& step, SymbolValues& values);
  Wide guess(const Step& step, SymbolValues& values);
  int64_t random_below(size_t limit);

  std::vector<Step> steps_;
  std::vector<int64_t> constants_;
  int tries_ = 0;
  uint64_t random_state_ = 1;
};

}  // namespace supple::arith

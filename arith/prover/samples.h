#pragma once

#include <algorithm>

#include "arith/prover/context.h"

namespace supple::prover {

/// Points that satisfy a context. A claim that fails at one of them is not worth trying to prove,
/// and that makes the search all but direct. They only guide: no proof rests on them.
class Samples {
 public:
  /// Adds points until there are `wanted`, or it has made `tries`. They are the same in every run.
  void draw(const Context& context, size_t wanted, int tries);
  /// Changes the point where `poly` is least, bit by bit, until it is negative. Empty if that
  /// fails.
  Samples descend(const Context& context, const Poly& poly) const;
  void add(const Samples& more);
  /// Those of them at which `formula` holds.
  Samples where(const Formula& formula) const;

  /// Each has a value for each variable.
  const std::vector<const int64_t*>& points() const { return points_; }
  size_t size() const { return points_.size(); }
  bool empty() const { return points_.empty(); }

  bool satisfy(const Formula& formula) const {
    return std::ranges::all_of(points_, [&](const int64_t* at) { return formula.evaluate(at); });
  }
  bool at_least(const Poly& poly, int64_t least) const {
    return std::ranges::all_of(points_,
                               [&](const int64_t* at) { return poly.evaluate(at) >= least; });
  }

 private:
  std::vector<const int64_t*> points_;
  std::vector<std::shared_ptr<const std::vector<int64_t>>> storage_;
};

}  // namespace supple::prover

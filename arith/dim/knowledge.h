#pragma once

#include <span>

#include "arith/dim/nodes.h"

namespace supple::arith {

/// States that `value % divisor` is 0.
struct Multiple {
  Dim value;
  Dim divisor;
};

/// What a rewrite rule may ask about its operands. This base knows only what follows from
/// structure, and serves Dim's operators; the Analyzer runs the same rules with its facts.
class Knowledge {
 public:
  virtual ~Knowledge() = default;

  virtual Range range(const Dim& dim) { return DimAccess::range(dim); }
  virtual Range range(const Atom& atom) { return DimAccess::range(atom); }
  /// Sums and products that are known to be at least 0.
  virtual std::span<const Dim> inequalities() const { return {}; }
  virtual std::span<const Multiple> multiples() const { return {}; }
  /// The place of the last declared index among `symbols`, from 1; 0 if there is none.
  virtual int index_depth(const SymbolNames& /*symbols*/) const { return 0; }

  // Each of these is false where it finds no proof.
  virtual bool non_negative(const Dim& dim);
  virtual bool non_zero(const Dim& dim) { return !range(dim).contains(0); }
  bool at_most(const Dim& a, const Dim& b);
  bool positive(const Dim& dim) { return at_most(1, dim); }
};

/// The knowledge that needs no facts. It has no state, so threads can share it.
Knowledge& structure();

enum class Side : uint8_t { Lower, Upper };

/// A bound on `scale * atom`, where `scale` is at least 1.
struct Bound {
  Dim scale;
  Dim limit;
};

/// The bounds that an atom has by its definition, such as `n * (x / n) <= x`.
std::vector<Bound> defining_bounds(const Atom& atom, Side side,
                                   const std::function<bool(const Dim&)>& non_negative);

}  // namespace supple::arith

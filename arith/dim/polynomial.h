#pragma once

#include "arith/dim/nodes.h"

/// Arithmetic on sums of products, which never looks into an atom.
namespace supple::arith {

/// `a + scale * b`.
Dim add(const Dim& a, const Dim& b, int64_t scale = 1);
inline Dim subtract(const Dim& a, const Dim& b) { return add(a, b, -1); }
inline Dim without_constant(const Dim& dim) { return DimAccess::with_constant(dim, 0); }

/// Replaces each atom for which `change` gives a value.
Dim map_atoms(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& change);

/// The factors of all terms, without repeats.
std::vector<Atom> atoms_of(const Dim& dim);
/// The atom `a` if `dim` is `k * a + c` for constants `k` and `c`; otherwise null.
const Atom* only_atom(const Dim& dim);
/// The atom that is the whole of `dim`, if it is of this kind; otherwise null.
const Atom* as_atom(const Dim& dim, Atom::Kind kind);

/// The greatest common divisor of the terms' coefficients, with the sign of the first.
int64_t content(const Dim& dim);
/// The terms divided by `content`, without the constant.
Dim primitive_part(const Dim& dim);

/// The dividend is `quotient * divisor + rest`.
struct Split {
  Dim quotient;
  Dim rest;
};

/// Long division: `rest` has no term that is a multiple of the divisor's first term. The divisor
/// must not be 0.
Split split(const Dim& dividend, const Dim& divisor);
Split split(const Dim& dividend, const Atom& divisor);

/// The largest product that divides two terms.
Term common_factor(const Term& a, const Term& b);
/// Two polynomials, neither of them constant, whose product is `dim`, if they are easy to find.
std::optional<std::pair<Dim, Dim>> factorize(const Dim& dim);

}  // namespace supple::arith

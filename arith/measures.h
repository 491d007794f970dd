#pragma once

#include "arith/dim.h"

namespace supple::arith {

/// How many terms and atoms `dim` has when written out, or `most` if it has more. Shared parts
/// count each time, as they do in the work of simplifying and printing it.
int64_t count_parts(const Dim& dim, int64_t most);

/// A bound on the magnitude of `dim` and of each part of it. It holds while the product of the
/// magnitudes of its symbols, other than 0, is at most `volume`.
double peak_magnitude(const Dim& dim, double volume);

/// The value of `dim` in floating point, where a product of many guessed sizes can't overflow.
double approximate(const Dim& dim, const std::function<double(const std::string&)>& value_of);

/// Whether computing `dim` could overflow 64 bits at the sizes of a tensor that fits in an address
/// space, as `n * n` could and `1000 * n * m` could not. It must then run only where it was asked.
inline bool overflows_easily(const Dim& dim) { return peak_magnitude(dim, 0x1p47) >= 0x1p63; }

}  // namespace supple::arith

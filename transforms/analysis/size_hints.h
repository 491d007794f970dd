#pragma once

#include "ir/type.h"

namespace supple {

/// A guess at a size, for decisions that bear only on speed.
double estimate(const Dim& size, const SymbolValues& known = {});
double estimate(const Shape& shape);
/// The same for a side of an image, whose symbols are likely to be large.
double estimate_side(const Dim& size);
/// And for a size that may well be small, as a batch is.
double estimate_small(const Dim& size);

}  // namespace supple

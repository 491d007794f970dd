#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"
#include "transforms/analysis/magnitudes.h"

namespace supple {

/// Where the padded run has the elements that a tensor has in the plain run.
struct Counterpart {
  /// In the plain run.
  Shape shape;
  /// For each axis, its number of equal parts. Each part is padded at its end. There is more
  /// than one where a reshape has merged the padded axis with one before it.
  Shape parts;
  /// Why those elements may have other values. Empty if they are proved to be the same.
  std::string change;
  /// How an element is computed from `sources`, if that is known.
  Expr formula;
  std::vector<const Counterpart*> sources;
  /// Its elements, if it is a constant.
  const Tensor* constant = nullptr;
  Magnitude magnitude;
  /// Whether it may only be the same if the masks hold what is assumed of them.
  bool rests_on_masks = true;

  /// The length of each part of an axis.
  Dim part_size(size_t axis) const {
    return exact_quotient(shape[axis], parts[axis]).value_or(shape[axis] / parts[axis]);
  }
};

}  // namespace supple

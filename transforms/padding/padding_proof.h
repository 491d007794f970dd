#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/function.h"
#include "transforms/padding/masks.h"

namespace supple {

/// An axis of a result, or of an array's elements, that consists of `parts` equal parts, each
/// padded at its end. Both sizes are in terms of the inputs' symbols.
struct PaddedAxis {
  int64_t axis;
  Dim parts;
  Dim part_size;
  /// What masks are proved to leave in the padding, if that is one number.
  std::optional<double> fill;
};

/// An operator that uses data as an index. In the padding, that index may be out of range.
struct PaddedLookups {
  Definition definition;
  /// For each stage, which of its elements are not padding, in terms of `true_size()`.
  std::vector<Cond> kept;
};

/// The symbol for the size before padding. The model's own symbol then stands for the padded size.
Dim true_size();

struct PaddingProof {
  /// Names the operator at fault. Empty if the proof went through.
  std::string objection;
  /// What the proof assumes of the inputs' symbols, both with padding and without.
  Cond needs;
  /// For each result.
  std::vector<std::vector<PaddedAxis>> padded_axes;
  std::unordered_map<const Binding*, PaddedLookups> lookups;
  /// The masks that it relies on.
  std::vector<Mask> masks;
  /// The other inputs that some float is computed from, and not just looked up by.
  Vars limited_inputs;
};

/// Tries to prove that raising `size` from any value above 0, and padding the inputs with any
/// values, changes neither the results' elements nor whether a call fails. The caller must mask
/// `lookups` in the padding. The function must have neither dead code nor a Stack.
PaddingProof prove_padding(const Function& function, const Dim& size);

/// Tries to prove that each row along `batch` gives the same results alone as among any others.
PaddingProof prove_rows_independent(const Function& function, const Dim& batch);

/// Tries to prove that a row gives the same results at its own length as at any greater one, if
/// some of the `possible` masks mark the rest as padding. It assumes that none of its
/// `limited_inputs` exceeds `input_limit` in magnitude.
PaddingProof prove_masked_padding(const Function& function, const RowAxes& axes,
                                  const std::vector<Mask>& possible, double input_limit);
/// The tensors that hide the padding from some operator, even if others see it.
std::vector<Mask> find_masks(const Function& function, const RowAxes& axes);

}  // namespace supple

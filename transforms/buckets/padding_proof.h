#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/function.h"

namespace supple {

/// An axis of a result, or of an array's elements, that consists of `parts` equal parts, each
/// padded at its end. Both sizes are in terms of the inputs' symbols.
struct PaddedAxis {
  int64_t axis;
  Dim parts;
  Dim part_size;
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
};

/// Tries to prove that raising `size` from any value above 0, and padding the inputs with any
/// values, changes neither the results' elements nor whether a call fails. The caller must mask
/// `lookups` in the padding. The function must have neither dead code nor a Stack.
PaddingProof prove_padding(const Function& function, const Dim& size);

}  // namespace supple

#pragma once

#include <optional>
#include <string>

#include "ir/function.h"

namespace supple::onnx {

struct RowDependence {
  /// Names the node at fault.
  std::string reason;
  /// Whether a row was seen to read others. If not, the proof just did not go through.
  bool rows_interact = false;
};

/// Tries to prove that, along the axes whose size is the symbol `rows`, each row of the results
/// comes from the same row of the inputs, by a rule that depends neither on which row it is nor on
/// how many there are. Gives nothing if so, and else what stands in the way.
std::optional<RowDependence> find_row_dependence(const Function& function, const Dim& rows);

}  // namespace supple::onnx

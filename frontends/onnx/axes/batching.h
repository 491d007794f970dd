#pragma once

#include <optional>
#include <vector>

#include "ir/function.h"

namespace supple::onnx {

/// For each input, the axis along which its rows lie. All rows share an input that has none.
using BatchAxes = std::vector<std::optional<int64_t>>;

/// The function that applies `row` to each of `rows` rows, and joins the results. The given axes
/// have size 1 in `row`, and size `rows` in the result.
Function map_over_rows(const Function& row, const Dim& rows, const BatchAxes& input_axes,
                       const std::vector<int64_t>& output_axes);

}  // namespace supple::onnx

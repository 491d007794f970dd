#pragma once

#include <string>
#include <vector>

#include "frontends/onnx/model.h"

namespace supple::onnx {

/// The model's graph in the form that conversion needs:
/// - Calls of the model's own functions are replaced by their bodies.
/// - Every name that is used is defined, and none hides another. The main graph keeps its names.
/// - Each node comes after those that it depends on, and constants come first.
/// - The branches of an If define that node's outputs themselves.
Graph normalize(const Model& model);

/// The values that a node of such a graph needs: its inputs, and what its subgraphs capture.
std::vector<std::string> names_used_by(const NodeRecord& node);

}  // namespace supple::onnx

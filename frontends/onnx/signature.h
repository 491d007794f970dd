#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontends/onnx/model.h"
#include "ir/type.h"

namespace supple::onnx {

/// An axis to which ImportOptions::shapes gives another size than the fixed one of the model.
struct ChangedAxis {
  size_t input;
  int64_t axis;
  int64_t exported;
  Dim size;
};

struct Signature {
  std::vector<TensorType> inputs;
  std::vector<ChangedAxis> changes;
};

/// The types of the graph's inputs: as declared, unless `shapes` replaces them.
Signature signature_of(const Graph& graph,
                       const std::map<std::string, std::vector<std::string>>& shapes);

}  // namespace supple::onnx

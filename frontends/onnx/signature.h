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
  std::vector<Type> inputs;
  std::vector<ChangedAxis> changes;
  /// For each output that ImportOptions::shapes names, the axis that it calls the batch.
  std::map<size_t, int64_t> output_batch_axes;
};

/// Whether the name has "batch" in it, in any case.
bool names_a_batch(std::string name);
/// A symbol that no input uses.
Dim unused_symbol(std::string name, const std::vector<Type>& inputs);

/// Turns these inputs into initializers. An initializer of such a name is replaced.
void bind_constants(Graph& graph, const std::map<std::string, Tensor>& constants);

/// The types of the graph's inputs: as declared, unless `shapes` replaces them.
Signature signature_of(const Graph& graph,
                       const std::map<std::string, std::vector<std::string>>& shapes);

}  // namespace supple::onnx

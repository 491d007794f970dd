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

/// What ImportOptions::shapes says of an output.
struct OutputShape {
  std::vector<DeclaredSize> sizes;
  int64_t batch_axis;
};

struct Signature {
  std::vector<Type> inputs;
  std::vector<ChangedAxis> changes;
  /// By their positions.
  std::map<size_t, OutputShape> outputs;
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

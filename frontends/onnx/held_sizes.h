#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontends/onnx/model.h"
#include "ir/function.h"

namespace supple::onnx {

/// A node with a constant that the exporter may have computed from a size that is to change.
struct HeldSize {
  const NodeRecord* node;
  /// Such as "its target holds the size 64".
  std::string reason;
  /// The size that the constant does not follow, as it is for the new inputs.
  Dim size;
  /// The target, if the node is a Reshape from (size, ...) to (1, all the rest), and `size` was 1.
  std::optional<Shape> flattens_to = {};
};

struct SizeSearch {
  /// The first one.
  std::optional<HeldSize> held;
  /// The model for the new inputs, if nothing holds a size.
  std::optional<Function> function;
};

/// `freed` has symbols where `exported` has the sizes that are to change, and is otherwise the
/// same. Throws Error if the search can't finish, because the model does not convert for either.
SizeSearch find_held_size(const Model& model, const std::vector<Type>& exported,
                          const std::vector<Type>& freed);

}  // namespace supple::onnx

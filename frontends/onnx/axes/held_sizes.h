#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontends/onnx/axes/followed_rows.h"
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
};

struct SizeSearch {
  /// The first one.
  std::optional<HeldSize> held;
  /// The model for the new inputs, if nothing holds a size.
  std::optional<Function> function;
};

/// `freed` has symbols where `exported` has the sizes that are to change, and is otherwise the
/// same. The 1s that stand for a `followed` axis are replaced first. Throws Error if the search
/// can't finish, because the model does not convert for either.
SizeSearch find_held_size(const Model& model, const std::vector<Type>& exported,
                          const std::vector<Type>& freed,
                          const std::vector<FollowedAxis>& followed);

}  // namespace supple::onnx

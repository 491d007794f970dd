#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transforms/offload.h"

namespace supple {

struct OffloadOptions {
  /// Where two could take an operator, the first does.
  std::vector<Backend> backends;
  /// Whether the user named them.
  bool requested = true;
  /// Told of each operator that starts a pattern but stays with generated code: its origin, and
  /// why.
  std::function<void(const std::string&, const std::string&)> on_refusal;
};

/// Replaces the chains that the back ends take with calls of their libraries.
Function offload(const Function& function, const OffloadOptions& options);

}  // namespace supple

#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/function.h"

namespace supple {

struct ImportOptions {
  /// Replaces the declared shapes of these inputs. Each axis is a size, or a symbol's name. A
  /// fixed axis whose new name has "batch" in it runs each row alone; for an output, such a name
  /// says where the rows go. Any other change gives the same graph at another size.
  std::map<std::string, std::vector<std::string>> shapes;
  /// Receives each warning.
  std::function<void(const std::string&)> warn;
  /// Binds these inputs to values, so that they are no longer inputs.
  std::map<std::string, Tensor> constants = {};
  /// Changes a fixed size even where a constant of the model seems to hold the old one.
  bool trust_shapes = false;
  /// For options that several models share. If this is given, the names in `shapes` and `constants`
  /// that the model lacks are ignored, and the others are added to it.
  std::set<std::string>* matched_names = nullptr;
};

/// Throws an Error that names the node, input or tensor at fault.
Function import_onnx(const std::filesystem::path& path, const ImportOptions& options = {});
/// For a model that keeps no data in other files.
Function import_onnx_bytes(std::string_view bytes, const ImportOptions& options = {});

}  // namespace supple

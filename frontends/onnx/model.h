#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "support/tensor.h"

/// An ONNX file as plain data, so that only one source needs protobuf.
namespace supple::onnx {

struct Graph;

/// The first alternative stands for a kind of attribute that no converter reads.
using AttributeValue =
    std::variant<std::monostate, int64_t, double, std::string, Tensor, std::vector<int64_t>,
                 std::vector<double>, std::vector<std::string>, std::shared_ptr<const Graph>>;

struct NodeRecord {
  std::string name;
  /// With its domain, unless that is the default one: "Conv", or "com.microsoft.Attention".
  std::string op;
  /// An empty name stands for an optional one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, AttributeValue> attributes;
};

/// A size, or a name. An empty name says nothing about the size.
using DeclaredSize = std::variant<int64_t, std::string>;

/// What a graph says of an input or an output.
struct Declaration {
  std::string name;
  /// ONNX's number for the type of a tensor's elements. Missing for anything but a tensor.
  std::optional<int64_t> element_type;
  std::optional<std::vector<DeclaredSize>> shape;
};

struct Graph {
  /// Without those that are initializers too.
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<std::pair<std::string, Tensor>> initializers;
  std::vector<NodeRecord> nodes;
};

struct Model {
  /// The version of the default domain; 0 if the model does not use it.
  int64_t opset = 0;
  Graph graph;
};

/// `file` is where the bytes came from, if they did. External data lies beside it.
Model parse_model(std::string_view bytes, const std::optional<std::filesystem::path>& file);

/// Throws Error for a type that Supple lacks.
DType dtype_numbered(int64_t element_type);
/// `node "fc1" (Gemm)`. A node without a name goes by its first output.
std::string describe(const NodeRecord& node);

}  // namespace supple::onnx

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "support/datum.h"
#include "support/tensor.h"

/// An ONNX file as plain data, so that only one source needs protobuf.
namespace supple::onnx {

struct Graph;
using Subgraph = std::shared_ptr<const Graph>;

/// A size, or a name. An empty name says nothing about the size.
using DeclaredSize = std::variant<int64_t, std::string>;

/// What a graph says of an input or an output, or an attribute of a type.
struct Declaration {
  std::string name;
  /// ONNX's number for the type of the tensors' elements. Missing for what holds no plain tensors.
  std::optional<int64_t> element_type;
  std::optional<std::vector<DeclaredSize>> shape;
  /// Missing for a tensor.
  std::optional<ArrayForm> form;
};

/// An integer type of fewer than 8 bits. Supple holds each of its elements in an i8 or a u8.
struct SubByteType {
  std::string_view name;
  int64_t bits;
  DType storage;

  int64_t lowest() const { return storage == DType::I8 ? -(int64_t{1} << (bits - 1)) : 0; }
  int64_t highest() const { return lowest() + (int64_t{1} << bits) - 1; }
  bool operator==(const SubByteType&) const = default;
};

/// A tensor of such a type, unpacked. `infer_sub_byte_types` replaces it with its elements.
struct SubByteTensor {
  Tensor elements;
  SubByteType type;
};

/// In a function's body, stands for the attribute of that name at the call.
struct AttributeReference {
  std::string name;
};

/// The first alternative stands for a kind of attribute that no converter reads.
using AttributeValue =
    std::variant<std::monostate, int64_t, double, std::string, Tensor, std::vector<int64_t>,
                 std::vector<double>, std::vector<std::string>, Subgraph, Declaration,
                 AttributeReference, SubByteTensor>;
using AttributeMap = std::map<std::string, AttributeValue>;

struct NodeRecord {
  std::string name;
  /// With its domain, unless that is the default one: "Conv", or "com.microsoft.Attention". An
  /// overload follows a colon.
  std::string op;
  /// An empty name stands for an optional one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  AttributeMap attributes;
  /// The version of its domain.
  int64_t opset = 0;
  /// The type of its result, or of GatherBlockQuantized's data, if that has fewer than 8 bits.
  std::optional<SubByteType> sub_byte_type = {};
};

struct Graph {
  /// Without those that are initializers too.
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  /// Those of a SubByteType are Constant nodes instead.
  std::vector<std::pair<std::string, Tensor>> initializers;
  std::vector<NodeRecord> nodes;
  /// The values of the graphs around it that it uses. `normalize` finds them.
  std::vector<std::string> captures;
};

struct LocalFunction {
  Graph body;
  AttributeMap defaults;
};

struct Model {
  /// The version of the default domain; 0 if the model does not use it.
  int64_t opset = 0;
  Graph graph;
  /// By the `op` of the nodes that call them.
  std::map<std::string, LocalFunction> functions;
};

/// `file` is where the bytes came from, if they did. External data lies beside it.
Model parse_model(std::string_view bytes, const std::optional<std::filesystem::path>& file);

/// Throws Error for a type that Supple lacks.
DType dtype_numbered(int64_t element_type);
/// Nothing for any other element type.
std::optional<SubByteType> sub_byte_type_numbered(int64_t element_type);
/// As `dtype_numbered`, but for a SubByteType it gives the storage.
DType storage_numbered(int64_t element_type);
/// `node "fc1" (Gemm)`. A node without a name goes by its first output.
std::string describe(const NodeRecord& node);

}  // namespace supple::onnx

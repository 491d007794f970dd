#include "frontends/onnx/model/sub_byte_types.h"

#include <algorithm>
#include <unordered_map>

namespace supple::onnx {
namespace {

/// These move the elements of their first input.
constexpr std::string_view moving_operators[] = {
    "Concat",  "Expand", "Flatten", "Gather",  "GatherElements", "GatherND",  "Identity", "Pad",
    "Reshape", "Slice",  "Split",   "Squeeze", "Tile",           "Transpose", "Unsqueeze"};
/// These are right for any integer that is held in a wider type.
constexpr std::string_view widening_operators[] = {"DequantizeLinear", "Shape", "Size",
                                                   "com.microsoft.DequantizeLinear"};

class SubByteInference {
 public:
  void declare(const Declaration& input) {
    if (input.element_type) note(input.name, sub_byte_type_numbered(*input.element_type));
  }

  void visit(Graph& graph) {
    for (NodeRecord& node : graph.nodes) with_context(describe(node), [&] { visit(node); });
  }

 private:
  using MaybeType = std::optional<SubByteType>;

  void visit(NodeRecord& node) {
    for (auto& [name, value] : node.attributes) {
      auto* subgraph = std::get_if<Subgraph>(&value);
      if (subgraph == nullptr) continue;
      Graph body = **subgraph;
      visit(body);
      // The branches of an If define that node's outputs themselves, which carries their types.
      if (node.op != "If") {
        for (const Declaration& output : body.outputs) refuse_if_sub_byte(output.name);
      }
      *subgraph = std::make_shared<const Graph>(std::move(body));
    }
    if (node.op == "com.microsoft.GatherBlockQuantized") {
      node.sub_byte_type = input_type(node, 0);
      if (has_input(node, 3) && input_type(node, 3) != node.sub_byte_type) {
        fail("the data and the zero points have different types");
      }
      return;
    }
    node.sub_byte_type = result_type(node);
    for (const std::string& output : node.outputs) note(output, node.sub_byte_type);
  }

  MaybeType result_type(NodeRecord& node) const {
    if (node.op == "Constant" || node.op == "ConstantOfShape") return unwrap_tensor(node);
    if (node.op == "Cast") return sub_byte_type_numbered(type_attribute(node, "to"));
    if (node.op == "CastLike") return input_type(node, 1);
    if (node.op == "QuantizeLinear" || node.op == "com.microsoft.QuantizeLinear") {
      const int64_t asked = type_attribute(node, "output_dtype");
      const MaybeType type = asked != 0 ? sub_byte_type_numbered(asked) : input_type(node, 2);
      if (has_input(node, 2) && input_type(node, 2) != type) {
        fail("output_dtype is not the zero point's type");
      }
      return type;
    }
    if (std::ranges::count(moving_operators, node.op) > 0) return input_type(node, 0);
    if (std::ranges::count(widening_operators, node.op) == 0) {
      for (const std::string& input : node.inputs) refuse_if_sub_byte(input);
    }
    return std::nullopt;
  }

  static MaybeType unwrap_tensor(NodeRecord& node) {
    for (auto& [name, value] : node.attributes) {
      if (const auto* wrapped = std::get_if<SubByteTensor>(&value)) {
        const SubByteTensor tensor = *wrapped;
        value = tensor.elements;
        return tensor.type;
      }
    }
    return std::nullopt;
  }

  /// ONNX's number for an element type, which is 0 for none.
  static int64_t type_attribute(const NodeRecord& node, const std::string& name) {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) return 0;
    const auto* number = std::get_if<int64_t>(&found->second);
    return number != nullptr ? *number : 0;
  }

  static bool has_input(const NodeRecord& node, size_t position) {
    return position < node.inputs.size() && !node.inputs[position].empty();
  }

  MaybeType input_type(const NodeRecord& node, size_t position) const {
    return has_input(node, position) ? type_of(node.inputs[position]) : std::nullopt;
  }

  MaybeType type_of(const std::string& name) const {
    const auto found = types_.find(name);
    return found != types_.end() ? MaybeType(found->second) : std::nullopt;
  }

  void note(const std::string& name, const MaybeType& type) {
    if (type && !name.empty()) types_.insert_or_assign(name, *type);
  }

  void refuse_if_sub_byte(const std::string& name) const {
    if (const MaybeType type = type_of(name)) {
      fail("the element type {} of \"{}\" is not supported here", type->name, name);
    }
  }

  std::unordered_map<std::string, SubByteType> types_;
};

}  // namespace

void infer_sub_byte_types(Graph& graph) {
  SubByteInference inference;
  for (const Declaration& input : graph.inputs) inference.declare(input);
  inference.visit(graph);
}

}  // namespace supple::onnx

#include "frontends/onnx/graph.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "frontends/onnx/converters.h"

namespace supple::onnx {
namespace {

void count_unsupported(const Graph& graph, int64_t opset, std::map<std::string, int64_t>& counts) {
  for (const NodeRecord& node : graph.nodes) {
    if (find_converter(node.op, opset) == nullptr) {
      const bool too_old = find_converter(node.op, INT64_MAX) != nullptr;
      ++counts[too_old ? fmt::format("{} at opset {}", node.op, opset) : node.op];
    }
    for (const auto& [name, value] : node.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&value)) {
        count_unsupported(**subgraph, opset, counts);
      }
    }
  }
}

Values as_values(Value value) { return {std::move(value)}; }
Values as_values(Values values) { return values; }

/// Emits a graph's nodes in order, and knows the value of each name.
class GraphConverter {
 public:
  GraphConverter(BlockBuilder& builder, const Graph& graph, int64_t opset)
      : builder_(builder), graph_(graph), opset_(opset) {}

  Vars convert(const Vars& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) define(graph_.inputs[i].name, inputs[i]);
    for (const auto& [name, tensor] : graph_.initializers) define(name, builder_.constant(tensor));
    for (const NodeRecord& node : graph_.nodes) {
      builder_.set_origin(describe(node));
      with_context(describe(node), [&] { convert(node); });
    }
    Vars outputs;
    for (const Declaration& output : graph_.outputs) outputs.push_back(value_named(output.name));
    return outputs;
  }

 private:
  void convert(const NodeRecord& record) {
    Vars inputs;
    for (const std::string& name : record.inputs) {
      inputs.push_back(name.empty() ? Var() : value_named(name));
    }
    Node node(builder_, record, inputs, opset_);
    const Values results = std::visit([&](auto convert) { return as_values(convert(node)); },
                                      find_converter(record.op, opset_)->convert);
    node.refuse_unread();
    for (size_t i = 0; i < record.outputs.size(); ++i) {
      if (node.has_output(i))
        define(record.outputs[i], i < results.size() ? results[i].var() : Var());
    }
  }

  void define(const std::string& name, const Var& value) {
    if (!values_.emplace(name, value).second) fail("the value \"{}\" is defined twice", name);
  }

  Var value_named(const std::string& name) const {
    const auto found = values_.find(name);
    if (found != values_.end() && found->second) return found->second;
    for (const NodeRecord& node : graph_.nodes) {
      const auto output = std::ranges::find(node.outputs, name);
      if (output == node.outputs.end()) continue;
      if (found != values_.end()) {
        fail("output {} (\"{}\") of {} is not supported", output - node.outputs.begin(), name,
             describe(node));
      }
      fail("\"{}\" is used before {} has defined it: the nodes are out of order, or form a cycle",
           name, describe(node));
    }
    fail("the value \"{}\" is not defined anywhere", name);
  }

  BlockBuilder& builder_;
  const Graph& graph_;
  int64_t opset_;
  /// Null for an output that its converter does not give, which is harmless until it is used.
  std::unordered_map<std::string, Var> values_;
};

}  // namespace

void refuse_unsupported_operators(const Model& model) {
  std::map<std::string, int64_t> counts;
  count_unsupported(model.graph, model.opset, counts);
  if (counts.empty()) return;
  std::string list;
  for (const auto& [name, count] : counts) {
    list += (list.empty() ? "" : ", ") + name;
    if (count > 1) list += fmt::format(" ({} nodes)", count);
  }
  fail("unsupported operator{}: {}", counts.size() == 1 ? "" : "s", list);
}

Function convert_model(const Model& model, const std::vector<TensorType>& inputs) {
  const Graph& graph = model.graph;
  if (graph.outputs.empty()) fail("the model has no outputs");
  BlockBuilder builder;
  Vars parameters;
  for (size_t i = 0; i < inputs.size(); ++i) {
    parameters.push_back(builder.parameter(graph.inputs[i].name, inputs[i]));
  }
  const Vars results = GraphConverter(builder, graph, model.opset).convert(parameters);
  std::vector<std::string> names;
  for (const Declaration& output : graph.outputs) names.push_back(output.name);
  return builder.finish(results, names);
}

}  // namespace supple::onnx

#include "frontends/onnx/model/normalize.h"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ir/limits.h"
#include "support/error.h"

namespace supple::onnx {
namespace {

constexpr size_t most_nested_calls = 100;

NodeRecord identity_node(const NodeRecord& origin, const std::string& from, const std::string& to) {
  return {.name = origin.name, .op = "Identity", .inputs = {from}, .outputs = {to}, .opset = 1};
}

/// Keeps the given order as far as it can.
std::vector<NodeRecord> sorted(std::vector<NodeRecord> nodes) {
  std::ranges::stable_partition(nodes, [](const NodeRecord& n) { return n.op == "Constant"; });
  std::unordered_map<std::string, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) producers[name] = i;
  }
  std::vector<std::vector<size_t>> users(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : names_used_by(nodes[i])) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        users[producer->second].push_back(i);
        ++awaited[i];
      }
    }
    if (awaited[i] == 0) ready.insert(i);
  }
  std::vector<NodeRecord> result;
  while (!ready.empty()) {
    const size_t next = ready.extract(ready.begin()).value();
    result.push_back(std::move(nodes[next]));
    for (const size_t user : users[next]) {
      if (--awaited[user] == 0) ready.insert(user);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0) fail("{} depends on a cycle of nodes", describe(nodes[i]));
  }
  return result;
}

std::vector<std::string> names_defined_by(const Graph& graph) {
  std::vector<std::string> names;
  for (const Declaration& input : graph.inputs) names.push_back(input.name);
  for (const auto& initializer : graph.initializers) names.push_back(initializer.first);
  for (const NodeRecord& node : graph.nodes) {
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  }
  std::erase(names, "");
  return names;
}

std::vector<std::string> find_captures(const Graph& graph) {
  std::set<std::string> used;
  for (const Declaration& output : graph.outputs) used.insert(output.name);
  for (const NodeRecord& node : graph.nodes) {
    for (std::string& name : names_used_by(node)) used.insert(std::move(name));
  }
  for (const std::string& name : names_defined_by(graph)) used.erase(name);
  return {used.begin(), used.end()};
}

void forward_branch_outputs(NodeRecord& node) {
  for (auto& [name, value] : node.attributes) {
    auto* subgraph = std::get_if<Subgraph>(&value);
    if (subgraph == nullptr) continue;
    Graph branch = **subgraph;
    if (branch.outputs.size() != node.outputs.size()) {
      fail("it has {} outputs, but its {} has {}", node.outputs.size(), name,
           branch.outputs.size());
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      branch.nodes.push_back(identity_node(node, branch.outputs[i].name, node.outputs[i]));
    }
    *subgraph = std::make_shared<const Graph>(std::move(branch));
  }
}

/// Refuses a model whose functions can't be inlined, without doing that: functions that call each
/// other can multiply a small file beyond any memory.
class ExpansionCheck {
 public:
  struct Size {
    size_t nodes = 0;
    size_t depth = 0;

    void add(const Size& other) {
      nodes += other.nodes;
      depth = std::max(depth, other.depth);
      if (nodes > limits::nodes) fail("the model comes to over {} nodes", limits::nodes);
    }
  };

  explicit ExpansionCheck(const std::map<std::string, LocalFunction>& functions)
      : functions_(functions) {}

  /// `calls` are under way.
  Size measure(const Graph& graph, size_t calls) {
    Size size;
    size.add({graph.nodes.size()});
    for (const NodeRecord& node : graph.nodes) {
      size.add(measure(node.attributes, calls));
      if (functions_.contains(node.op)) size.add(measure_call(node.op, calls));
    }
    return size;
  }

 private:
  Size measure(const AttributeMap& attributes, size_t calls) {
    Size size;
    for (const auto& [name, value] : attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&value))
        size.add(measure(**subgraph, calls));
    }
    return size;
  }

  Size measure_call(const std::string& name, size_t calls) {
    auto [entry, is_new] = sizes_.try_emplace(name);
    std::optional<Size>& size = entry->second;
    if (!is_new && !size) fail("the function \"{}\" calls itself", name);
    if (calls + (size ? size->depth : 1) > most_nested_calls)
      fail("functions call each other over {} deep, down to \"{}\"", most_nested_calls, name);
    if (size) return *size;
    Size inner = measure(functions_.at(name).body, calls + 1);
    inner.add(measure(functions_.at(name).defaults, calls + 1));
    return size.emplace(Size{inner.nodes, inner.depth + 1});
  }

  const std::map<std::string, LocalFunction>& functions_;
  /// Nothing for a function that is being measured.
  std::map<std::string, std::optional<Size>> sizes_;
};

/// What the names and attribute references in a graph or a function's body stand for.
struct Scope {
  const Scope* outer = nullptr;
  const AttributeMap* attributes = nullptr;
  /// Goes before the names of nodes.
  std::string prefix;
  std::unordered_map<std::string, std::string> names;

  std::string find(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) {
        return found->second;
      }
    }
    fail("the value \"{}\" is not defined anywhere", name);
  }
};

class Normalizer {
 public:
  explicit Normalizer(const std::map<std::string, LocalFunction>& functions)
      : functions_(functions) {}

  Graph copy_graph(const Graph& source, const Scope& outer) {
    if (depth_++ > limits::nesting) fail("subgraphs are nested over {} deep", limits::nesting);
    Scope scope{&outer, outer.attributes, outer.prefix};
    declare(source, scope);
    Graph graph{source.inputs, source.outputs, source.initializers};
    for (Declaration& input : graph.inputs) input.name = scope.find(input.name);
    for (auto& initializer : graph.initializers) {
      if (!initializer.first.empty()) initializer.first = scope.find(initializer.first);
    }
    for (const NodeRecord& node : source.nodes) copy_node(node, scope, graph.nodes);
    for (Declaration& output : graph.outputs) output.name = scope.find(output.name);
    graph.nodes = sorted(std::move(graph.nodes));
    graph.captures = find_captures(graph);
    --depth_;
    return graph;
  }

 private:
  void declare(const Graph& graph, Scope& scope) {
    for (const std::string& name : names_defined_by(graph)) {
      std::string unique = name;
      while (!taken_.insert(unique).second) unique = fmt::format("{}#{}", name, ++renamed_);
      if (!scope.names.emplace(name, unique).second) {
        fail("the value \"{}\" is defined twice", name);
      }
    }
  }

  void copy_node(const NodeRecord& source, const Scope& scope, std::vector<NodeRecord>& nodes) {
    NodeRecord node{source.name, source.op, source.inputs, source.outputs, {}, source.opset};
    if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
    node.name.insert(0, scope.prefix);
    with_context(describe(node), [&] {
      for (auto* names : {&node.inputs, &node.outputs}) {
        for (std::string& name : *names) name = name.empty() ? name : scope.find(name);
      }
      node.attributes = copy_attributes(source.attributes, scope);
      if (const auto function = functions_.find(node.op); function != functions_.end()) {
        inline_call(node, function->second, nodes);
        return;
      }
      if (node.op == "If") forward_branch_outputs(node);
      nodes.push_back(std::move(node));
    });
  }

  AttributeMap copy_attributes(const AttributeMap& source, const Scope& scope) {
    AttributeMap attributes;
    for (const auto& [name, value] : source) {
      if (const auto* subgraph = std::get_if<Subgraph>(&value)) {
        attributes[name] = std::make_shared<const Graph>(copy_graph(**subgraph, scope));
      } else if (const auto* reference = std::get_if<AttributeReference>(&value)) {
        if (scope.attributes == nullptr) {
          fail("attribute \"{}\" refers to another, outside any function", name);
        }
        const auto given = scope.attributes->find(reference->name);
        if (given != scope.attributes->end()) attributes[name] = given->second;
      } else {
        attributes[name] = value;
      }
    }
    return attributes;
  }

  void inline_call(const NodeRecord& call, const LocalFunction& function,
                   std::vector<NodeRecord>& nodes) {
    const Graph& body = function.body;
    if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
      fail("the function has only {} inputs and {} outputs", body.inputs.size(),
           body.outputs.size());
    }
    AttributeMap attributes = call.attributes;
    attributes.merge(copy_attributes(function.defaults, {}));
    Scope scope{nullptr, &attributes, call.name + "/"};
    declare(body, scope);
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      scope.names[body.inputs[i].name] = i < call.inputs.size() ? call.inputs[i] : "";
    }
    for (const NodeRecord& node : body.nodes) copy_node(node, scope, nodes);
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      nodes.push_back(identity_node(call, scope.find(body.outputs[i].name), call.outputs[i]));
    }
  }

  const std::map<std::string, LocalFunction>& functions_;
  std::unordered_set<std::string> taken_;
  size_t renamed_ = 0;
  size_t depth_ = 0;
};

}  // namespace

Graph normalize(const Model& model) {
  ExpansionCheck(model.functions).measure(model.graph, 0);
  return Normalizer(model.functions).copy_graph(model.graph, {});
}

std::vector<std::string> names_used_by(const NodeRecord& node) {
  std::vector<std::string> names = node.inputs;
  std::erase(names, "");
  for (const auto& [name, value] : node.attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&value)) {
      names.insert(names.end(), (*subgraph)->captures.begin(), (*subgraph)->captures.end());
    }
  }
  return names;
}

}  // namespace supple::onnx

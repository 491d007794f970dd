#include "frontends/onnx/graph/graph.h"

#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "arith/measures.h"
#include "frontends/onnx/converters.h"
#include "frontends/onnx/graph/containers.h"
#include "ir/limits.h"

namespace supple::onnx {
namespace {

void count_unsupported(const Graph& graph, std::map<std::string, int64_t>& counts) {
  for (const NodeRecord& node : graph.nodes) {
    if (find_converter(node.op, node.opset) == nullptr) {
      const bool too_old = find_converter(node.op, INT64_MAX) != nullptr;
      ++counts[too_old ? fmt::format("{} at opset {}", node.op, node.opset) : node.op];
    }
    for (const auto& [name, value] : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&value)) {
        count_unsupported(**subgraph, counts);
      }
    }
  }
}

/// A size that doubles its expression with each layer would take forever to compile.
void check_sizes(const Value& result) {
  if (!result.var()) return;
  for (const Dim& size : sizes_of(result.var().type())) {
    if (arith::count_parts(size, limits::size_parts) < limits::size_parts) continue;
    fail(
        "the expression for a size has grown to {} parts\nnote: it depends on {}; fix a size, or "
        "give equal sizes one name, with --shape",
        limits::size_parts, fmt::join(size.symbols(), ", "));
  }
}

}  // namespace

Vars GraphConverter::call(const Graph& graph, const Vars& inputs) const {
  if (inputs.size() != graph.inputs.size()) {
    fail("its body has {} inputs, but gets {}", graph.inputs.size(), inputs.size());
  }
  GraphConverter inner(*shared_);
  inner.graph_ = &graph;
  inner.open_ranks_ = open_ranks_;
  for (const std::string& name : graph.captures) inner.values_[name] = value_named(name);
  for (size_t i = 0; i < inputs.size(); ++i) inner.values_[graph.inputs[i].name] = inputs[i];

  const std::string origin = builder().origin();
  inner.enter(graph);
  if (const std::optional<OpenRank> open = inner.run(0)) {
    refuse(fmt::format("the rank of output \"{}\" depends on whether {}", open->name,
                       open->condition));
  }
  builder().set_origin(origin);
  Vars outputs;
  for (const Declaration& output : graph.outputs) outputs.push_back(inner.value_named(output.name));
  return outputs;
}

void GraphConverter::continue_with(const Graph& graph) {
  if (!graph.inputs.empty()) fail("a branch can have no inputs");
  continuation_ = &graph;
}

void GraphConverter::enter(const Graph& graph) {
  for (const auto& [name, tensor] : graph.initializers) values_[name] = builder().constant(tensor);
  for (size_t i = graph.nodes.size(); i-- > 0;) pending_.push_back(&graph.nodes[i]);
}

std::optional<GraphConverter::OpenRank> GraphConverter::run(size_t rest) {
  while (pending_.size() > rest) {
    const NodeRecord& node = *pending_.back();
    builder().set_origin(describe(node));
    try {
      with_context(describe(node), [&] { convert(node); });
    } catch (const Error&) {
      if (!question_) throw;
    }
    if (const std::optional<Question> question = std::exchange(question_, std::nullopt)) {
      if (std::optional<OpenRank> open = split(*question, rest)) return open;
    } else {
      pending_.pop_back();
      if (const Graph* next = std::exchange(continuation_, nullptr)) enter(*next);
    }
  }
  return std::nullopt;
}

void GraphConverter::convert(const NodeRecord& record) {
  Vars inputs;
  for (const std::string& name : record.inputs) {
    inputs.push_back(name.empty() ? Var() : value_named(name));
  }
  const ConvertNode run_converter = [&](const Vars& args) {
    Node node(*this, record, args);
    const Values results = (*find_converter(record.op, record.opset))(node);
    try {
      node.refuse_unread();
      std::ranges::for_each(results, check_sizes);
    } catch (const Error& error) {
      refuse(error.what());
    }
    return vars_of(results);
  };
  const NodeHook& hook = shared_->hook;
  const Vars results =
      hook ? hook(builder(), record, inputs, run_converter) : run_converter(inputs);
  for (size_t i = 0; i < record.outputs.size() && continuation_ == nullptr; ++i) {
    const std::string& name = record.outputs[i];
    if (i < results.size() && results[i]) {
      values_[name] = results[i];
    } else {
      // This is harmless until it is used.
      shared_->missing[name] =
          fmt::format("output {} (\"{}\") of {} is not supported", i, name, describe(record));
    }
  }
}

Var GraphConverter::value_named(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) refuse(shared_->missing.at(name));
  return found->second;
}

void GraphConverter::refuse(const std::string& message) const {
  shared_->refused = true;
  throw Error(message);
}

void refuse_unsupported_operators(const Model& model) {
  std::map<std::string, int64_t> counts;
  count_unsupported(model.graph, counts);
  if (counts.empty()) return;
  std::string list;
  for (const auto& [name, count] : counts) {
    list += (list.empty() ? "" : ", ") + name;
    if (count > 1) list += fmt::format(" ({} nodes)", count);
  }
  fail("unsupported operator{}: {}", counts.size() == 1 ? "" : "s", list);
}

Function convert_model(const Model& model, const std::vector<Type>& inputs, const NodeHook& hook) {
  const Graph& graph = model.graph;
  if (graph.outputs.empty()) fail("the model has no outputs");
  GraphConverter::Shared shared;
  shared.hook = hook;
  BlockBuilder& builder = shared.builder;
  Vars parameters;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = graph.inputs[i].name;
    const auto* array = std::get_if<ArrayType>(&inputs[i]);
    parameters.push_back(array != nullptr
                             ? builder.parameter(name, *array)
                             : builder.parameter(name, std::get<TensorType>(inputs[i])));
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    // The caller gives a whole byte for each element.
    if (const auto type = sub_byte_type_numbered(graph.inputs[i].element_type.value_or(0))) {
      parameters[i] = cast_to_sub_byte({builder, parameters[i]}, *type).var();
    }
  }
  const Vars results = GraphConverter(shared).call(graph, parameters);
  std::vector<std::string> names;
  for (const Declaration& output : graph.outputs) names.push_back(output.name);
  return builder.finish(results, names);
}

}  // namespace supple::onnx

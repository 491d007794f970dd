#include "frontends/onnx/other_sizes.h"

#include <algorithm>
#include <map>

#include "frontends/onnx/graph.h"
#include "frontends/onnx/held_sizes.h"
#include "frontends/onnx/normalize.h"
#include "frontends/onnx/row_independence.h"

namespace supple::onnx {
namespace {

constexpr auto advice =
    "\nnote: if the axis is a batch, put \"batch\" in its name, and each row runs alone (--dim "
    "fixes its size)"
    "\nnote: otherwise export the model with that axis dynamic; or, if its constants are right at "
    "every size, --trust-shape compiles the same graph at the new size";

Dim& size_at(std::vector<Type>& inputs, size_t input, int64_t axis) {
  return std::get<TensorType>(inputs[input]).shape[axis];
}

/// Puts symbols in place of the new sizes that are numbers. A free axis that was given the same
/// number may have to equal such a size, so it stays free too.
std::vector<Type> with_symbols(const Graph& graph, std::vector<Type> inputs,
                               const std::vector<ChangedAxis>& changes) {
  std::map<std::pair<int64_t, DeclaredSize>, Dim> symbols;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const auto& declared = graph.inputs[input].shape;
    if (graph.inputs[input].form) continue;
    for (int64_t axis = 0; axis < std::ssize(sizes_of(inputs[input])); ++axis) {
      Dim& size = size_at(inputs, input, axis);
      const DeclaredSize old = declared ? (*declared)[axis] : DeclaredSize("");
      if (!size.constant() || old == DeclaredSize(size.constant_term()) ||
          std::ranges::count(changes, size, &ChangedAxis::size) == 0) {
        continue;
      }
      size = symbols.try_emplace({size.constant_term(), old}, unused_symbol("size", inputs))
                 .first->second;
    }
  }
  return inputs;
}

/// The change that `size` depends on. A size that was read from data does not show that.
const ChangedAxis& cause_of(const Dim& size, const std::vector<ChangedAxis>& changes,
                            const std::vector<Type>& freed) {
  const auto cause = std::ranges::find_if(changes, [&](const ChangedAxis& change) {
    return size.uses(sizes_of(freed[change.input])[change.axis].name());
  });
  return cause != changes.end() ? *cause : changes.back();
}

/// Whether the 1 of a Reshape to (1, all the rest) can only be the leading axis of its input. The
/// other reading, that this axis is part of the rest, would not fit the weights of a dense layer.
bool only_flattens(const Graph& graph, const HeldSize& held) {
  if (!held.flattens_to || held.flattens_to->size() != 2) return false;
  const std::string& name = held.node->outputs[0];
  const auto is_this = [&](const NodeRecord& node) { return &node == held.node; };
  const auto is_dense_or_unrelated = [&](const NodeRecord& node) {
    const auto uses = std::ranges::count(names_used_by(node), name);
    return uses == 0 ||
           (uses == 1 && (node.op == "Gemm" || node.op == "MatMul") && node.inputs[0] == name);
  };
  // With a -1, the same graph has a result of its own.
  const bool is_open_output = held.flattens_to->back() == -1 &&
                              std::ranges::count(graph.outputs, name, &Declaration::name) > 0;
  return std::ranges::any_of(graph.nodes, is_this) && !is_open_output &&
         std::ranges::all_of(graph.nodes, is_dense_or_unrelated);
}

}  // namespace

Model at_other_sizes(const Model& original, const std::vector<Type>& inputs,
                     const std::vector<ChangedAxis>& changes) {
  const std::vector<Type> freed = with_symbols(original.graph, inputs, changes);
  std::vector<Type> exported = freed;
  for (const ChangedAxis& change : changes) {
    size_at(exported, change.input, change.axis) = change.exported;
  }
  const auto refusal = [&](const HeldSize& held) {
    const ChangedAxis& change = cause_of(held.size, changes, freed);
    return fmt::format("cannot change axis {} of input \"{}\" from {} to {}: {}: {}{}", change.axis,
                       original.graph.inputs[change.input].name, change.exported, change.size,
                       describe(*held.node), held.reason, advice);
  };

  Model model = original;
  const auto search = [&] {
    try {
      return find_held_size(model, exported, freed);
    } catch (const Error& error) {
      convert_model(model, inputs);  // If this fails too, its message is more to the point.
      fail("cannot tell whether the model holds the sizes that --shape changes: {}{}", error.what(),
           advice);
    }
  };
  // A classifier's Reshape may become a Flatten, if nothing reduces, recurs or slides along the
  // axis.
  std::vector<std::pair<Dim, std::string>> flattened;
  SizeSearch found = search();
  for (; found.held; found = search()) {
    if (!found.held->size.is_symbol() || !only_flattens(model.graph, *found.held))
      throw Error(refusal(*found.held));
    flattened.emplace_back(found.held->size, refusal(*found.held));
    NodeRecord& node = model.graph.nodes[found.held->node - model.graph.nodes.data()];
    node = {node.name, "Flatten", {node.inputs[0]}, node.outputs, {}, node.opset};
  }
  for (const auto& [rows, message] : flattened) {
    if (!found.function || find_row_dependence(*found.function, rows)) throw Error(message);
  }
  return model;
}

}  // namespace supple::onnx

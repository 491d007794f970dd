#include "frontends/onnx/axes/output_rows.h"

#include <algorithm>

#include "frontends/onnx/axes/followed_rows.h"
#include "frontends/onnx/graph/graph.h"

namespace supple::onnx {
namespace {

/// The shapes of the outputs for a symbolic batch, which is followed through the nodes that fix it.
std::vector<Shape> batched_shapes(const Model& model, const std::vector<Type>& inputs,
                                  const Dim& rows) {
  const auto keep_rows = [&](BlockBuilder& builder, const NodeRecord& node, const Vars& args,
                             const ConvertNode& convert) {
    return convert(with_rows(builder, node, args, {rows, FollowedAxis::Role::Batch}));
  };
  std::vector<Shape> shapes(model.graph.outputs.size());
  try {
    const Function function = convert_model(model, inputs, keep_rows);
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = function.body->results[i].tensor().shape;
  } catch (const Error&) {
    return shapes;
  }
  return shapes;
}

std::string describe_output(const Graph& graph, size_t output) {
  const std::string& name = graph.outputs[output].name;
  for (const NodeRecord& node : graph.nodes) {
    if (std::ranges::count(node.outputs, name) > 0) {
      return fmt::format("{}: output \"{}\"", describe(node), name);
    }
  }
  return fmt::format("output \"{}\"", name);
}

std::optional<int64_t> only_unit_axis(const Shape& shape, const std::function<bool(size_t)>& fits) {
  std::vector<int64_t> found;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1 && fits(axis)) found.push_back(axis);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

[[noreturn]] void refuse(const Graph& graph, size_t output, Shape shape) {
  const std::string complaint =
      fmt::format("{} has shape {}, in which no axis is plainly the batch",
                  describe_output(graph, output), to_string(shape));
  const auto unit = std::ranges::find(shape, 1);
  if (unit == shape.end()) fail("{}\nnote: export the model with a dynamic batch", complaint);
  std::string example;
  for (const Dim& size : shape) {
    example += example.empty() ? "" : ",";
    example += &size == &*unit ? "batch" : size.constant() ? size.to_string() : "?";
  }
  fail("{}\nnote: say which it is, as in --shape {}={}", complaint, graph.outputs[output].name,
       example);
}

}  // namespace

std::vector<int64_t> output_row_axes(const Model& model, const Signature& signature,
                                     const Function& row, const Dim& rows) {
  std::vector<Shape> followed;
  std::vector<int64_t> axes;
  for (size_t i = 0; i < row.body->results.size(); ++i) {
    const Shape& shape = row.body->results[i].tensor().shape;
    const auto named = signature.outputs.find(i);
    const auto& declared = model.graph.outputs[i].shape;
    const std::function<bool(size_t)> clues[] = {
        [&](size_t at) {
          return named == signature.outputs.end() || named->second.batch_axis == at;
        },
        [&](size_t at) {
          if (followed.empty()) followed = batched_shapes(model, signature.inputs, rows);
          return followed[i].size() == shape.size() && followed[i][at] == rows;
        },
        [&](size_t at) {
          return declared && declared->size() == shape.size() &&
                 std::holds_alternative<std::string>((*declared)[at]);
        }};
    std::optional<int64_t> axis;
    for (const auto& fits : clues) {
      if (!axis) axis = only_unit_axis(shape, fits);
    }
    if (!axis) refuse(model.graph, i, shape);
    axes.push_back(*axis);
  }
  return axes;
}

}  // namespace supple::onnx

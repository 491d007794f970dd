#include "frontends/onnx/output_rows.h"

#include <algorithm>

#include "frontends/onnx/graph.h"

namespace supple::onnx {
namespace {

/// The axes of size 1 that have `before` elements in front of them.
std::vector<int64_t> unit_axes_at(const Shape& shape, const Dim& before) {
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1 && element_count({shape.begin(), shape.begin() + axis}) == before)
      axes.push_back(axis);
  }
  return axes;
}

/// A Reshape's target with `rows` in place of the 1 that stands for them, if only one can.
Shape target_with_rows(const Shape& shape, Shape target, const Dim& rows) {
  const int64_t axis = std::ranges::find(shape, rows) - shape.begin();
  if (axis == std::ssize(shape) || std::ranges::count(target, rows) > 0) return target;
  const DimMap of_one_row = [&](const Dim& size) { return size.substitute({{rows.name(), 1}}); };
  const Shape from = map_dims(shape, of_one_row);
  Shape to = map_dims(target, of_one_row);
  for (size_t i = 0; i < std::min(to.size(), from.size()); ++i) {
    if (to[i] == 0) to[i] = from[i];
  }
  if (const auto rest = std::ranges::find(to, -1); rest != to.end()) {
    *rest = 1;
    *rest = element_count(from) / element_count(to);
  }
  const Dim before = element_count({from.begin(), from.begin() + axis});
  const std::vector<int64_t> sources = unit_axes_at(from, before);
  const std::vector<int64_t> places = unit_axes_at(to, before);
  if (places.size() == sources.size()) {
    target[places[std::ranges::find(sources, axis) - sources.begin()]] = rows;
  } else if (places.size() == 1) {
    target[places[0]] = rows;
  }
  return target;
}

/// The shapes of the outputs for a symbolic batch, which is followed through Reshapes that fix it.
std::vector<Shape> batched_shapes(const Model& model, const std::vector<Type>& inputs,
                                  const Dim& rows) {
  const auto keep_rows = [&](BlockBuilder& builder, const NodeRecord& node, Vars args,
                             const ConvertNode& convert) {
    if (node.op == "Reshape" && args.size() == 2 && args[0] && args[1]) {
      if (const std::optional<Shape> target = builder.contents(args[1]))
        args[1] = builder.shape_value(target_with_rows(builder.shape_of(args[0]), *target, rows));
    }
    return convert(args);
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
    const auto named = signature.output_batch_axes.find(i);
    const auto& declared = model.graph.outputs[i].shape;
    const std::function<bool(size_t)> clues[] = {
        [&](size_t at) {
          return named == signature.output_batch_axes.end() || named->second == at;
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

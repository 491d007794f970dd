#include "frontends/onnx/axes/changed_axes.h"

#include <algorithm>

#include "frontends/onnx/axes/batching.h"
#include "frontends/onnx/axes/other_sizes.h"
#include "frontends/onnx/axes/output_rows.h"
#include "frontends/onnx/axes/row_independence.h"
#include "frontends/onnx/graph/graph.h"

namespace supple::onnx {
namespace {

constexpr auto advice =
    "\nnote: export the model with a dynamic batch; or, for the same graph at another size, give "
    "the axis a name without \"batch\" in it";

bool is_batch(const ChangedAxis& change) {
  return change.size.is_symbol() && names_a_batch(change.size.name());
}

std::optional<ChangedAxis> find_batch(const std::vector<ChangedAxis>& changes) {
  const auto batch = std::ranges::find_if(changes, is_batch);
  if (batch == changes.end()) return std::nullopt;
  for (const ChangedAxis& other : changes) {
    if (is_batch(other) && other.size != batch->size) {
      fail("--shape gives two batch sizes, {} and {}{}", batch->size, other.size, advice);
    }
    if (other.size == batch->size && other.exported != batch->exported) {
      fail("--shape gives the name {} to axes that were exported with the sizes {} and {}",
           batch->size, batch->exported, other.exported);
    }
  }
  return *batch;
}

/// Where each input holds the rows.
BatchAxes batch_axes(const Graph& graph, const Signature& signature, const Dim& rows) {
  BatchAxes axes;
  for (size_t input = 0; input < signature.inputs.size(); ++input) {
    const Declaration& declared = graph.inputs[input];
    if (declared.form)
      fail("cannot free a batch: input \"{}\" is not a tensor{}", declared.name, advice);
    const Shape shape = sizes_of(signature.inputs[input]);
    std::optional<int64_t>& axis = axes.emplace_back();
    if (const auto count = std::ranges::count(shape, rows); count == 1) {
      axis = std::ranges::find(shape, rows) - shape.begin();
    } else if (count > 1) {
      fail("--shape gives input \"{}\" the batch {} on {} axes", declared.name, rows, count);
    }
  }
  return axes;
}

std::vector<Type> with_batch(std::vector<Type> inputs, const BatchAxes& axes, const Dim& rows) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto axis = axes[i]) std::get<TensorType>(inputs[i]).shape[*axis] = rows;
  }
  return inputs;
}

/// The model for a symbolic batch, if that is the original applied to each row.
std::variant<Function, RowDependence> try_symbolic(const Model& model,
                                                   const std::vector<Type>& inputs,
                                                   const ChangedAxis& batch) {
  Function function;
  try {
    function = convert_model(model, inputs);
  } catch (const Error& error) {
    return RowDependence{error.what()};
  }
  if (const auto obstacle = find_row_dependence(function, batch.size)) return *obstacle;
  for (size_t i = 0; i < model.graph.outputs.size(); ++i) {
    const Shape& shape = function.body->results[i].tensor().shape;
    if (std::ranges::count(shape, batch.size) == 0 &&
        std::ranges::count(shape, batch.exported) > 0) {
      return RowDependence{
          fmt::format("output \"{}\" keeps the exported batch size", model.graph.outputs[i].name)};
    }
  }
  return function;
}

Function convert_batched(const Model& model, const Signature& signature, const BatchAxes& axes,
                         const ChangedAxis& batch, const Warn& warn) {
  for (const Declaration& output : model.graph.outputs) {
    if (output.form)
      fail("cannot free a batch: output \"{}\" is not a tensor{}", output.name, advice);
  }
  const auto trial = try_symbolic(model, signature.inputs, batch);
  if (const auto* function = std::get_if<Function>(&trial)) return *function;
  const auto& obstacle = std::get<RowDependence>(trial);
  if (batch.exported != 1) {
    fail("cannot free a batch that was exported with size {}: {}{}", batch.exported,
         obstacle.reason, advice);
  }

  const Function row = convert_model(model, with_batch(signature.inputs, axes, 1));
  const std::vector<int64_t> output_axes = output_row_axes(model, signature, row, batch.size);
  if (obstacle.rows_interact) {
    warn(obstacle.reason + "; as the model was exported for one row, each row runs by itself");
  }
  return map_over_rows(row, batch.size, axes, output_axes);
}

void check_output_shapes(const Function& function, const Signature& signature) {
  for (const auto& [output, given] : signature.outputs) {
    const Shape shape = sizes_of(function.body->results[output].type());
    const int64_t axis = given.batch_axis;
    if (axis >= std::ssize(shape) || !shape[axis].is_symbol() ||
        !names_a_batch(shape[axis].name())) {
      fail("--shape puts the batch on axis {} of output \"{}\", but that has shape {}", axis,
           function.result_names[output], to_string(shape));
    }
    const auto agrees = [](const DeclaredSize& size, const Dim& actual) {
      const auto* number = std::get_if<int64_t>(&size);
      return number == nullptr || actual == *number;
    };
    if (!std::ranges::equal(given.sizes, shape, agrees)) {
      fail("--shape does not fit output \"{}\", which has shape {}", function.result_names[output],
           to_string(shape));
    }
  }
}

}  // namespace

Function convert_with_changes(const Model& model, const Signature& signature, bool trusted,
                              const Warn& warn) {
  std::vector<ChangedAxis> others = signature.changes;
  std::erase_if(others, is_batch);
  const bool needs_search = !others.empty() && !trusted;
  Function function;
  if (const std::optional<ChangedAxis> batch = find_batch(signature.changes)) {
    const BatchAxes axes = batch_axes(model.graph, signature, batch->size);
    if (needs_search)
      refuse_held_sizes(model, with_batch(signature.inputs, axes, batch->exported), others);
    function = convert_batched(model, signature, axes, *batch, warn);
  } else {
    function = needs_search ? convert_at_other_sizes(model, signature.inputs, others)
                            : convert_model(model, signature.inputs);
  }
  check_output_shapes(function, signature);
  return function;
}

}  // namespace supple::onnx

#include "frontends/onnx/changed_axes.h"

#include <algorithm>
#include <cctype>

#include "frontends/onnx/batching.h"
#include "frontends/onnx/graph.h"
#include "frontends/onnx/row_independence.h"

namespace supple::onnx {
namespace {

constexpr auto advice =
    "\nnote: export the model with a dynamic batch; if this axis is not a batch, give it a name "
    "that says so, such as seq or length";

/// Whether the symbol's name is one of `letters`, or holds one of `words`, in any case.
bool is_named(const Dim& size, std::initializer_list<std::string_view> letters,
              std::initializer_list<std::string_view> words) {
  if (!size.is_symbol()) return false;
  std::string name = size.name();
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::count(letters, name) > 0 ||
         std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
}

bool is_named_batch(const ChangedAxis& change) {
  return is_named(change.size, {"b", "n", "bs"}, {"batch"});
}

bool is_leading_batch(const ChangedAxis& change) {
  if (change.axis != 0) return false;
  if (change.size.constant()) return change.exported == 1;
  return !is_named(change.size, {"t", "l", "s"}, {"seq", "time", "len", "step", "frame", "token"});
}

/// The batch is the freed symbol whose name says so. Without one, it is a leading axis: one that is
/// freed, unless its name plainly says sequence, time or length, or one changed from 1.
std::optional<ChangedAxis> find_batch(const std::vector<ChangedAxis>& changes) {
  auto is_batch = std::ranges::any_of(changes, is_named_batch) ? is_named_batch : is_leading_batch;
  const auto batch = std::ranges::find_if(changes, is_batch);
  if (batch == changes.end()) return std::nullopt;
  for (const ChangedAxis& other : changes) {
    if (is_batch(other) && other.size != batch->size) {
      fail("--shape gives two batch sizes, {} and {}{}", batch->size, other.size, advice);
    }
    if (other.size == batch->size && batch->size.is_symbol() && other.exported != batch->exported) {
      fail("--shape gives the name {} to axes that were exported with the sizes {} and {}",
           batch->size, batch->exported, other.exported);
    }
  }
  return *batch;
}

/// Where each input holds the rows. A number, unlike a name, says so only on a leading axis.
BatchAxes batch_axes(const Graph& graph, const Signature& signature, const Dim& rows) {
  BatchAxes axes;
  for (size_t input = 0; input < signature.inputs.size(); ++input) {
    const Declaration& declared = graph.inputs[input];
    if (declared.form)
      fail("cannot free a batch: input \"{}\" is not a tensor{}", declared.name, advice);
    const Shape shape = sizes_of(signature.inputs[input]);
    std::optional<int64_t>& axis = axes.emplace_back();
    if (const auto number = rows.constant()) {
      if (shape.empty() || shape[0] != rows || !declared.shape) continue;
      const auto* fixed = std::get_if<int64_t>(&declared.shape->front());
      if (fixed == nullptr || *fixed == 1) axis = 0;
    } else if (const auto count = std::ranges::count(shape, rows); count == 1) {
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

/// What converting the model with a symbolic batch shows.
struct Trial {
  Dim rows;
  std::optional<Function> function;
  /// Missing if the function is the original applied to each row.
  std::optional<RowDependence> obstacle;
};

/// A symbol that no input uses.
Dim unused_symbol(const std::vector<Type>& inputs) {
  std::string name = "batch";
  const auto uses = [&](const Type& type) {
    return std::ranges::count(sizes_of(type), symbol(name));
  };
  while (std::ranges::any_of(inputs, uses)) name += '_';
  return symbol(name);
}

Trial try_symbolic(const Model& model, const std::vector<Type>& inputs, const BatchAxes& axes,
                   const ChangedAxis& batch) {
  Trial trial{batch.size.is_symbol() ? batch.size : unused_symbol(inputs)};
  try {
    trial.function = convert_model(model, with_batch(inputs, axes, trial.rows));
  } catch (const Error& error) {
    trial.obstacle = {error.what()};
    return trial;
  }
  trial.obstacle = find_row_dependence(*trial.function, trial.rows);
  for (size_t i = 0; i < model.graph.outputs.size() && !trial.obstacle; ++i) {
    const Shape& shape = trial.function->body->results[i].tensor().shape;
    if (std::ranges::count(shape, trial.rows) == 0 &&
        std::ranges::count(shape, batch.exported) > 0) {
      trial.obstacle = {
          fmt::format("output \"{}\" keeps the exported batch size", model.graph.outputs[i].name)};
    }
  }
  return trial;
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

/// The axis of size 1 along which the rows of an output go. `shape` is that of one row.
int64_t output_axis(const Graph& graph, size_t output, const Shape& shape, const Trial& trial,
                    const Warn& warn) {
  const auto only_axis = [&](const std::function<bool(size_t)>& fits) -> std::optional<int64_t> {
    std::vector<int64_t> found;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 1 && fits(axis)) found.push_back(axis);
    }
    return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
  };
  if (const auto axis = only_axis([](size_t /*axis*/) { return true; })) return *axis;
  if (trial.function) {
    const Shape& symbolic = trial.function->body->results[output].tensor().shape;
    const auto is_batch = [&](size_t at) {
      return at < symbolic.size() && symbolic[at] == trial.rows;
    };
    if (const auto axis = only_axis(is_batch)) return *axis;
  }
  if (const auto& declared = graph.outputs[output].shape;
      declared && declared->size() == shape.size()) {
    const auto is_free = [&](size_t at) {
      return std::holds_alternative<std::string>((*declared)[at]);
    };
    if (const auto axis = only_axis(is_free)) return *axis;
  }
  // A recurrent layer's results start with its steps or its directions.
  const bool recurrent = std::ranges::any_of(graph.nodes, [](const NodeRecord& node) {
    return node.op == "LSTM" || node.op == "GRU" || node.op == "RNN";
  });
  if (shape.empty() || shape[0] != 1 || recurrent) {
    fail("{} has shape {}, in which no axis is plainly the batch{}", describe_output(graph, output),
         to_string(shape), advice);
  }
  warn(fmt::format("{} has shape {}; its first axis is taken for the batch",
                   describe_output(graph, output), to_string(shape)));
  return 0;
}

Function convert_batched(const Model& model, const std::vector<Type>& inputs, const BatchAxes& axes,
                         const ChangedAxis& batch, const Warn& warn) {
  for (const Declaration& output : model.graph.outputs) {
    if (output.form)
      fail("cannot free a batch: output \"{}\" is not a tensor{}", output.name, advice);
  }
  const Trial trial = try_symbolic(model, inputs, axes, batch);
  if (trial.function && !trial.obstacle) {
    return batch.size == trial.rows ? *trial.function : convert_model(model, inputs);
  }
  const RowDependence obstacle = trial.obstacle.value_or(RowDependence{});
  if (batch.exported != 1) {
    fail("cannot free a batch that was exported with size {}: {}{}", batch.exported,
         obstacle.reason, advice);
  }

  const Function row = convert_model(model, with_batch(inputs, axes, 1));
  std::vector<int64_t> output_axes;
  for (const Var& result : row.body->results) {
    output_axes.push_back(
        output_axis(model.graph, output_axes.size(), result.tensor().shape, trial, warn));
  }
  if (obstacle.rows_interact) {
    warn(obstacle.reason + "; as the model was exported for one row, each row runs by itself");
  }
  return map_over_rows(row, batch.size, axes, output_axes);
}

}  // namespace

Function convert_with_changes(const Model& model, const Signature& signature, const Warn& warn) {
  const std::optional<ChangedAxis> batch = find_batch(signature.changes);
  const BatchAxes axes =
      batch ? batch_axes(model.graph, signature, batch->size) : BatchAxes(signature.inputs.size());
  for (const ChangedAxis& change : signature.changes) {
    if (axes[change.input] == change.axis) continue;
    warn(fmt::format(
        "axis {} of input \"{}\" was exported with size {}; if the exporter folded that size into "
        "constants, which can't be detected, results at other sizes are wrong",
        change.axis, model.graph.inputs[change.input].name, change.exported));
  }
  if (!batch) return convert_model(model, signature.inputs);
  return convert_batched(model, signature.inputs, axes, *batch, warn);
}

}  // namespace supple::onnx

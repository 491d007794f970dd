// If, Loop and Scan, and checks.

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/graph/containers.h"
#include "frontends/onnx/graph/graph.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

constexpr int64_t most_peeled_iterations = 3;

Values branch(Node& node) {
  const Subgraph if_true = required(node.attribute<Subgraph>("then_branch"), "then_branch");
  const Subgraph if_false = required(node.attribute<Subgraph>("else_branch"), "else_branch");
  GraphConverter& graph = node.graph();
  graph.continue_with(graph.decide(graph.read_condition(node.input(0).var())) ? *if_true
                                                                              : *if_false);
  return {};
}

Values inputs_from(Node& node, size_t first) {
  Values inputs;
  for (size_t i = first; i < node.input_count(); ++i) inputs.push_back(node.input(i));
  return inputs;
}

/// Whether nothing but Identity lies between an input of the body and an output.
bool passes_through(const Graph& body, size_t input, size_t output) {
  std::string name = body.outputs[output].name;
  for (size_t i = body.nodes.size(); i-- > 0;) {
    const NodeRecord& node = body.nodes[i];
    const bool copies = node.op == "Identity" && node.inputs.size() == 1 && !node.outputs.empty();
    if (copies && node.outputs[0] == name) name = node.inputs[0];
  }
  return name == body.inputs[input].name;
}

bool same_rank(const Var& a, const Var& b) {
  if (a.is_tensor() && b.is_tensor()) return a.tensor().rank() == b.tensor().rank();
  return a.is_tensor() == b.is_tensor();
}

/// Converts a Loop. Its state is the carried values, and then a sequence for each scan output.
class LoopConverter {
 public:
  explicit LoopConverter(Node& node)
      : graph_(node.graph()),
        builder_(node.builder()),
        body_(required(node.attribute<Subgraph>("body"), "body")),
        limit_(node.optional_input(0)),
        condition_(node.optional_input(1)),
        initial_(inputs_from(node, 2)),
        unwraps_(initial_.size()),
        yes_(builder_.constant(Tensor::scalar(true))) {
    if (body_->inputs.size() != initial_.size() + 2 || body_->outputs.size() <= initial_.size()) {
      fail("it carries {} values, but its body has {} inputs and {} outputs", initial_.size(),
           body_->inputs.size(), body_->outputs.size());
    }
    for (size_t i = 0; i < initial_.size(); ++i) {
      const bool wanted = body_->inputs[i + 2].form.value_or(ArrayForm::List) != ArrayForm::List;
      if (wanted && !is_optional(initial_[i])) initial_[i] = make_optional(initial_[i]);
    }
  }

  Values convert() {
    const Dim limit = limit_ ? graph_.read_integer(limit_->var()) : INT64_MAX;
    const Cond starts = condition_ ? graph_.read_condition(condition_->var()) : Cond(true);
    Vars state = vars_of(initial_);
    state.resize(body_->outputs.size() - 1, empty_sequence(builder_).var());

    const bool never_runs = builder_.facts().proves(!starts || le(limit, 0));
    if (never_runs && state.size() == initial_.size()) return initial_;
    Values results = frontends::values_of(builder_, iterate(limit, starts, state));
    for (size_t i = 0; i < results.size(); ++i) {
      if (i >= initial_.size()) {
        results[i] = stack(results[i], 0);
      } else if (unwraps_[i]) {
        results[i] = unwrap_optional(results[i]);
      }
    }
    return results;
  }

 private:
  /// Gives the condition, and then the next state. What never changes is not read from the state,
  /// so that all that is known of it stays known.
  Vars step(const Dim& index, const Vars& state) {
    Vars arguments{builder_.integer(index), yes_};
    for (size_t i = 0; i < initial_.size(); ++i) {
      arguments.push_back(passes_through(*body_, i + 2, i + 1) ? initial_[i].var() : state[i]);
    }
    Vars results = graph_.call(*body_, arguments);
    // The specification has a loop with a limit and no condition ignore the one that its body
    // gives.
    const bool stays = (limit_ && !condition_) || (condition_ && results[0] == condition_->var());
    results[0] = stays ? yes_ : Value(builder_, results[0]).reshape({}).var();
    for (size_t i = 0; i < state.size(); ++i) {
      const Value old(builder_, state[i]);
      const Value next(builder_, results[i + 1]);
      if (i >= initial_.size()) {
        results[i + 1] = append(old, next).var();
      } else if (is_optional(old) && !is_optional(next)) {
        unwraps_[i] = true;
        results[i + 1] = make_optional(next).var();
      }
    }
    return results;
  }

  /// The iterations from `first` on, as a counted loop if possible. Gives nothing, and emits
  /// nothing of use, if one of them changes a rank.
  std::optional<Vars> try_loop(int64_t first, const Dim& limit, const Cond& starts,
                               const Vars& state) {
    bool changes_rank = false;
    bool may_stop = !limit_;
    const auto checked_step = [&](const Dim& index, const Vars& old) {
      Vars next = step(index + first, old);
      changes_rank = !std::equal(old.begin(), old.end(), next.begin() + 1, same_rank);
      if (changes_rank) fail("a carried value changes its rank");
      return next;
    };
    const auto counted_step = [&](const Dim& index, const Vars& old) {
      const Vars next = checked_step(index, old);
      const std::optional<Shape> goes_on = builder_.contents(next[0]);
      may_stop = !goes_on ||
                 !builder_.facts().proves(ne(goes_on->front(), 0) || ge(index, limit - first - 1));
      if (may_stop) fail("the loop may stop early");
      return Vars(next.begin() + 1, next.end());
    };
    const auto conditional_step = [&](const Dim& index, const Vars& old) {
      return checked_step(index, {old.begin() + 1, old.end()});
    };

    // An Error makes the builder drop the loop, so it also ends an attempt.
    try {
      if (!may_stop)
        return unchanged_kept(builder_.loop(select(starts, limit - first, 0), state, counted_step));
    } catch (const Error&) {
      if (changes_rank) return std::nullopt;
      if (!may_stop) throw;
    }
    try {
      Vars carried = state;
      carried.insert(carried.begin(),
                     builder_.emit(ops::ShapeValue{{select(starts, 1, 0)}, {}, DType::Bool}));
      const Vars last = builder_.loop_while(carried, conditional_step, limit - first);
      return unchanged_kept({last.begin() + 1, last.end()});
    } catch (const Error&) {
      if (changes_rank) return std::nullopt;
      throw;
    }
  }

  Vars unchanged_kept(Vars state) const {
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (passes_through(*body_, i + 2, i + 1)) state[i] = initial_[i].var();
    }
    return state;
  }

  /// Exporters start a sum with a scalar, or a result with an empty tensor. So iterations go before
  /// the loop until the ranks have settled.
  Vars iterate(const Dim& limit, Cond goes_on, Vars state) {
    for (int64_t index = 0;; ++index) {
      if (std::optional<Vars> last = try_loop(index, limit, goes_on, state)) return *last;
      if (index == most_peeled_iterations) {
        graph_.refuse(
            fmt::format("a carried value still changes its rank after {} iterations", index));
      }
      const std::string message = fmt::format(
          "the loop must reach iteration {}, as that changes the rank of a value", index + 1);
      const Cond runs = goes_on && gt(limit, index);
      // Only an iteration gives the scan outputs a type. And a condition that one has computed is
      // new each time that the node is converted, so there can be no case for it.
      if (index == 0 ? state.size() > initial_.size() : !goes_on.constant()) {
        builder_.check(runs, message);
      } else if (!graph_.decide(runs, message)) {
        return state;
      }
      const Vars next = step(index, state);
      goes_on = builder_.read_condition(next[0]);
      state.assign(next.begin() + 1, next.end());
    }
  }

  GraphConverter& graph_;
  BlockBuilder& builder_;
  Subgraph body_;
  std::optional<Value> limit_;
  std::optional<Value> condition_;
  Values initial_;
  /// Which carried values are optional only when they go in.
  std::vector<bool> unwraps_;
  Var yes_;
};

Values loop(Node& node) { return LoopConverter(node).convert(); }

/// What a Scan does with its sequences, of which each has an axis and a direction.
struct ScanPlan {
  Subgraph body;
  size_t states;
  Integers input_axes;
  Integers input_directions;
  Integers output_axes;
  Integers output_directions;
};

/// An attribute with an entry for each scan input or output, all 0 by default.
Integers read_entries(Node& node, const std::string& name, size_t count) {
  Integers entries = node.attribute<Integers>(name).value_or(Integers(count));
  if (entries.size() != count) fail("\"{}\" has {} entries, not {}", name, entries.size(), count);
  return entries;
}

Integers read_directions(Node& node, const std::string& name, size_t count) {
  Integers directions = read_entries(node, name, count);
  for (const int64_t direction : directions) {
    if (direction != 0 && direction != 1) fail("\"{}\" must hold 0 or 1, not {}", name, direction);
  }
  return directions;
}

ScanPlan read_plan(Node& node, size_t input_count) {
  const Subgraph body = required(node.attribute<Subgraph>("body"), "body");
  const int64_t scanned = required(node.attribute<int64_t>("num_scan_inputs"), "num_scan_inputs");
  if (scanned < 1 || scanned > input_count)
    fail("it can't scan {} of {} inputs", scanned, input_count);
  const size_t states = input_count - scanned;
  if (body->outputs.size() < states) {
    fail("it has {} states, but its body has {} outputs", states, body->outputs.size());
  }
  const size_t stacked = body->outputs.size() - states;
  return {body,
          states,
          read_entries(node, "scan_input_axes", scanned),
          read_directions(node, node.opset() < 9 ? "directions" : "scan_input_directions", scanned),
          read_entries(node, "scan_output_axes", stacked),
          read_directions(node, "scan_output_directions", stacked)};
}

/// The one size that `values` have, each along its axis.
Dim common_size(std::span<const Value> values, const Integers& axes, const std::string& what) {
  const Dim size = values[0].dim(axes[0]);
  for (size_t i = 1; i < values.size(); ++i) {
    const Dim other = values[i].dim(axes[i]);
    values[i].builder().check(eq(size, other), "the inputs have the " + what + " {} and {}",
                              {size, other});
  }
  return values[0].dim(axes[0]);
}

/// Where there is no element, the body never runs, but it needs a type all the same.
Value scanned_element(const Value& input, int64_t axis, const Dim& position) {
  if (input.dim(axis) != 0) return input.take(axis, position);
  Shape shape = input.shape();
  shape.erase(shape.begin() + input.checked_axis(axis));
  return input.scalar(0).expand(shape);
}

/// Scans the first `length` positions.
Values run_scan(const Node& node, const ScanPlan& plan, const Values& inputs, const Dim& length) {
  BlockBuilder& builder = node.builder();
  Vars state = vars_of(inputs);
  state.resize(plan.states);
  state.resize(plan.body->outputs.size(), empty_sequence(builder).var());
  const auto step = [&](const Dim& index, const Vars& old) {
    Vars arguments = old;
    arguments.resize(plan.states);
    for (size_t i = 0; i < plan.input_axes.size(); ++i) {
      const Value& input = inputs[plan.states + i];
      const Dim position = plan.input_directions[i] == 1 ? length - 1 - index : index;
      arguments.push_back(scanned_element(input, plan.input_axes[i], position).var());
    }
    Vars next = node.graph().call(*plan.body, arguments);
    for (size_t i = plan.states; i < next.size(); ++i) {
      next[i] = builder.emit(ops::Append{}, old[i], next[i]);
    }
    return next;
  };
  Values results = frontends::values_of(builder, builder.loop(length, state, step));
  for (size_t i = 0; i < plan.output_axes.size(); ++i) {
    Value& result = results[plan.states + i];
    result = stack(result, plan.output_axes[i]);
    if (plan.output_directions[i] == 1)
      result = result.slice(plan.output_axes[i], length - 1, length, -1);
  }
  return results;
}

Values scan(Node& node) {
  const Values inputs = node.inputs();
  const ScanPlan plan = read_plan(node, inputs.size());
  const Dim length =
      common_size(std::span(inputs).subspan(plan.states), plan.input_axes, "lengths");
  return run_scan(node, plan, inputs, length);
}

/// In opset 8 everything has a batch axis, and each row may have a length of its own.
Values scan_batch(Node& node) {
  BlockBuilder& builder = node.builder();
  const std::optional<Value> lengths = node.optional_input(0);
  const Values inputs = inputs_from(node, 1);
  const ScanPlan plan = read_plan(node, inputs.size());
  const Dim rows = common_size(inputs, Integers(inputs.size(), 0), "batch sizes");
  const Dim longest =
      common_size(std::span(inputs).subspan(plan.states), Integers(inputs.size(), 1), "lengths");
  if (lengths) lengths->expect_shape("sequence_lens", {rows});

  const auto scan_row = [&](const Dim& row, const Vars& done) {
    const Dim length = lengths ? builder.read_integer(lengths->take(0, row).var()) : longest;
    builder.check(ge(length, 0) && le(length, longest),
                  "a row has the length {}, but the most is {}", {length, longest});
    Values own;
    for (const Value& input : inputs) own.push_back(scanned_element(input, 0, row));
    Values results = run_scan(node, plan, own, length);
    for (size_t i = 0; i < results.size(); ++i) {
      Value& result = results[i];
      if (lengths && i >= plan.states) {
        ops::Pad pad{Shape(result.rank()), Shape(result.rank())};
        pad.after[0] = longest - length;
        result = result.apply(pad, result.scalar(0));
      }
      result = append({builder, done[i]}, result);
    }
    return vars_of(results);
  };
  const Vars empty(plan.body->outputs.size(), empty_sequence(builder).var());
  Values results = frontends::values_of(builder, builder.loop(rows, empty, scan_row));
  for (Value& result : results) result = stack(result, 0);
  return results;
}

Values check(Node& node) {
  const Cond condition = node.graph().read_condition(node.input(0).var());
  Shape values;
  for (const Value& value : inputs_from(node, 1)) {
    values.push_back(node.graph().read_integer(value.var()));
  }
  // The model's text must not pass for a format.
  std::string message = escape_braces(required(node.attribute<std::string>("message"), "message"));
  for (size_t i = 0; i < values.size(); ++i) message += i == 0 ? " {}" : ", {}";
  node.builder().check(condition, message, values);
  return {};
}

const Converter control_table[] = {
    {"If", 1, branch,
     "The branches' results may differ in rank, provided that each model output has one rank."},
    {"Loop", 1, loop, "A carried value may change its rank only in the first 3 iterations."},
    {"Scan", 8, scan_batch},
    {"Scan", 9, scan},
    {"supple.Check", 1, check,
     "Supple's own: an assertion. If the first input is false, the call fails with `message` and "
     "the values of the other inputs, which are integers."},
};

}  // namespace

std::span<const Converter> control_converters() { return control_table; }

}  // namespace supple::onnx

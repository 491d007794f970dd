#include "frontends/onnx/node.h"

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/graph/graph.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

/// The condition of a `select` in `value`.
std::optional<Cond> selector_of(const Dim& value) {
  for (const Term& term : value.terms()) {
    for (const Atom& factor : term.factors) {
      if (factor.kind() == Atom::Kind::Select) return factor.condition();
    }
  }
  return std::nullopt;
}

/// The lists that `list` was joined from, so that those which are known stay known.
Vars parts_of(const Value& list) {
  const BlockBuilder& builder = list.builder();
  if (const Binding* joined = builder.producer<ops::Concat>(list.var())) return joined->args;
  const Binding* cast = builder.producer<ops::Cast>(list.var());
  const bool widens =
      cast != nullptr && list.dtype() == DType::I64 && cast->args[0].tensor().dtype == DType::I32;
  return widens ? cast->args : Vars{};
}

}  // namespace

Node::Node(GraphConverter& graph, const NodeRecord& record, Vars inputs)
    : graph_(graph), builder_(graph.builder()), record_(record), inputs_(std::move(inputs)) {}

bool Node::has_output(size_t position) const {
  return position < output_count() && !record_.outputs[position].empty();
}

Value Node::input(size_t position) {
  std::optional<Value> value = optional_input(position);
  if (!value) fail("input {} is missing", position);
  return *value;
}

std::optional<Value> Node::optional_input(size_t position) {
  if (position >= inputs_.size() || !inputs_[position]) return std::nullopt;
  read_inputs_.insert(position);
  return Value(builder_, inputs_[position]);
}

Values Node::inputs() {
  Values all{input(0)};
  while (all.size() < inputs_.size()) all.push_back(input(all.size()));
  return all;
}

int64_t Node::integer(const std::string& name, int64_t fallback) {
  return attribute<int64_t>(name).value_or(fallback);
}

bool Node::flag(const std::string& name, bool fallback) {
  const int64_t value = integer(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) fail("attribute \"{}\" must be 0 or 1, not {}", name, value);
  return value == 1;
}

double Node::real(const std::string& name, double fallback) {
  return attribute<double>(name).value_or(fallback);
}

std::string Node::choice(const std::string& name, const std::vector<std::string>& known) {
  std::string value = attribute<std::string>(name).value_or(known.front());
  if (std::ranges::count(known, value) == 0) fail("{} = \"{}\" is not supported", name, value);
  return value;
}

std::optional<Value> Node::scalar(const std::string& name, size_t position, const Value& like) {
  if (const auto number = attribute<double>(name)) {
    return is_float(like.dtype()) ? like.scalar(*number)
                                  : constant(Tensor::scalar(*number)).cast(like.dtype());
  }
  const std::optional<Value> value = optional_input(position);
  if (!value) return std::nullopt;
  return with_context(name, [&] { return value->reshape({}); });
}

std::optional<Value> Node::list(const std::string& name, size_t position) {
  const auto numbers = attribute<Integers>(name);
  if (!numbers) return optional_input(position);
  return constant(Tensor::of({std::ssize(*numbers)}, *numbers));
}

std::optional<Shape> Node::sizes(const std::string& name, size_t position) {
  if (const auto numbers = attribute<Integers>(name))
    return Shape(numbers->begin(), numbers->end());
  const std::optional<Value> value = optional_input(position);
  if (!value) return std::nullopt;
  return with_context(name, [&] { return elements_of(*value); });
}

std::optional<Integers> Node::integers(const std::string& name, size_t position) {
  const std::optional<Shape> values = sizes(name, position);
  if (!values) return std::nullopt;
  for (const Dim& value : *values) {
    // What a branch chose is known in each case.
    if (const auto selector = selector_of(value)) graph_.decide(*selector);
  }
  std::optional<Integers> numbers = static_shape(*values);
  if (!numbers) graph_.refuse(fmt::format("\"{}\" must be known when compiling", name));
  return numbers;
}

Values Node::convert_as(const std::string& op, int64_t opset, const OptionalValues& inputs,
                        const std::string& prefix) {
  const Converter* converter = find_builtin_converter(op, opset);
  if (converter == nullptr) fail("{} at opset {} is not supported", op, opset);
  NodeRecord record{.name = record_.name, .op = op, .outputs = record_.outputs, .opset = opset};
  for (const auto& [name, value] : record_.attributes) {
    if (name.starts_with(prefix)) record.attributes[name.substr(prefix.size())] = value;
  }
  Vars args;
  for (const std::optional<Value>& input : inputs) args.push_back(input ? input->var() : Var());

  Node other(graph_, record, args);
  Values results = (*converter)(other);
  for (const std::string& name : other.read_attributes_) read_attributes_.insert(prefix + name);
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i] && !other.read_inputs_.contains(i))
      graph_.refuse(fmt::format("input {} of {} is not supported", i, op));
  }
  return results;
}

void Node::refuse_unread() const {
  for (const auto& [name, value] : record_.attributes) {
    if (!read_attributes_.contains(name)) fail("attribute \"{}\" is not supported", name);
  }
  for (size_t position = 0; position < inputs_.size(); ++position) {
    if (inputs_[position] && !read_inputs_.contains(position)) {
      fail("input {} (\"{}\") is not supported", position, record_.inputs[position]);
    }
  }
}

const AttributeValue* Node::find_attribute(const std::string& name) {
  const auto found = record_.attributes.find(name);
  if (found == record_.attributes.end()) return nullptr;
  read_attributes_.insert(name);
  return &found->second;
}

Shape elements_of(const Value& list) {
  constexpr int64_t most_read_at_run_time = 1024;
  if (!is_integer(list.dtype()) || list.rank() > 1) {
    fail("expected a list of integers, not {}", list.type());
  }
  BlockBuilder& builder = list.builder();
  if (std::optional<Shape> known = builder.contents(list.var())) return *known;
  if (list.rank() == 0) return {builder.read_integer(list.var())};

  Shape elements;
  const Vars parts = parts_of(list);
  const auto is_fixed = [&](const Var& part) {
    return static_shape(builder.shape_of(part)).has_value();
  };
  if (!parts.empty() && std::ranges::all_of(parts, is_fixed)) {
    for (const Var& part : parts) {
      for (const Dim& element : elements_of({builder, part})) elements.push_back(element);
    }
    return elements;
  }
  const std::optional<Tensor> numbers = builder.constant_value(list.var());
  const std::optional<int64_t> count = list.dim(0).constant();
  if (!count) fail("the length of {} must be known when compiling", list.type());
  if (!numbers && *count > most_read_at_run_time) fail("the list {} is too long", list.type());
  for (int64_t i = 0; i < *count; ++i) {
    elements.push_back(numbers ? numbers->integer_at(i)
                               : builder.read_integer(list.take(0, i).var()));
  }
  return elements;
}

Value cast_to_sub_byte(const Value& x, const SubByteType& type) {
  const Value whole = is_float(x.dtype()) ? x.widened().apply(ops::Round{}).cast(DType::I64) : x;
  const auto lowest = static_cast<double>(type.lowest());
  const Value raised = whole.cast(DType::U8).cast(DType::I32) - lowest;
  const Value mask = raised.scalar(static_cast<double>(type.highest()) - lowest);
  return (raised.apply(ops::And{}, mask) + lowest).cast(type.storage);
}

Integers checked_axes(const Integers& axes, int64_t rank) {
  Integers positions;
  for (const int64_t axis : axes) {
    if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
    const int64_t position = axis < 0 ? axis + rank : axis;
    if (std::ranges::count(positions, position) > 0) fail("axis {} is listed twice", position);
    positions.push_back(position);
  }
  return positions;
}

Integers axes_between(int64_t first, int64_t end) {
  Integers axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace supple::onnx

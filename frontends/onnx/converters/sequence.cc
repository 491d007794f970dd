// The operators on sequences and optionals.

#include <algorithm>

#include "frontends/onnx/converters.h"
#include "frontends/onnx/graph/containers.h"
#include "frontends/onnx/graph/graph.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

/// A split into more parts than this is a loop.
constexpr int64_t most_unrolled_parts = 64;

/// The elements of a sequence that was built one by one. They keep their exact types.
std::optional<Values> known_elements(const Value& sequence) {
  BlockBuilder& builder = sequence.builder();
  Values elements;
  Var rest = sequence.var();
  while (const Binding* last = builder.producer<ops::Append>(rest)) {
    elements.emplace_back(builder, last->args[1]);
    rest = last->args[0];
  }
  if (builder.producer<ops::EmptyArray>(rest) == nullptr) return std::nullopt;
  std::ranges::reverse(elements);
  return elements;
}

Value sequence_of(BlockBuilder& builder, const Values& elements) {
  Value sequence = empty_sequence(builder);
  for (const Value& element : elements) sequence = append(sequence, element);
  return sequence;
}

/// The position that an input gives, from the front. It may be `slack` past the last element.
Dim read_position(const Value& position, const Dim& length, int64_t slack) {
  BlockBuilder& builder = position.builder();
  const Dim given = elements_of(position.reshape({}))[0];
  builder.check(ge(given, -length) && lt(given, length + slack),
                "position {} is out of range for a sequence of length {}", {given, length});
  return builder.facts().simplify(select(lt(given, 0), given + length, given));
}

Value sequence_empty(Node& node) {
  // The first element brings its type.
  dtype_numbered(node.integer("dtype", 1));
  return empty_sequence(node.builder());
}

Value sequence_construct(Node& node) { return sequence_of(node.builder(), node.inputs()); }

Value sequence_length(Node& node) {
  return {node.builder(), node.builder().integer(sequence_type(node.input(0)).length)};
}

Value sequence_at(Node& node) {
  const Value sequence = node.input(0);
  const Dim position = read_position(node.input(1), sequence_type(sequence).length, 0);
  if (const auto index = position.constant()) {
    if (const auto elements = known_elements(sequence)) return elements->at(*index);
  }
  return element_at(sequence, position);
}

/// The sequence with `removed` elements at `position` replaced by `added`.
Value splice(const Value& sequence, const Dim& position, int64_t removed, const Values& added) {
  BlockBuilder& builder = sequence.builder();
  const Dim after = sequence_type(sequence).length - position - removed;
  if (const auto index = position.constant()) {
    if (auto elements = known_elements(sequence)) {
      const auto at = elements->begin() + *index;
      elements->insert(elements->erase(at, at + removed), added.begin(), added.end());
      return sequence_of(builder, *elements);
    }
  }
  Value result = empty_sequence(builder).apply(ops::AppendRange{0, position}, sequence);
  for (const Value& element : added) result = append(result, element);
  return after == 0 ? result : result.apply(ops::AppendRange{position + removed, after}, sequence);
}

Value sequence_insert(Node& node) {
  const Value sequence = node.input(0);
  const Value element = node.input(1);
  const Dim length = sequence_type(sequence).length;
  const std::optional<Value> given = node.optional_input(2);
  const Dim position = given ? read_position(*given, length, 1) : length;
  const bool is_last = node.builder().facts().proves_equal(position, length);
  return is_last ? append(sequence, element) : splice(sequence, position, 0, {element});
}

Value sequence_erase(Node& node) {
  const Value sequence = node.input(0);
  const Value given = node.optional_input(1).value_or(node.constant(Tensor::scalar(int64_t{-1})));
  return splice(sequence, read_position(given, sequence_type(sequence).length, 0), 1, {});
}

/// Splits into parts whose sizes are the elements of a vector.
Value split_by_sizes(const Value& x, int64_t axis, const Value& sizes) {
  BlockBuilder& builder = x.builder();
  const auto cut = [&](const Dim& start, const Dim& size) {
    builder.check(ge(size, 0), "a part would have the size {}", {size});
    return x.slice(axis, start, size);
  };
  const auto check_total = [&](const Dim& total) {
    builder.check(eq(total, x.dim(axis)), "the parts add up to {}, but the axis has size {}",
                  {total, x.dim(axis)});
  };
  if (sizes.dim(0).constant().value_or(INT64_MAX) <= most_unrolled_parts) {
    Values parts;
    Dim start = 0;
    for (const Dim& size : elements_of(sizes)) {
      parts.push_back(cut(start, size));
      start = start + size;
    }
    check_total(start);
    return sequence_of(builder, parts);
  }
  // PyTorch gives equal parts as a filled vector, and what follows may need to know their size.
  const Binding* filled = builder.producer<ops::Expand>(sizes.var());
  if (const auto fill = filled ? builder.contents(filled->args[0]) : std::nullopt;
      fill && fill->size() == 1) {
    const Dim size = fill->front();
    check_total(sizes.dim(0) * size);
    const auto add_part = [&](const Dim& index, const Vars& carried) {
      return Vars{append({builder, carried[0]}, cut(index * size, size)).var()};
    };
    return {builder, builder.loop(sizes.dim(0), {empty_sequence(builder).var()}, add_part)[0]};
  }
  const Vars initial{empty_sequence(builder).var(), builder.integer(0)};
  const Vars last = builder.loop(sizes.dim(0), initial, [&](const Dim& index, const Vars& carried) {
    const Dim start = builder.read_integer(carried[1]);
    const Dim size = builder.read_integer(sizes.take(0, index).var());
    const Value part = cut(start, size);
    return Vars{append({builder, carried[0]}, part).var(), builder.integer(start + size)};
  });
  check_total(builder.read_integer(last[1]));
  return {builder, last[0]};
}

Value split_to_sequence(Node& node) {
  BlockBuilder& builder = node.builder();
  const Value x = node.input(0);
  const int64_t axis = x.checked_axis(node.integer("axis", 0));
  const std::optional<Value> split = node.optional_input(1);
  const bool keeps_axis = node.flag("keepdims", true);
  if (split && split->rank() == 1) return split_by_sizes(x, axis, *split);

  const Dim size = split ? node.graph().read_integer(split->var()) : 1;
  // The specification ignores keepdims beside any split, but PyTorch's unbind has a split of 1.
  const bool drops_axis = !keeps_axis && node.graph().decide(eq(size, 1));
  builder.check(gt(size, 0), "a part would have the size {}", {size});
  const Dim total = x.dim(axis);
  const Dim count = builder.facts().simplify((total - 1) / size + 1);
  const bool is_even = builder.facts().proves(eq(total % size, 0));
  const auto part = [&](const Dim& index) {
    if (drops_axis) return x.take(axis, index);
    return x.slice(axis, index * size, is_even ? size : min(size, total - index * size));
  };
  if (const int64_t known = count.constant().value_or(0);
      0 < known && known <= most_unrolled_parts) {
    Values parts;
    for (int64_t index = 0; index < known; ++index) parts.push_back(part(index));
    return sequence_of(builder, parts);
  }
  const auto add_part = [&](const Dim& index, const Vars& carried) {
    return Vars{append({builder, carried[0]}, part(index)).var()};
  };
  return {builder, builder.loop(count, {empty_sequence(builder).var()}, add_part)[0]};
}

Value concat_from_sequence(Node& node) {
  BlockBuilder& builder = node.builder();
  const Value sequence = node.input(0);
  const ArrayType type = sequence_type(sequence);
  const int64_t given_axis = required(node.attribute<int64_t>("axis"), "axis");
  const bool new_axis = node.flag("new_axis");
  if (!type.element) fail("the sequence is always empty");
  if (auto elements = known_elements(sequence); elements && !elements->empty()) {
    for (Value& element : *elements) {
      if (new_axis) element = element.unsqueeze(checked_axes({given_axis}, element.rank() + 1)[0]);
    }
    return concat(*elements, given_axis);
  }
  if (new_axis || type.any_rank) return stack(sequence, given_axis);

  const int64_t axis = type.element->checked_axis(given_axis);
  if (type.element->shape[axis] != varying_size()) {
    const Value stacked = stack(sequence, axis);
    Shape shape = stacked.shape();
    shape[axis + 1] = shape[axis] * shape[axis + 1];
    shape.erase(shape.begin() + axis);
    return stacked.reshape(shape);
  }
  builder.check(gt(type.length, 0), "the sequence is empty");
  // The loop's body could not be typed.
  if (type.length == 1) return element_at(sequence, 0);
  const auto add_next = [&](const Dim& index, const Vars& carried) {
    const Values parts{{builder, carried[0]}, element_at(sequence, index + 1)};
    return Vars{concat(parts, axis).var()};
  };
  return {builder, builder.loop(type.length - 1, {element_at(sequence, 0).var()}, add_next)[0]};
}

Values sequence_map(Node& node) {
  BlockBuilder& builder = node.builder();
  const Subgraph body = required(node.attribute<Subgraph>("body"), "body");
  const Values inputs = node.inputs();
  const Dim length = sequence_type(inputs[0]).length;
  for (const Value& input : inputs) {
    if (input.var().is_tensor()) continue;
    const Dim other = sequence_type(input).length;
    builder.check(eq(length, other), "the sequences have the lengths {} and {}", {length, other});
  }
  const auto map_one = [&](const Dim& index, const Vars& carried) {
    Vars arguments;
    for (const Value& input : inputs) {
      arguments.push_back((input.var().is_tensor() ? input : element_at(input, index)).var());
    }
    Vars results = node.graph().call(*body, arguments);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = builder.emit(ops::Append{}, carried[i], results[i]);
    }
    return results;
  };
  const Vars empty(body->outputs.size(), empty_sequence(builder).var());
  return frontends::values_of(builder, length == 0 ? empty : builder.loop(length, empty, map_one));
}

Value optional(Node& node) {
  const std::optional<Declaration> type = node.attribute<Declaration>("type");
  if (const std::optional<Value> value = node.optional_input(0)) return make_optional(*value);
  const std::optional<ArrayForm> held = required(type, "type").form;
  const ArrayForm form = held.value_or(ArrayForm::Optional) == ArrayForm::Optional
                             ? ArrayForm::Optional
                             : ArrayForm::OptionalList;
  return {node.builder(), node.builder().emit(ops::EmptyArray{form})};
}

Value optional_has_element(Node& node) {
  const std::optional<Value> value = node.optional_input(0);
  if (!value || !is_optional(*value)) return node.constant(Tensor::scalar(value.has_value()));
  const Dim length = std::get<ArrayType>(value->var().type()).length;
  const Dim present = node.builder().facts().simplify(select(gt(length, 0), 1, 0));
  return {node.builder(), node.builder().emit(ops::ShapeValue{{present}, {}, DType::Bool})};
}

Value optional_get_element(Node& node) { return unwrap_optional(node.input(0)); }

constexpr std::string_view one_rank = "The elements must have one known rank.";

const Converter sequence_table[] = {
    {"ConcatFromSequence", 11, concat_from_sequence, one_rank},
    {"Optional", 15, optional},
    {"OptionalGetElement", 15, optional_get_element, "A tensor's rank must be known."},
    {"OptionalHasElement", 15, optional_has_element},
    {"SequenceAt", 11, sequence_at,
     "The elements must have one known rank, unless the position is a constant and the sequence's "
     "elements are known when compiling."},
    {"SequenceConstruct", 11, sequence_construct},
    {"SequenceEmpty", 11, sequence_empty},
    {"SequenceErase", 11, sequence_erase},
    {"SequenceInsert", 11, sequence_insert},
    {"SequenceLength", 11, sequence_length},
    {"SequenceMap", 17, sequence_map, one_rank},
    {"SplitToSequence", 11, split_to_sequence},
};

}  // namespace

std::span<const Converter> sequence_converters() { return sequence_table; }

}  // namespace supple::onnx

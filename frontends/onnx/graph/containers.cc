#include "frontends/onnx/graph/containers.h"

#include "ir/ops/core.h"

namespace supple::onnx {
namespace {

void expect_readable(const ArrayType& type) {
  if (!type.any_rank) return;
  fail(
      "the elements of {} have no one known rank\n"
      "note: for an input, give the shape of its elements with --shape",
      type);
}

}  // namespace

ArrayType sequence_type(const Value& value) {
  const auto* array = std::get_if<ArrayType>(&value.var().type());
  if (array == nullptr || array->form != ArrayForm::List) {
    fail("expected a sequence, not {}", to_string(value.var().type()));
  }
  return std::get<ArrayType>(
      map_dims(*array, [&](const Dim& size) { return value.builder().facts().simplify(size); }));
}

Value empty_sequence(BlockBuilder& builder) { return {builder, builder.emit(ops::EmptyArray{})}; }

Value append(const Value& sequence, const Value& element) {
  return sequence.apply(ops::Append{}, element);
}

Value element_at(const Value& sequence, const Dim& index) {
  expect_readable(sequence_type(sequence));
  return sequence.apply(ops::ReadArray{index});
}

Value stack(const Value& sequence, int64_t axis) {
  expect_readable(sequence_type(sequence));
  const Value stacked = sequence.apply(ops::Stack{});
  const int64_t position = stacked.checked_axis(axis);
  if (position == 0) return stacked;
  Integers order = axes_between(1, stacked.rank());
  order.insert(order.begin() + position, 0);
  return stacked.transpose(order);
}

bool is_optional(const Value& value) {
  const auto* array = std::get_if<ArrayType>(&value.var().type());
  return array != nullptr && array->form != ArrayForm::List;
}

Value make_optional(const Value& value) {
  if (is_optional(value)) fail("an optional can't hold another");
  const ArrayForm form = value.var().is_tensor() ? ArrayForm::Optional : ArrayForm::OptionalList;
  return append({value.builder(), value.builder().emit(ops::EmptyArray{form})}, value);
}

Value unwrap_optional(const Value& value) {
  if (!is_optional(value)) return value;
  BlockBuilder& builder = value.builder();
  if (const Binding* wrap = builder.producer<ops::Append>(value.var())) {
    return {builder, wrap->args[1]};
  }
  const auto& type = std::get<ArrayType>(value.var().type());
  builder.check(gt(type.length, 0), "the optional is empty");
  if (type.form == ArrayForm::Optional) expect_readable(type);
  return value.apply(ops::ReadArray{0});
}

}  // namespace supple::onnx

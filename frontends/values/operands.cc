// How numbers, sizes and constants become the Values of a formula.

#include <cmath>

#include "frontends/value.h"
#include "ir/ops/core.h"
#include "ir/precision.h"

namespace supple::frontends {
namespace {

/// The bits of an integer or bool type that hold its magnitude.
int magnitude_bits(DType dtype) {
  if (dtype == DType::Bool) return 1;
  return static_cast<int>(8 * size_of(dtype)) - (is_signed_integer(dtype) ? 1 : 0);
}

uint64_t highest_integer(DType dtype) { return UINT64_MAX >> (64 - magnitude_bits(dtype)); }

int64_t lowest_integer(DType dtype) {
  return is_signed_integer(dtype) ? -static_cast<int64_t>(highest_integer(dtype)) - 1 : 0;
}

template <class Number>
[[noreturn]] void fail_to_hold(Number number, DType dtype) {
  fail("{} can't hold {}\nnote: a number takes the element type of the tensor, so cast that first",
       dtype, number);
}

Value float_scalar(BlockBuilder& builder, double number, DType dtype) {
  if (dtype != DType::F64 && std::isfinite(number) && std::isinf(static_cast<float>(number)))
    fail_to_hold(number, dtype);
  const Tensor tensor = Tensor::uninitialized(dtype, {});
  tensor.set_float(0, number);
  // An intermediate of a 16-bit type has the range and the precision of f32.
  if (is_half(dtype) && tensor.float_at(0) != number)
    return Value::constant(builder, Tensor::scalar<float>(number)).cast(dtype);
  return Value::constant(builder, tensor);
}

template <std::integral Integer>
Value integer_scalar(BlockBuilder& builder, Integer number, DType dtype) {
  if (is_float(dtype)) return float_scalar(builder, static_cast<double>(number), dtype);
  if (std::cmp_less(number, lowest_integer(dtype)) ||
      std::cmp_greater(number, highest_integer(dtype)))
    fail_to_hold(number, dtype);
  const Tensor tensor = Tensor::uninitialized(dtype, {});
  tensor.set_integer(0, static_cast<int64_t>(number));
  return Value::constant(builder, tensor);
}

Value real_scalar(BlockBuilder& builder, double number, DType dtype) {
  if (is_float(dtype)) return float_scalar(builder, number, dtype);
  if (number != std::trunc(number) || number < -0x1p63 || number >= 0x1p64)
    fail_to_hold(number, dtype);
  return number < 0 ? integer_scalar(builder, static_cast<int64_t>(number), dtype)
                    : integer_scalar(builder, static_cast<uint64_t>(number), dtype);
}

Value symbolic_scalar(BlockBuilder& builder, const Dim& integer, DType dtype) {
  if (const auto number = integer.constant()) return integer_scalar(builder, *number, dtype);
  if (!is_float(dtype) && dtype != DType::I64) {
    Cond held = ge(integer, lowest_integer(dtype));
    if (dtype != DType::U64)
      held = held && le(integer, static_cast<int64_t>(highest_integer(dtype)));
    builder.check(held, fmt::format("{} can't hold {{}}", dtype), {integer});
  }
  return Value(builder, builder.integer(integer)).cast(dtype);
}

}  // namespace

bool ValueLike::is_scalar() const {
  return std::holds_alternative<Dim>(held_) || std::holds_alternative<uint64_t>(held_) ||
         std::holds_alternative<double>(held_) || std::holds_alternative<bool>(held_);
}

bool ValueLike::is_number(int64_t number) const {
  if (const auto* integer = std::get_if<Dim>(&held_)) return integer->constant() == number;
  if (const auto* integer = std::get_if<uint64_t>(&held_)) return std::cmp_equal(*integer, number);
  const auto* real = std::get_if<double>(&held_);
  return real != nullptr && *real == static_cast<double>(number);
}

DType ValueLike::own_dtype() const {
  if (std::holds_alternative<bool>(held_)) return DType::Bool;
  return std::holds_alternative<double>(held_) ? DType::F32 : DType::I64;
}

Value ValueLike::in(BlockBuilder& builder, std::optional<DType> dtype) const {
  if (const auto* value = std::get_if<Value>(&held_)) {
    if (&value->builder() != &builder) fail("the values of a formula belong to different builders");
    return *value;
  }
  if (const auto* var = std::get_if<Var>(&held_)) {
    builder.expect_in_scope({*var});
    return {builder, *var};
  }
  if (const auto* tensor = std::get_if<Tensor>(&held_)) return Value::constant(builder, *tensor);
  if (const auto* deferred = std::get_if<const Deferred*>(&held_)) return (*deferred)->in(builder);

  const DType to = dtype.value_or(own_dtype());
  if (const auto* integer = std::get_if<Dim>(&held_)) return symbolic_scalar(builder, *integer, to);
  if (const auto* integer = std::get_if<uint64_t>(&held_))
    return integer_scalar(builder, *integer, to);
  if (const auto* real = std::get_if<double>(&held_)) return real_scalar(builder, *real, to);
  return integer_scalar(builder, std::get<bool>(held_) ? 1 : 0, to);
}

Values ValueLike::together(const std::vector<ValueLike>& operands, BlockBuilder* builder) {
  for (const ValueLike& operand : operands) {
    const auto* value = std::get_if<Value>(&operand.held_);
    if (builder == nullptr && value != nullptr) builder = &value->builder();
  }
  for (const ValueLike& operand : operands) {
    const auto* deferred = std::get_if<const Deferred*>(&operand.held_);
    if (builder == nullptr && deferred != nullptr)
      builder = &(*deferred)->operator Value().builder();
  }
  if (builder == nullptr) fail("a formula needs a Value among its operands");

  std::vector<ValueLike> placed;
  std::optional<DType> of_tensors;
  DType of_scalars = DType::Bool;
  for (const ValueLike& operand : operands) {
    if (operand.is_scalar()) {
      of_scalars = std::max(of_scalars, operand.own_dtype());
      placed.push_back(operand);
    } else {
      const Value tensor = operand.in(*builder);
      if (!of_tensors) of_tensors = tensor.dtype();
      placed.emplace_back(tensor);
    }
  }
  Values values;
  for (const ValueLike& operand : placed)
    values.push_back(operand.in(*builder, of_tensors.value_or(of_scalars)));
  return values;
}

}  // namespace supple::frontends

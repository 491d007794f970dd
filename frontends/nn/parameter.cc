#include "frontends/nn/parameter.h"

#include <mutex>

#include "frontends/nn/building.h"

namespace supple::nn {
namespace {

void expect_same_type(const Tensor& present, const Tensor& wanted) {
  if (wanted.dtype() != present.dtype() || wanted.shape() != present.shape())
    fail("a parameter of type {} can't be set to {}", present, wanted);
}

bool is_in_scope(const BlockBuilder& builder, const Var& value) {
  try {
    builder.expect_in_scope({value});
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

struct Parameter::Weight {
  explicit Weight(Tensor value) : value(std::move(value)) {}

  Tensor value;
  /// The constant that was last emitted for this value. Threads may trace one model at once.
  Var emitted;
  std::mutex emitting;
};

Parameter::Parameter(const Tensor& value)
    : weight_(std::make_shared<std::shared_ptr<Weight>>(std::make_shared<Weight>(value.clone()))) {}

const Tensor& Parameter::value() const { return (*weight_)->value; }

void Parameter::set(const Tensor& value) const {
  Weight& weight = **weight_;
  expect_same_type(weight.value, value);
  weight.value = value.clone();
  weight.emitted = {};
}

void Parameter::tie_to(const Parameter& other) const {
  expect_same_type(value(), other.value());
  *weight_ = *other.weight_;
}

Parameter Parameter::alias() const {
  Parameter other = *this;
  other.weight_ = std::make_shared<std::shared_ptr<Weight>>(*weight_);
  return other;
}

Var Parameter::constant_in(BlockBuilder& builder) const {
  Weight& weight = **weight_;
  const std::scoped_lock lock(weight.emitting);
  if (builder.producer(weight.emitted) == nullptr || !is_in_scope(builder, weight.emitted))
    weight.emitted = builder.constant(weight.value);
  return weight.emitted;
}

Value Parameter::in(BlockBuilder& builder) const {
  auto* tracer = dynamic_cast<Tracer*>(&builder);
  return {builder, tracer != nullptr ? tracer->weight(*this) : constant_in(builder)};
}

Parameter::operator Value() const { return in(calling_builder()); }

Value Parameter::operator[](const frontends::Subscript& subscript) const {
  return (*this)[{subscript}];
}

Value Parameter::operator[](std::initializer_list<frontends::Subscript> subscripts) const {
  return in(calling_builder())[subscripts];
}

}  // namespace supple::nn

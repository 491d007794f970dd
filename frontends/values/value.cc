#include "frontends/value.h"

#include "ir/ops/narrow.h"
#include "ir/ops/pointwise.h"
#include "ir/precision.h"

namespace supple::frontends {
namespace {

/// "[{}, {}]", for the sizes of a check's message.
std::string placeholders(size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += i == 0 ? "{}" : ", {}";
  return "[" + text + "]";
}

}  // namespace

Value Value::parameter(BlockBuilder& builder, const std::string& name, const TensorType& type) {
  return {builder, builder.parameter(name, type)};
}

Value Value::constant(BlockBuilder& builder, Tensor tensor) {
  return {builder, builder.constant(std::move(tensor))};
}

void Value::expect_shape(const std::string& what, const Shape& expected) const {
  Shape sizes = shape();
  Cond equal(sizes.size() == expected.size());
  for (size_t axis = 0; axis < std::min(sizes.size(), expected.size()); ++axis) {
    equal = equal && eq(sizes[axis], expected[axis]);
  }
  const std::string message = escape_braces(what) + " has shape " + placeholders(sizes.size()) +
                              ", not " + placeholders(expected.size());
  sizes.insert(sizes.end(), expected.begin(), expected.end());
  builder_->check(equal, message, sizes);
}

Value Value::emit(const Op& op, const Values& args) {
  if (args.empty()) fail("{} has no operands", op.name());
  BlockBuilder& builder = args.front().builder();
  Vars vars;
  for (const Value& arg : args) vars.push_back(ValueLike(arg).in(builder));
  return {builder, builder.emit(op, vars)};
}

Value Value::scalar(const ValueLike& number) const { return number.in(*builder_, dtype()); }

Value Value::cast(DType to) const {
  if (to == dtype()) return *this;
  return is_half(to) ? cast(DType::F32).apply(ops::Narrow{to}) : apply(ops::Cast{to});
}

Value Value::rounded(DType to) const { return is_half(to) ? apply(ops::Cast{to}) : cast(to); }

Value Value::widened() const { return is_half(dtype()) ? cast(DType::F32) : *this; }

Vars vars_of(const Values& values) { return {values.begin(), values.end()}; }

Values values_of(BlockBuilder& builder, const Vars& vars) {
  Values values;
  for (const Var& var : vars) values.emplace_back(builder, var);
  return values;
}

}  // namespace supple::frontends

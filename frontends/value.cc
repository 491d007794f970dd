#include "frontends/value.h"

#include "ir/ops.h"
#include "ir/ops/narrow.h"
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

Value Value::scalar(double number) const {
  const Tensor tensor = Tensor::uninitialized(dtype(), {});
  tensor.set_float(0, number);
  if (is_half(dtype()) && tensor.float_at(0) != number)
    return Value(*builder_, builder_->constant(Tensor::scalar<float>(number))).cast(dtype());
  return {*builder_, builder_->constant(tensor)};
}

Value Value::cast(DType to) const {
  if (to == dtype()) return *this;
  return is_half(to) ? cast(DType::F32).apply(ops::Narrow{to}) : apply(ops::Cast{to});
}

Value Value::rounded(DType to) const { return is_half(to) ? apply(ops::Cast{to}) : cast(to); }

Value Value::widened() const { return is_half(dtype()) ? cast(DType::F32) : *this; }

Value Value::reshape(const Shape& to) const {
  return to == shape() ? *this : apply(ops::Reshape{to});
}

Value Value::expand(const Shape& to) const {
  return to == shape() ? *this : apply(ops::Expand{to});
}

Value Value::transpose(std::vector<int64_t> order) const {
  return apply(ops::Transpose{std::move(order)});
}

Value Value::slice(int64_t axis, const Dim& start, const Dim& count, int64_t step) const {
  if (start == 0 && step == 1 && count == dim(axis)) return *this;
  return apply(ops::Slice{checked_axis(axis), start, count, step});
}

Value Value::take(int64_t axis, const Dim& index) const {
  return apply(ops::Take{checked_axis(axis), index});
}

Value Value::unsqueeze(int64_t axis) const {
  Shape to = shape();
  to.insert(to.begin() + axis, 1);
  return reshape(to);
}

Value Value::per_channel_of(const Value& image) const {
  const Dim channels = image.dim(1);
  expect_shape("a vector with one value per channel", {channels});
  Shape to(image.rank() - 1, 1);
  to[0] = channels;
  return reshape(to);
}

Value operator+(const Value& a, const Value& b) { return a.apply(ops::Add{}, b); }
Value operator-(const Value& a, const Value& b) { return a.apply(ops::Subtract{}, b); }
Value operator*(const Value& a, const Value& b) { return a.apply(ops::Multiply{}, b); }
Value operator/(const Value& a, const Value& b) { return a.apply(ops::Divide{}, b); }
Value operator<(const Value& a, const Value& b) { return a.apply(ops::Less{}, b); }
Value operator-(const Value& a) { return a.apply(ops::Negate{}); }

Value where(const Value& condition, const Value& if_true, const Value& if_false) {
  return condition.apply(ops::Where{}, if_true, if_false);
}

Value clamp(const Value& x, double low, double high) {
  const Value raised = x.apply(ops::Maximum{}, x.scalar(low));
  return raised.apply(ops::Minimum{}, x.scalar(high));
}

Value concat(const Values& parts, int64_t axis) {
  const Value& first = parts.front();
  const int64_t position = first.checked_axis(axis);
  if (parts.size() == 1) return first;
  Vars vars;
  for (const Value& part : parts) vars.push_back(part.var());
  return {first.builder(), first.builder().emit(ops::Concat{position}, vars)};
}

Value matmul(const Value& a, const Value& b) {
  const Value left = a.rank() == 1 ? a.unsqueeze(0) : a;
  const Value product = left.apply(ops::MatMul{}, b.rank() == 1 ? b.unsqueeze(1) : b);
  Shape shape = product.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return product.reshape(shape);
}

}  // namespace supple::frontends

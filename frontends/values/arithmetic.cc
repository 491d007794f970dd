// The operators and functions of a formula that work element by element, and matmul.

#include "frontends/value.h"
#include "ir/ops/layers.h"
#include "ir/ops/pointwise.h"

namespace supple::frontends {
namespace {

std::pair<Value, Value> both(const ValueLike& a, const ValueLike& b) {
  const Values operands = ValueLike::together({a, b});
  return {operands[0], operands[1]};
}

Value combine(const Op& op, const ValueLike& a, const ValueLike& b) {
  return Value::emit(op, ValueLike::together({a, b}));
}

/// For an operator of which 1 is the identity.
Value scale_by(const Op& op, const ValueLike& x, const ValueLike& factor) {
  if (!factor.is_number(1)) return combine(op, x, factor);
  const Value same = ValueLike::together({x})[0];
  // The operator says what is wrong with a bool.
  return same.dtype() == DType::Bool ? combine(op, x, factor) : same;
}

Value logical(const Op& op, const char* spelling, const Values& operands) {
  for (const Value& operand : operands) {
    if (operand.dtype() != DType::Bool) fail("{} takes bools, not {}", spelling, operand.type());
  }
  return Value::emit(op, operands);
}

/// Whether a truncated quotient, which leaves `rest`, lies above the exact one.
Value was_rounded_up(const Value& rest, const Value& divisor) {
  return rest != 0 && (rest < 0) ^ (divisor < 0);
}

/// Exact, by squaring. A negative exponent gives the truncated reciprocal.
Expr integer_power(const std::vector<Expr>& operands) {
  const Expr& base = operands[0];
  const Expr& exponent = operands[1];
  const auto number = [&](int64_t value) { return integer_literal(exponent.dtype(), value); };
  const auto has_bits = [&](int64_t bits) {
    return cast(DType::Bool, call(Fn::And, {exponent, number(bits)}));
  };
  // From 64 on, all bases overflow but -1, 0 and 1, for which the lowest bit decides.
  constexpr int64_t large = 64;
  const Expr one = integer_literal(base.dtype(), 1);
  Expr result = where(has_bits(-large), base * base, one);
  Expr square = base;
  for (int64_t bit = 1; bit < large; bit *= 2) {
    result = result * where(has_bits(bit), square, one);
    square = square * square;
  }
  const Expr reciprocal = where(has_bits(1), one / base, (one / base) * (one / base));
  return where(call(Fn::Less, {exponent, number(0)}), reciprocal, result);
}

}  // namespace

Value operator+(const ValueLike& a, const ValueLike& b) { return combine(ops::Add{}, a, b); }
Value operator-(const ValueLike& a, const ValueLike& b) { return combine(ops::Subtract{}, a, b); }
Value operator*(const ValueLike& a, const ValueLike& b) { return scale_by(ops::Multiply{}, a, b); }
Value operator/(const ValueLike& a, const ValueLike& b) { return scale_by(ops::Divide{}, a, b); }
Value operator%(const ValueLike& a, const ValueLike& b) { return combine(ops::Remainder{}, a, b); }
Value operator-(const Value& x) { return x.apply(ops::Negate{}); }

Value floor_divide(const ValueLike& a, const ValueLike& b) {
  const auto [dividend, divisor] = both(a, b);
  const Value quotient = dividend / divisor;
  const Value rest = dividend % divisor;
  const Value excess = was_rounded_up(rest, divisor).cast(rest.dtype());
  if (!is_float(rest.dtype())) return quotient - excess;
  // The rounded quotient may reach an integer that the exact one is below, as in 1 // 0.1.
  const Value nearly_whole = (dividend - rest) / divisor - excess;
  const Value below = floor(nearly_whole);
  const Value whole = where(nearly_whole - below > 0.5, below + 1, below);
  const Value signed_zero = quotient * 0;
  return where(divisor == 0, quotient, where(nearly_whole == 0, signed_zero, whole));
}

Value floor_mod(const ValueLike& a, const ValueLike& b) {
  const auto [dividend, divisor] = both(a, b);
  const Value rest = dividend % divisor;
  const Value negative = divisor < 0;
  const Value moved = where((rest < 0) ^ negative, rest + divisor, rest);
  return where(rest == 0, where(negative, rest.scalar(-0.0), 0), moved);
}

Value pow(const ValueLike& base, const ValueLike& exponent) {
  const auto [x, power] = both(base, exponent);
  if (x.dtype() == DType::Bool || (power.dtype() != x.dtype() && !is_integer(power.dtype())))
    fail("{} can't be raised to the power of {}", x.type(), power.type());
  BlockBuilder& builder = x.builder();
  const std::optional<Tensor> known = builder.constant_value(power);
  if (known && known->size() == 1 && known->rank() <= x.rank()) {
    if (known->float_at(0) == 2) return x * x;
    if (known->float_at(0) == 3) return x * x * x;
  }
  if (is_float(x.dtype())) return x.apply(ops::Power{}, power.cast(x.dtype()));
  const auto define = [](Definition& d, const std::vector<Operand>&) {
    return d.pointwise(2, integer_power);
  };
  return {builder, builder.compute({x, power}, define)};
}

Value maximum(const ValueLike& a, const ValueLike& b) { return combine(ops::Maximum{}, a, b); }
Value minimum(const ValueLike& a, const ValueLike& b) { return combine(ops::Minimum{}, a, b); }

Value clamp(const Value& x, const ValueLike& low, const ValueLike& high) {
  return minimum(maximum(x, low), high);
}

Value matmul(const ValueLike& a, const ValueLike& b) {
  const auto [x, y] = both(a, b);
  if (x.dtype() != y.dtype())
    fail("matmul takes one element type, not {} and {}\nnote: convert one side", x.dtype(),
         y.dtype());
  const Value left = x.rank() == 1 ? x.unsqueeze(0) : x;
  const Value product = left.apply(ops::MatMul{}, y.rank() == 1 ? y.unsqueeze(1) : y);
  Shape shape = product.shape();
  if (x.rank() == 1) shape.erase(shape.end() - 2);
  if (y.rank() == 1) shape.pop_back();
  return product.reshape(shape);
}

Value operator==(const ValueLike& a, const ValueLike& b) { return combine(ops::Equal{}, a, b); }
Value operator!=(const ValueLike& a, const ValueLike& b) { return !(a == b); }
Value operator<(const ValueLike& a, const ValueLike& b) { return combine(ops::Less{}, a, b); }
Value operator<=(const ValueLike& a, const ValueLike& b) { return combine(ops::LessEqual{}, a, b); }
Value operator>(const ValueLike& a, const ValueLike& b) { return b < a; }
Value operator>=(const ValueLike& a, const ValueLike& b) { return b <= a; }

Value operator&&(const ValueLike& a, const ValueLike& b) {
  return logical(ops::And{}, "&&", ValueLike::together({a, b}));
}

Value operator||(const ValueLike& a, const ValueLike& b) {
  return logical(ops::Or{}, "||", ValueLike::together({a, b}));
}

Value operator!(const Value& x) { return logical(ops::Not{}, "!", {x}); }
Value operator&(const ValueLike& a, const ValueLike& b) { return combine(ops::And{}, a, b); }
Value operator|(const ValueLike& a, const ValueLike& b) { return combine(ops::Or{}, a, b); }
Value operator^(const ValueLike& a, const ValueLike& b) { return combine(ops::Xor{}, a, b); }
Value operator~(const Value& x) { return x.apply(ops::Not{}); }
Value operator<<(const ValueLike& a, const ValueLike& b) { return combine(ops::ShiftLeft{}, a, b); }

Value operator>>(const ValueLike& a, const ValueLike& b) {
  return combine(ops::ShiftRight{}, a, b);
}

Value where(const Value& condition, const ValueLike& if_true, const ValueLike& if_false) {
  const Values choices = ValueLike::together({if_true, if_false}, &condition.builder());
  return condition.apply(ops::Where{}, choices[0], choices[1]);
}

Value abs(const Value& x) { return x.apply(ops::Abs{}); }
Value exp(const Value& x) { return x.apply(ops::Exp{}); }
Value log(const Value& x) { return x.apply(ops::Log{}); }
Value sqrt(const Value& x) { return x.apply(ops::Sqrt{}); }
Value rsqrt(const Value& x) { return 1 / sqrt(x); }
Value tanh(const Value& x) { return x.apply(ops::Tanh{}); }
Value erf(const Value& x) { return x.apply(ops::Erf{}); }
Value sin(const Value& x) { return x.apply(ops::Sin{}); }
Value cos(const Value& x) { return x.apply(ops::Cos{}); }
Value floor(const Value& x) { return x.apply(ops::Floor{}); }
Value ceil(const Value& x) { return x.apply(ops::Ceil{}); }
Value round(const Value& x) { return x.apply(ops::Round{}); }

}  // namespace supple::frontends

// Applies the scalar functions to ranges of floats, and to integers that are known as formulas.
//
//   [-50, 50] + -10000          =>   [-10050, -9950]
//   exp([-10100, -9900])        =>   0                  in f32
//   less(k, n)                  =>   false              if the facts have k >= n

#include "transforms/padding/value_ranges.h"

#include <algorithm>

namespace supple {
namespace {

/// Integers up to this are exact as doubles.
constexpr double largest_followed_integer = INT32_MAX;

/// Positions and sizes are far from wrapping, but a hash of them is not.
bool may_wrap(const Dim& formula) {
  return std::abs(formula.constant_term()) >= 1 << 30 ||
         std::ranges::any_of(formula.terms(), [](const Term& term) {
           return std::abs(term.coefficient) >= 1 << 16 || term.factors.size() > 3;
         });
}

KnownValue of_answer(Answer answer) {
  return answer == Answer::Unknown ? KnownValue::any(DType::Bool)
                                   : KnownValue::number(DType::Bool, answer == Answer::Yes);
}

KnownValue of_test(bool always, bool never) {
  return of_answer(always ? Answer::Yes : never ? Answer::No : Answer::Unknown);
}

/// The range that holds these, in that type.
KnownValue spanning(DType dtype, std::initializer_list<double> ends) {
  if (std::ranges::any_of(ends, [](double end) { return std::isnan(end); }))
    return KnownValue::any(dtype);
  const auto [low, high] = std::ranges::minmax(ends);
  if (is_float(dtype))
    return {literal(dtype, low).float_value(), literal(dtype, high).float_value()};
  const auto fits = [&](double end) {
    return std::abs(end) <= largest_followed_integer &&
           literal(dtype, end).integer_value() == static_cast<int64_t>(end) &&
           (end >= 0 || is_signed_integer(dtype));
  };
  if (!fits(low) || !fits(high)) return KnownValue::any(dtype);
  return low == high ? KnownValue::number(dtype, std::trunc(low))
                     : KnownValue{std::trunc(low), std::trunc(high)};
}

std::optional<KnownValue> apply_to_formulas(const Expr& node, const Dim& a, const Dim& b,
                                            const Analyzer& facts) {
  const DType dtype = node.dtype();
  if (node.is(Fn::Equal)) return of_answer(facts.decide(eq(a, b)));
  if (node.is(Fn::Less)) return of_answer(facts.decide(lt(a, b)));
  if (node.is(Fn::LessEqual)) return of_answer(facts.decide(le(a, b)));
  if (dtype != DType::I64 && dtype != DType::I32) return std::nullopt;
  const auto of = [&](const Dim& value) {
    return may_wrap(value) ? KnownValue() : KnownValue::formula(value, facts);
  };
  const auto rounds_down = [&] { return facts.proves(ge(a, 0) && gt(b, 0)); };
  switch (node.fn()) {
    case Fn::Cast: return of(a);
    case Fn::Negate: return of(-a);
    case Fn::Abs: return of(max(a, -a));
    case Fn::Add: return of(a + b);
    case Fn::Subtract: return of(a - b);
    case Fn::Min: return of(min(a, b));
    case Fn::Max: return of(max(a, b));
    case Fn::Multiply: return of(a * b);
    case Fn::Divide: return rounds_down() ? std::optional(of(a / b)) : std::nullopt;
    case Fn::Remainder: return rounds_down() ? std::optional(of(a % b)) : std::nullopt;
    default: return std::nullopt;
  }
}

KnownValue apply_to_ranges(const Expr& node, const KnownValue& a, const KnownValue& b) {
  const DType dtype = node.dtype();
  const bool are_bools = dtype == DType::Bool;
  switch (node.fn()) {
    case Fn::Cast:
      return are_bools ? of_test(a.low > 0 || a.high < 0, a.is(0))
                       : spanning(dtype, {a.low, a.high});
    case Fn::Negate: return spanning(dtype, {-a.low, -a.high});
    case Fn::Abs:
      return spanning(dtype, {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)});
    case Fn::Exp: return spanning(dtype, {std::exp(a.low), std::exp(a.high)});
    case Fn::Log: return spanning(dtype, {std::log(a.low), std::log(a.high)});
    case Fn::Sqrt: return spanning(dtype, {std::sqrt(a.low), std::sqrt(a.high)});
    case Fn::Tanh: return spanning(dtype, {std::tanh(a.low), std::tanh(a.high)});
    case Fn::Erf: return spanning(dtype, {std::erf(a.low), std::erf(a.high)});
    case Fn::Add: return spanning(dtype, {a.low + b.low, a.high + b.high});
    case Fn::Subtract: return spanning(dtype, {a.low - b.high, a.high - b.low});
    case Fn::Min: return spanning(dtype, {std::min(a.low, b.low), std::min(a.high, b.high)});
    case Fn::Max: return spanning(dtype, {std::max(a.low, b.low), std::max(a.high, b.high)});
    case Fn::Multiply:
      if ((a.is(0) && !b.is_constant()) || (b.is(0) && !a.is_constant()))
        return KnownValue::number(dtype, 0);
      return spanning(dtype, {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case Fn::Divide:
      if (a.is(0) && !b.is(0)) return a;
      if (b.low <= 0 && b.high >= 0) return KnownValue::any(dtype);
      return spanning(dtype, {a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
    case Fn::Power:
      if (!a.is_constant() || !b.is_constant()) return KnownValue::any(dtype);
      return spanning(dtype, {std::pow(a.low, b.low)});
    case Fn::Equal:
      return of_test(a.is_constant() && b.is(a.low), a.high < b.low || b.high < a.low);
    case Fn::Less: return of_test(a.high < b.low, a.low >= b.high);
    case Fn::LessEqual: return of_test(a.high <= b.low, a.low > b.high);
    case Fn::Not: return are_bools ? of_test(a.is(0), a.is(1)) : KnownValue::any(dtype);
    case Fn::And:
      return are_bools ? of_test(a.is(1) && b.is(1), a.is(0) || b.is(0)) : KnownValue::any(dtype);
    case Fn::Or:
      return are_bools ? of_test(a.is(1) || b.is(1), a.is(0) && b.is(0)) : KnownValue::any(dtype);
    default: return KnownValue::any(dtype);
  }
}

}  // namespace

KnownValue KnownValue::any(DType dtype) {
  return dtype == DType::Bool ? KnownValue{0, 1} : KnownValue();
}

KnownValue KnownValue::number(DType dtype, double value) {
  if (is_float(dtype)) return std::isnan(value) ? any(dtype) : KnownValue{value, value};
  const bool is_followed = std::abs(value) <= largest_followed_integer;
  return is_followed ? KnownValue{value, value, static_cast<int64_t>(value)} : any(dtype);
}

KnownValue KnownValue::of_literal(const Expr& literal) {
  const DType dtype = literal.dtype();
  if (is_float(dtype)) return number(dtype, literal.float_value());
  if (dtype == DType::U64 && literal.integer_value() < 0) return any(dtype);
  return number(dtype, static_cast<double>(literal.integer_value()));
}

KnownValue KnownValue::formula(const Dim& value, const Analyzer& facts) {
  if (value.constant()) return number(DType::I64, static_cast<double>(*value.constant()));
  const Interval bounds = facts.bounds(value);
  return {bounds.low ? static_cast<double>(*bounds.low) : -HUGE_VAL,
          bounds.high ? static_cast<double>(*bounds.high) : HUGE_VAL, value};
}

KnownValue either(const KnownValue& a, const KnownValue& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high),
          a.integer == b.integer ? a.integer : std::nullopt, a.rests_on_masks || b.rests_on_masks,
          a.is_estimate || b.is_estimate};
}

KnownValue apply_to_known(const Expr& node, std::span<const KnownValue> operands,
                          const Analyzer& facts) {
  const KnownValue& a = operands.front();
  const KnownValue& b = operands.back();
  std::optional<KnownValue> result;
  if (node.is(Fn::Select)) {
    result = a.is(1) ? operands[1] : a.is(0) ? b : either(operands[1], b);
  } else if (a.integer && b.integer && !(a.is_constant() && b.is_constant())) {
    try {
      result = apply_to_formulas(node, *a.integer, *b.integer, facts);
    } catch (const Error&) {
      result = KnownValue::any(node.dtype());  // A coefficient overflows.
    }
  }
  if (!result) result = apply_to_ranges(node, a, b);
  result->rests_on_masks = std::ranges::any_of(operands, &KnownValue::rests_on_masks);
  return *result;
}

}  // namespace supple

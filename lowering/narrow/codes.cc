// Finds the codes, the zero point and the scale behind a value, whether the model has one operator
// for them or spells them out, and through any transposes, slices, reshapes and padding.

#include "lowering/narrow/codes.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/core.h"
#include "ir/precision.h"

namespace supple {
namespace {

constexpr int64_t most_traced_steps = 24;

bool holds_codes(DType dtype) { return dtype == DType::U8 || dtype == DType::I8 || is_half(dtype); }

/// Whether arithmetic in that type leaves the differences of codes as they are.
bool is_wide(DType dtype) {
  return dtype == DType::I32 || dtype == DType::I64 || dtype >= DType::F32;
}

/// The integer that `value` converts, or else `value`.
Expr as_integer(const Expr& value) {
  if (value.is(Fn::Cast) && is_wide(value.dtype())) {
    const Expr inner = as_integer(value.operands()[0]);
    if (is_integer(inner.dtype()) && size_of(inner.dtype()) <= 2) return inner;
  }
  if (value.kind() != Expr::Kind::Literal) return value;
  const double number =
      is_float(value.dtype()) ? value.float_value() : static_cast<double>(value.integer_value());
  return std::abs(number) <= INT16_MAX && number == std::round(number) ? literal(DType::I16, number)
                                                                       : value;
}

}  // namespace

Expr Coded::centred(DType dtype) const {
  return zero ? cast(dtype, codes) - cast(dtype, zero) : cast(dtype, codes);
}

Expr Coded::decoded(DType dtype) const {
  const Expr scaled = scale ? centred(dtype) * scale : centred(dtype);
  return offset ? scaled + offset : scaled;
}

std::optional<Coded> CodeTracer::trace(const Expr& value, int64_t depth) {
  if (depth > most_traced_steps) return std::nullopt;
  if (is_half(value.dtype())) {
    // Both 16-bit floats hold every 8-bit integer.
    const Expr inner = value.kind() == Expr::Kind::Load ? element_of(value)
                       : value.is(Fn::Cast)             ? value.operands()[0]
                                                        : Expr();
    const std::optional<Coded> coded = inner ? trace(inner, depth + 1) : std::nullopt;
    if (coded && is_integer(coded->codes.dtype()) && !coded->zero && !coded->scale &&
        !coded->offset)
      return coded;
  }
  if (value.kind() == Expr::Kind::Load && holds_codes(value.dtype())) return Coded{value};
  if (!is_wide(value.dtype())) return std::nullopt;
  if (value.kind() == Expr::Kind::Load) {
    const Expr element = element_of(value);
    return element ? trace(element, depth + 1) : std::nullopt;
  }
  if (value.kind() == Expr::Kind::Apply) return trace_operation(value, depth + 1);
  if (value.kind() != Expr::Kind::Guard || value.operands()[1] != literal(value.dtype(), 0))
    return std::nullopt;
  std::optional<Coded> coded = trace(value.operands()[0], depth + 1);
  if (coded) coded->inside = coded->inside && value.condition();
  return coded;
}

std::optional<Coded> CodeTracer::trace_affine(const Expr& value, int64_t depth) {
  for (int side = 0; side < (value.is(Fn::Divide) ? 1 : 2); ++side) {
    const Expr& other = value.operands()[1 - side];
    // An addend or a divisor that is no constant leads to no weights.
    if (!value.is(Fn::Multiply) && (!is_float(value.dtype()) || !is_constant(parameter(other))))
      continue;
    std::optional<Coded> coded = trace(value.operands()[side], depth);
    if (!coded || coded->inside != Cond(true) || coded->offset) continue;
    if (value.is(Fn::Add)) {
      coded->offset = parameter(other);
      return coded;
    }
    const Expr one = literal(value.dtype(), 1);
    const Expr factor = value.is(Fn::Divide) ? one / parameter(other) : parameter(other);
    coded->scale = coded->scale ? coded->scale * factor : factor;
    return coded;
  }
  return std::nullopt;
}

std::optional<Coded> CodeTracer::trace_operation(const Expr& value, int64_t depth) {
  const Exprs& operands = value.operands();
  if (value.is(Fn::Multiply) || value.is(Fn::Divide) || value.is(Fn::Add))
    return trace_affine(value, depth);
  if (!value.is(Fn::Cast) && !value.is(Fn::Subtract)) return std::nullopt;
  std::optional<Coded> coded = trace(operands[0], depth);
  if (!coded || coded->scale || coded->offset) return std::nullopt;
  if (coded->zero) {
    // A small difference of integers is the same number in every wide type.
    const bool is_small = is_integer(coded->zero.dtype()) && size_of(coded->zero.dtype()) <= 4 &&
                          range_of(coded->zero).fits(DType::I16);
    return value.is(Fn::Cast) && is_small ? coded : std::nullopt;
  }
  if (value.is(Fn::Cast))
    return is_half(coded->codes.dtype()) && value.dtype() != DType::F32 ? std::nullopt : coded;
  if (coded->inside != Cond(true) || is_half(coded->codes.dtype())) return std::nullopt;

  coded->zero = as_integer(parameter(operands[1]));
  if (!is_integer(coded->zero.dtype()) || size_of(coded->zero.dtype()) > 4) return coded;
  if (const CodeRange range = range_of(coded->zero); range.low == range.high)
    coded->zero = range.low == 0 ? Expr() : integer_literal(DType::I32, range.low);
  return coded;
}

Expr CodeTracer::element_of(const Expr& read) {
  const Binding* maker = b_.producer<ops::Compute>(args_[read.source()]);
  if (maker == nullptr || maker->results.size() != 1) return {};
  const Exprs& values = maker->op.as<ops::Compute>()->values;
  if (std::ranges::any_of(post_order(values),
                          [](const Expr& node) { return !node.bound().empty(); }))
    return {};
  const Exprs renumbered = transform(values, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Load) return node;
    const Var& source = maker->args[node.source()];
    const int64_t position = std::ranges::find(args_, source) - args_.begin();
    if (position == args_.size()) args_.push_back(source);
    return load(node.dtype(), position, node.index());
  });
  return simplify(substitute(renumbered, at_index(read.index())), facts_)[0];
}

Expr CodeTracer::parameter(const Expr& value) {
  return replace({value}, [&](const Expr& node) {
    const Expr element = node.kind() == Expr::Kind::Load ? element_of(node) : Expr();
    if (!element) return Expr();
    const Expr& moved = element.is(Fn::Cast) ? element.operands()[0] : element;
    const bool is_free = moved.kind() == Expr::Kind::Load || moved.kind() == Expr::Kind::Literal;
    return is_free ? parameter(element) : Expr();
  })[0];
}

bool CodeTracer::is_constant(const Expr& value) const {
  return !value ||
         std::ranges::all_of(nodes_of_kind({value}, Expr::Kind::Load), [&](const Expr& read) {
           return b_.producer<ops::Constant>(args_[read.source()]) != nullptr;
         });
}

CodeRange CodeTracer::range_of(const Expr& integer) const {
  if (!integer) return {0, 0};
  if (integer.kind() == Expr::Kind::Literal)
    return {integer.integer_value(), integer.integer_value()};
  const auto constant = integer.kind() == Expr::Kind::Load
                            ? b_.constant_value(args_[integer.source()])
                            : std::nullopt;
  return constant ? CodeRange::of(*constant) : CodeRange::of(integer.dtype());
}

}  // namespace supple

#include "ir/builder/shape_values.h"

#include "arith/measures.h"
#include "ir/expr_rewrite.h"

namespace supple {
namespace {

using Known = std::optional<Dim>;

constexpr int64_t most_reduced_elements = 64;

Dim as_integer(const Cond& condition) { return select(condition, 1, 0); }
Dim magnitude(const Dim& x) { return max(x, -x); }

/// Expressions are rearranged as if they could not overflow: `n % 9 * (n % 9) % 9` loses its inner
/// remainders, and a comparison becomes a difference. So a hash, or a sentinel such as INT64_MAX,
/// is left to be computed as written. So is an expression that keeps growing. Any other overflows
/// only at sizes so large that the call may as well be refused.
bool is_tame(const Dim& value) {
  constexpr int64_t most_parts = 1000;
  if (value.constant()) return true;
  if (arith::count_parts(value, most_parts) == most_parts) return false;
  const auto peak = [&](double volume) { return arith::peak_magnitude(value, volume); };
  // The second case lets in the square of a size, which models reshape to.
  return peak(0x1p36) < 0x1p62 || (peak(1) < 0x1p10 && peak(0x1p26) < 0x1p62);
}

/// Large factors, and products of counters or data, are the marks of a hash, which means to wrap.
bool looks_like_a_size(const Dim& value) {
  constexpr int64_t large = 1 << 16;
  return std::ranges::all_of(
             value.terms(),
             [&](const Term& term) {
               const Dim product = term.to_dim();
               const bool of_inputs = std::ranges::none_of(product.symbols(), is_reserved_name);
               return std::abs(term.coefficient) < large && (of_inputs || term.factors.size() == 1);
             }) &&
         value.constant_term() / large / (large / 4) == 0;
}

class Tracker {
 public:
  Tracker(const Definition& definition, const std::vector<std::optional<Shape>>& arguments)
      : definition_(definition), facts_(definition.facts()), arguments_(arguments) {}

  const Cond& needs() const { return needs_; }
  const Shape& steps() const { return steps_; }

  Known element(int64_t source, const Index& index) {
    if (source >= arguments_.size()) {
      return value(definition_.stages()[source - arguments_.size()].value, at_index(index));
    }
    const std::optional<Shape>& contents = arguments_[source];
    if (!contents) return std::nullopt;
    auto offset = flat_offset(index, sizes_of(definition_.arguments()[source])).constant();
    if (!offset || *offset < 0 || *offset >= contents->size()) return std::nullopt;
    return (*contents)[*offset];
  }

 private:
  /// `bindings` has the indices, and the left and right values of a reduction.
  Known value(const Expr& expr, Substitution bindings) {
    if (is_float(expr.dtype())) return std::nullopt;
    const DimMap bind = [&](const Dim& dim) { return facts_.simplify(dim.substitute(bindings)); };
    switch (expr.kind()) {
      case Expr::Kind::Literal: return fitting(expr.integer_value(), expr.dtype());
      case Expr::Kind::IndexValue: return bind(expr.index()[0]);
      case Expr::Kind::Variable: return bindings.at("_" + expr.name());
      case Expr::Kind::Load: return element(expr.source(), map_dims(expr.index(), bind));
      case Expr::Kind::Apply: {
        Shape operands;
        for (const Expr& operand : expr.operands()) {
          const Known known = value(operand, bindings);
          if (!known || !is_tame(*known)) return std::nullopt;
          operands.push_back(*known);
        }
        const Known result = fitting(apply(expr, operands), expr.dtype());
        if (result && may_overflow(expr, operands)) steps_.push_back(*result);
        return result;
      }
      case Expr::Kind::Guard: {
        auto taken = facts_.simplify(expr.condition().map(bind)).constant();
        if (!taken) return std::nullopt;
        return value(expr.operands()[*taken ? 0 : 1], bindings);
      }
      case Expr::Kind::Lookup: {
        const Known position = value(expr.operands()[0], bindings);
        if (!position) return std::nullopt;
        auto at = position->constant();
        auto extent = bind(expr.extents()[0]).constant();
        if (!at || !extent || *at < -*extent || *at >= *extent) return std::nullopt;
        bindings[expr.bound()[0].name()] = *at < 0 ? *at + *extent : *at;
        return value(expr.operands()[1], bindings);
      }
      case Expr::Kind::Reduce: return reduce(expr, map_dims(expr.extents(), bind), bindings);
    }
    return std::nullopt;
  }

  Known reduce(const Expr& expr, const Shape& extents, Substitution bindings) {
    auto count = element_count(extents).constant();
    if (!count || *count > most_reduced_elements || expr.values().size() != 1) return std::nullopt;
    Known total = value(expr.identities()[0], bindings);
    for (int64_t i = 0; total && i < *count; ++i) {
      const Index index = unflatten(i, extents);
      for (size_t k = 0; k < index.size(); ++k) bindings[expr.bound()[k].name()] = index[k];
      const Known next = value(expr.values()[0], bindings);
      if (!next) return std::nullopt;
      total = value(expr.combiners()[0], {{"_left0", *total}, {"_right0", *next}});
    }
    return total;
  }

  Known apply(const Expr& expr, const Shape& x) const {
    const bool logical = expr.dtype() == DType::Bool;
    switch (expr.fn()) {
      case Fn::Cast: return logical ? as_integer(ne(x[0], 0)) : x[0];
      case Fn::Negate: return -x[0];
      case Fn::Abs: return magnitude(x[0]);
      case Fn::Add: return x[0] + x[1];
      case Fn::Subtract: return x[0] - x[1];
      case Fn::Multiply: return x[0] * x[1];
      case Fn::Divide: return truncating_divide(x[0], x[1]);
      case Fn::Remainder:
        return select(eq(x[1], 0), 0, x[0] - truncating_divide(x[0], x[1]) * x[1]);
      case Fn::Min: return min(x[0], x[1]);
      case Fn::Max: return max(x[0], x[1]);
      case Fn::Equal: return as_integer(eq(x[0], x[1]));
      case Fn::Less: return as_integer(lt(x[0], x[1]));
      case Fn::LessEqual: return as_integer(le(x[0], x[1]));
      case Fn::Select: return select(ne(x[0], 0), x[1], x[2]);
      default: break;
    }
    if (!logical) return std::nullopt;
    switch (expr.fn()) {
      case Fn::Not: return as_integer(eq(x[0], 0));
      case Fn::And: return as_integer(ne(x[0], 0) && ne(x[1], 0));
      case Fn::Or: return as_integer(ne(x[0], 0) || ne(x[1], 0));
      case Fn::Xor: return as_integer(ne(x[0], x[1]));
      default: return std::nullopt;
    }
  }

  /// `fitting` sees to narrower types.
  bool may_overflow(const Expr& expr, const Shape& x) const {
    if (size_of(expr.dtype()) < sizeof(int64_t)) return false;
    const auto is_natural = [&](const Dim& value) {
      return facts_.bounds(value).low.value_or(-1) >= 0;
    };
    switch (expr.fn()) {
      case Fn::Negate:
      case Fn::Abs: return !is_natural(x[0]);
      case Fn::Add: return !(is_natural(x[0]) && x[1].constant().value_or(1) <= 0);
      case Fn::Subtract: return !(is_natural(x[0]) && is_natural(x[1]));
      case Fn::Multiply: return true;
      case Fn::Divide: return !is_natural(x[0]) && !is_natural(x[1]);
      default: return false;
    }
  }

  Dim truncating_divide(const Dim& a, const Dim& b) const {
    if (facts_.proves(ge(a, 0) && ge(b, 0))) return a / b;
    const Dim quotient = magnitude(a) / magnitude(b);
    return select((lt(a, 0) && gt(b, 0)) || (gt(a, 0) && lt(b, 0)), -quotient, quotient);
  }

  /// Expressions don't wrap, so they only stand for a narrow integer that can't, or that
  /// a check will keep from it.
  Known fitting(const Known& known, DType dtype) {
    if (!known) return std::nullopt;
    Dim simple = facts_.simplify(*known);
    if (!is_tame(simple)) return std::nullopt;
    if (dtype == DType::I64 || dtype == DType::Bool) return simple;
    if (dtype == DType::I32 && looks_like_a_size(simple)) {
      const Cond fits = facts_.simplify(ge(simple, INT32_MIN) && le(simple, INT32_MAX));
      if (fits == Cond(false)) return std::nullopt;
      needs_ = needs_ && fits;
      return simple;
    }
    const Interval range = facts_.bounds(simple);
    const bool fits =
        range.low && *range.low >= lowest(dtype).integer_value() &&
        (dtype == DType::U64 || (range.high && *range.high <= highest(dtype).integer_value()));
    return fits ? Known(simple) : std::nullopt;
  }

  const Definition& definition_;
  const Analyzer& facts_;
  const std::vector<std::optional<Shape>>& arguments_;
  Cond needs_;
  Shape steps_;
};

}  // namespace

std::optional<TrackedContents> track_contents(const Definition& definition,
                                              const std::vector<std::optional<Shape>>& arguments) {
  const Shape shape = sizes_of(definition.result_types()[0]);
  Tracker tracker(definition, arguments);
  Shape contents;
  for (int64_t i = 0; i < element_count(shape).constant(); ++i) {
    const Known element = tracker.element(definition.result_sources()[0], unflatten(i, shape));
    if (!element) return std::nullopt;
    contents.push_back(*element);
  }
  return TrackedContents{contents, tracker.needs(), tracker.steps()};
}

}  // namespace supple

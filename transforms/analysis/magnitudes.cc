// Estimates the size of an expression's values from those of its operands, as if they were
// independent.
//
//   sum over k < 64 of x[k] * w[k]      =>     8 * |x| * |w|
//   x / sqrt(mean(x * x) + 1e-5)        =>     1, whatever |x| is

#include "transforms/analysis/magnitudes.h"

#include <algorithm>
#include <unordered_map>

#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"
#include "transforms/dataflow.h"
#include "transforms/size_hints.h"

namespace supple {
namespace {

constexpr Magnitude at_most_one{1, true};

std::optional<double> number_in(const Expr& node) {
  if (node.kind() != Expr::Kind::Literal) return std::nullopt;
  return is_float(node.dtype()) ? node.float_value() : static_cast<double>(node.integer_value());
}

Magnitude larger_of(const Magnitude& a, const Magnitude& b) {
  return {std::max(a.typical, b.typical), a.is_never_negative && b.is_never_negative};
}

/// A limit that is never negative can only lower a minimum, however large it is.
Magnitude of_minimum(const Magnitude& a, const Magnitude& b) {
  if (a.is_never_negative && b.is_never_negative) return {std::min(a.typical, b.typical), true};
  return a.is_never_negative ? b : b.is_never_negative ? a : larger_of(a, b);
}

Magnitude of_function(const Expr& node, const Magnitude& a, const Magnitude& b) {
  const bool neither_is_negative = a.is_never_negative && b.is_never_negative;
  switch (node.fn()) {
    case Fn::Cast:
      if (is_float(node.dtype()) || size_of(node.dtype()) > 2) return a;
      return {std::min(a.typical, *number_in(highest(node.dtype()))), a.is_never_negative};
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Round: return a;
    case Fn::Negate: return {a.typical};
    case Fn::Abs: return {a.typical, true};
    case Fn::Sqrt: return {std::sqrt(a.typical), true};
    // Models take it of what is not above 0, or divide by it, as a softmax and a sigmoid do.
    case Fn::Exp: return at_most_one;
    case Fn::Tanh:
    case Fn::Erf:
    case Fn::Sin:
    case Fn::Cos:
    case Fn::Atan: return {1};
    case Fn::Log:
    case Fn::Log1p: return {1 + std::abs(std::log(a.typical))};
    case Fn::Add: return {std::hypot(a.typical, b.typical), neither_is_negative};
    case Fn::Subtract: return {std::hypot(a.typical, b.typical)};
    case Fn::Multiply: return {a.typical * b.typical, neither_is_negative};
    case Fn::Divide: return {a.typical / b.typical, neither_is_negative};
    case Fn::Remainder: return {std::min(a.typical, b.typical)};
    case Fn::Power:
      if (!b.is_never_negative) return {std::pow(a.typical, -b.typical), a.is_never_negative};
      return {std::pow(a.typical, b.typical), a.is_never_negative || b.typical == 2};
    case Fn::Min: return of_minimum(a, b);
    case Fn::Max:
      return {std::max(a.typical, b.typical), a.is_never_negative || b.is_never_negative};
    case Fn::Select: return larger_of(a, b);
    default: return {};
  }
}

Magnitude of_reduction(const Expr& node, const Magnitude& term) {
  if (node.simple_combiner() == Fn::Multiply) return {};
  if (node.simple_combiner() != Fn::Add) return term;
  const double count = SizeHints().nominal(node.extents());
  return {term.typical * (term.is_never_negative ? count : std::sqrt(count)),
          term.is_never_negative};
}

/// Data may choose any row of a table, so an unusual one counts in full.
Magnitude of_chosen_row(const Magnitude& table) {
  if (table.constant == nullptr) return table;
  float largest = 0;
  if (table.constant->dtype() == DType::F32) {
    for (const float element : table.constant->values<float>())
      largest = std::max(largest, std::abs(element));
  } else {
    for (int64_t i = 0; i < table.constant->size(); ++i)
      largest = std::max(largest, static_cast<float>(std::abs(table.constant->float_at(i))));
  }
  constexpr double largest_over_typical = 5;
  return {std::max(table.typical, largest / largest_over_typical), table.is_never_negative};
}

}  // namespace

Magnitude magnitude_of(const Tensor& constant) {
  // An odd stride visits all the columns of most matrices.
  constexpr int64_t most_samples = 1 << 15;
  const int64_t stride = constant.size() / most_samples | 1;
  double squares = 0;
  double count = 0;
  bool has_negative = false;
  for (int64_t i = 0; i < constant.size(); i += stride, ++count) {
    const double element = constant.float_at(i);
    squares += element * element;
    has_negative = has_negative || element < 0;
  }
  if (std::isnan(squares)) return {};
  return {std::sqrt(squares / std::max(count, 1.0)), stride == 1 && !has_negative, &constant};
}

Magnitude magnitude_of(const Expr& value, const std::function<Magnitude(int64_t)>& source) {
  std::unordered_map<Expr, Magnitude> found;
  const auto estimate = [&](const Expr& node) -> Magnitude {
    if (node.dtype() == DType::Bool) return at_most_one;
    const Exprs& operands = node.operands();
    // The last two are the values of a Select, and a function of one operand gets that twice.
    const auto from_end = [&](size_t back) {
      return operands.end()[-std::min(back, operands.size())];
    };
    switch (node.kind()) {
      case Expr::Kind::Literal:
        return std::isnan(*number_in(node))
                   ? Magnitude()
                   : Magnitude{std::abs(*number_in(node)), *number_in(node) >= 0};
      case Expr::Kind::IndexValue: return {std::abs(SizeHints().nominal(node.index()[0]))};
      case Expr::Kind::Variable: return {};
      case Expr::Kind::Load: return source(node.source());
      case Expr::Kind::Guard: return larger_of(found[operands[0]], found[operands[1]]);
      case Expr::Kind::Lookup: return of_chosen_row(found[operands[1]]);
      case Expr::Kind::Reduce: return of_reduction(node, found[node.values()[node.component()]]);
      case Expr::Kind::Apply: break;
    }
    return of_function(node, found[from_end(2)], found[from_end(1)]);
  };
  for (const Expr& node : post_order({value})) {
    Magnitude result = estimate(node);
    if (node.is(Fn::Multiply) && node.operands()[0] == node.operands()[1])
      result.is_never_negative = true;
    found[node] = std::isnan(result.typical) ? Magnitude() : result;
  }
  return found[value];
}

std::unordered_map<Var, Magnitude> magnitudes_in(const Function& function, const Magnitude& input) {
  std::unordered_map<Var, Magnitude> found;
  for (const Var& param : function.body->params) found[param] = input;
  for_each_binding(*function.body, [&](const Binding& binding) {
    if (const auto* constant = binding.op.as<ops::Constant>())
      found[binding.results[0]] = magnitude_of(constant->value);
    const std::optional<Definition> definition = stages_of(binding);
    if (!definition) return;
    std::vector<Magnitude> sources;
    for (const Var& arg : binding.args) sources.push_back(found[arg]);
    for (const Definition::Stage& stage : definition->stages())
      sources.push_back(magnitude_of(stage.value, [&](int64_t source) { return sources[source]; }));
    for (size_t i = 0; i < binding.results.size(); ++i)
      found[binding.results[i]] = sources[definition->result_sources()[i]];
  });
  return found;
}

}  // namespace supple

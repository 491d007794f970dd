#include <algorithm>
#include <array>

#include "ir/text.h"
#include "ir/text/parsing.h"

namespace supple::text {
namespace {

struct Comparison {
  std::string_view sign;
  Cond (*make)(const Dim&, const Dim&);
};

constexpr auto comparisons = std::to_array<Comparison>(
    {{"==", eq}, {"!=", ne}, {"<", lt}, {"<=", le}, {">", gt}, {">=", ge}});

const Comparison* comparison_of(const Token& token) {
  const auto* found = std::ranges::find(comparisons, token.text, &Comparison::sign);
  return found == comparisons.end() ? nullptr : found;
}

bool is_additive(const Token& token) { return token == "+" || token == "-"; }
bool is_multiplicative(const Token& token) { return token == "*" || token == "/" || token == "%"; }

}  // namespace

Dim DimParser::dim() {
  return in_.at(in_.position(), [&] {
    Dim sum = product();
    while (is_additive(in_.peek())) sum = in_.next() == "+" ? sum + product() : sum - product();
    return sum;
  });
}

Dim DimParser::product() {
  Scanner::Nesting nesting(in_);
  Dim value = factor();
  while (is_multiplicative(in_.peek())) {
    const Token sign = in_.next();
    if (sign != "*") nesting.deepen();  // a quotient holds all that came before it
    const Dim operand = factor();
    if (sign == "*") {
      value = value * operand;
    } else {
      value = sign == "/" ? value / operand : value % operand;
    }
  }
  return value;
}

Dim DimParser::factor() {
  if (in_.peek().kind == Token::Kind::Number) return parse_integer(in_);
  if (in_.accept("-")) {
    const Scanner::Nesting nesting(in_);
    return -factor();
  }
  if (in_.accept("(")) {
    Dim inner = dim();
    in_.expect(")");
    return inner;
  }
  if (in_.peek() == "min" || in_.peek() == "max" || in_.peek() == "select") return call();
  return in_.at(in_.position(), [&] { return meaning_(in_.name("a size")); });
}

Dim DimParser::call() {
  const Token function = in_.next();
  in_.expect("(");
  Cond condition;
  if (function == "select") {
    condition = cond();
    in_.expect(",");
  }
  const Dim a = dim();
  in_.expect(",");
  const Dim b = dim();
  in_.expect(")");
  if (function == "select") return select(condition, a, b);
  return function == "min" ? min(a, b) : max(a, b);
}

Cond DimParser::cond() {
  return in_.at(in_.position(), [&] {
    Cond any = conjunction();
    while (in_.accept("||")) any = any || conjunction();
    return any;
  });
}

Cond DimParser::conjunction() {
  Cond all = simple_cond();
  while (in_.accept("&&")) all = all && simple_cond();
  return all;
}

Cond DimParser::simple_cond() {
  const Scanner::Nesting nesting(in_);
  if (in_.peek() == "true" || in_.peek() == "false") return Cond(parse_bool(in_));
  if (in_.accept("!")) return !simple_cond();
  if (at_bracketed_cond()) {
    in_.expect("(");
    Cond inner = cond();
    in_.expect(")");
    return inner;
  }
  const Dim a = dim();
  const Comparison* comparison = comparison_of(in_.peek());
  if (comparison == nullptr) in_.expected("a comparison");
  in_.next();
  return comparison->make(a, dim());
}

/// Only what follows the brackets tells `(a < b)` from `(a + b)`.
bool DimParser::at_bracketed_cond() {
  if (in_.peek() != "(") return false;
  const size_t start = in_.position();
  in_.skip_brackets();
  const Token after = in_.peek();
  in_.seek(start);
  return !is_additive(after) && !is_multiplicative(after) && comparison_of(after) == nullptr;
}

Shape DimParser::shape() {
  Shape sizes;
  in_.list("[", "]", [&] { sizes.push_back(dim()); });
  return sizes;
}

TensorType DimParser::tensor_type() { return {parse_dtype(in_), shape()}; }

}  // namespace supple::text

supple::Dim supple::parse_dim(std::string_view text) {
  text::Scanner in(text);
  Dim dim = text::DimParser(in, symbol).dim();
  in.expect_end();
  return dim;
}

#include <algorithm>

#include "ir/text/parsing.h"

namespace supple::text {
namespace {

constexpr int64_t most_height = 2000;

}  // namespace

void ExprParser::macros() {
  while (in_.peek().kind == Token::Kind::Macro && in_.peek_second() == "=") {
    const Token name = in_.next();
    in_.expect("=");
    if (!macros_.emplace(name.text, expr()).second) {
      in_.fail_at(name.position, fmt::format("{} is defined twice", name.text));
    }
  }
}

Exprs ExprParser::list() {
  in_.expect("[");
  macros();
  Exprs exprs;
  in_.rest_of_list("]", [&] { exprs.push_back(expr()); });
  return exprs;
}

Expr ExprParser::expr() {
  const Scanner::Nesting nesting(in_);
  Expr sum = product();
  while (in_.peek() == "+" || in_.peek() == "-") {
    const Token sign = in_.next();
    const Fn fn = sign == "+" ? Fn::Add : Fn::Subtract;
    sum = in_.at(sign.position, [&] { return measured(call(fn, {sum, product()})); });
  }
  return sum;
}

Expr ExprParser::product() {
  Expr value = primary();
  while (in_.peek() == "*" || in_.peek() == "/") {
    const Token sign = in_.next();
    const Fn fn = sign == "*" ? Fn::Multiply : Fn::Divide;
    value = in_.at(sign.position, [&] { return measured(call(fn, {value, primary()})); });
  }
  return value;
}

Expr ExprParser::primary() {
  if (in_.accept("(")) {
    Expr inner = expr();
    in_.expect(")");
    return inner;
  }
  return in_.at(in_.position(), [&] {
    if (in_.peek().kind != Token::Kind::Macro) return measured(named());
    const std::string name = in_.next().name();
    if (!macros_.contains(name)) fail("{} is not defined", name);
    return macros_[name];
  });
}

ExprNames::Source ExprParser::source() {
  const size_t start = in_.position();
  const std::string name = in_.name("a tensor's name");
  const auto found = names_.sources.find(name);
  if (found == names_.sources.end()) in_.fail_at(start, fmt::format("there is no tensor {}", name));
  return found->second;
}

Expr ExprParser::named() {
  if (in_.peek().is_name() && in_.peek_second() == "[") {
    const ExprNames::Source read = source();
    return load(read.dtype, read.position, dims_.shape());
  }
  const std::string name = in_.name("an expression");
  if (in_.accept("(")) {
    Expr result = call_of(name);
    in_.expect(")");
    return result;
  }
  if (in_.accept(":")) return variable(parse_dtype(in_), name);
  const auto found = names_.variables.find(name);
  if (found == names_.variables.end()) fail("there is no variable {}", name);
  return variable(found->second, name);
}

Expr ExprParser::call_of(const std::string& name) {
  auto another = [&] {
    in_.expect(",");
    return expr();
  };
  if (const auto dtype = dtype_named(name)) {
    int64_t storage = 0;
    const Tensor element(*dtype, {}, &storage);
    parse_element(in_, element, 0);
    return literal_at(element, 0);
  }
  if (name == "index") return index_value(dims_.dim());
  if (name == "reduce") return reduction();
  if (name == "cast") {
    const DType dtype = parse_dtype(in_);
    return cast(dtype, another());
  }
  if (name == "guard") {
    const Cond condition = dims_.cond();
    const Expr if_true = another();
    return guard(condition, if_true, another());
  }
  if (name == "lookup") {
    Index bound;
    Shape extents;
    range(bound, extents);
    const Expr position = another();
    return lookup(bound[0], position, extents[0], another());
  }
  const std::optional<Fn> fn = fn_named(name);
  if (!fn) fail("there is no function {}", name);
  Exprs operands{expr()};
  while (in_.peek() == ",") operands.push_back(another());
  return call(*fn, std::move(operands));
}

Expr ExprParser::reduction() {
  Index axes;
  Shape extents;
  in_.list("[", "]", [&] { range(axes, extents); });
  if (in_.peek() == ",") {
    if (const std::optional<Fn> fn = fn_named(in_.peek_second().text)) {
      in_.next();
      in_.next();
      in_.expect(",");
      const Expr value = expr();
      return reduce(simple_reducer(*fn, value.dtype()), axes, extents, {value});
    }
  }
  auto label = [&](std::string_view word) {
    for (const std::string_view spelling : {std::string_view(","), word, std::string_view("=")}) {
      in_.expect(spelling);
    }
  };
  label("values");
  const Exprs values = list();
  Reducer reducer;
  label("identities");
  reducer.identities = list();
  label("combiners");
  reducer.combiners = list();
  label("component");
  return reduce(reducer, axes, extents, values, parse_integer(in_));
}

void ExprParser::range(Index& bound, Shape& extents) {
  bound.push_back(in_.at(in_.position(), [&] { return names_.bound(in_.name("an index")); }));
  in_.expect("in");
  extents.push_back(dims_.dim());
}

Expr ExprParser::measured(const Expr& expr) {
  int64_t height = 0;
  for (const Expr& operand : expr.operands()) height = std::max(height, heights_[operand] + 1);
  if (height > most_height) fail("the expression is nested too deeply");
  heights_[expr] = height;
  return expr;
}

}  // namespace supple::text

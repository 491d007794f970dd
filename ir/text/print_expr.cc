#include <algorithm>

#include "ir/text.h"
#include "ir/text/printing.h"

namespace supple {
namespace text {
namespace {

/// Deeper parts get a name, for people's sake and because the parser limits nesting.
constexpr int64_t most_inline_height = 24;

std::string literal_text(const Expr& expr) {
  int64_t storage = 0;
  const Tensor element(expr.dtype(), {}, &storage);
  if (is_float(expr.dtype())) {
    element.set_float(0, expr.float_value());
  } else {
    element.set_integer(0, expr.integer_value());
  }
  return fmt::format("{}({})", expr.dtype(), element_text(element, 0));
}

/// The function that stands for both the identity and the combiner, if one does.
std::optional<Fn> simple_reduction(const Expr& expr) {
  if (expr.kind() != Expr::Kind::Reduce) return std::nullopt;
  for (const Fn fn : {Fn::Add, Fn::AddPairs, Fn::Multiply, Fn::Min, Fn::Max, Fn::And, Fn::Or}) {
    if (expr.simple_combiner() == fn &&
        simple_reducer(fn, expr.dtype()).identities[0] == expr.identities()[0]) {
      return fn;
    }
  }
  return std::nullopt;
}

std::span<const Expr> shown_operands(const Expr& expr) {
  return simple_reduction(expr) ? expr.values() : expr.operands();
}

}  // namespace

ExprsText ExprPrinter::print(const Exprs& roots) {
  const Exprs nodes = post_order(roots);
  std::unordered_map<Expr, int64_t> uses;
  for (const Expr& root : roots) ++uses[root];
  for (const Expr& node : nodes) {
    for (const Expr& operand : shown_operands(node)) ++uses[operand];
  }

  ExprsText text;
  for (const Expr& node : nodes) {
    if (!uses.contains(node)) continue;
    Printed printed = print_node(node);
    for (const Expr& operand : shown_operands(node)) {
      printed.height = std::max(printed.height, printed_.at(operand).height + 1);
    }
    const bool is_short = node.kind() == Expr::Kind::Literal || node.kind() == Expr::Kind::Variable;
    if ((uses[node] > 1 && !is_short) || printed.height >= most_inline_height) {
      const std::string name = fmt::format("#{}", macros_++);
      text.macros.push_back(name + " = " + printed.text);
      printed = {name};
    }
    printed_[node] = std::move(printed);
  }
  for (const Expr& root : roots) text.roots.push_back(printed_.at(root).text);
  printed_.clear();
  return text;
}

std::string ExprPrinter::source_text(int64_t source) const {
  const bool named = buffers_ != nullptr && source >= 0 && source < buffers_->size();
  return named ? (*buffers_)[source] : fmt::format("in{}", source);
}

ExprPrinter::Printed ExprPrinter::print_node(const Expr& expr) const {
  switch (expr.kind()) {
    case Expr::Kind::Literal: return {literal_text(expr)};
    case Expr::Kind::IndexValue: return {fmt::format("index({})", rename_(expr.index()[0]))};
    case Expr::Kind::Variable:
      if (buffers_ != nullptr) return {name_text(expr.name())};
      return {fmt::format("{}:{}", name_text(expr.name()), expr.dtype())};
    case Expr::Kind::Load:
      return {source_text(expr.source()) + to_string(map_dims(expr.index(), rename_))};
    case Expr::Kind::Apply: return print_apply(expr);
    case Expr::Kind::Guard:
      return {fmt::format("guard({}, {})", expr.condition().map(rename_), list(expr.operands()))};
    case Expr::Kind::Lookup:
      return {fmt::format("lookup({}, {})", print_bound(expr), list(expr.operands()))};
    case Expr::Kind::Reduce: break;
  }
  return {print_reduce(expr)};
}

ExprPrinter::Printed ExprPrinter::print_apply(const Expr& expr) const {
  auto infix = [&](char sign, Binds binds) -> Printed {
    const Printed& a = printed_.at(expr.operands()[0]);
    const Printed& b = printed_.at(expr.operands()[1]);
    return {fmt::format("{} {} {}", a.binds < binds ? "(" + a.text + ")" : a.text, sign,
                        b.binds <= binds ? "(" + b.text + ")" : b.text),
            binds};
  };
  switch (expr.fn()) {
    case Fn::Add: return infix('+', Binds::Sum);
    case Fn::Subtract: return infix('-', Binds::Sum);
    case Fn::Multiply: return infix('*', Binds::Product);
    case Fn::Divide: return infix('/', Binds::Product);
    case Fn::Cast: return {fmt::format("cast({}, {})", expr.dtype(), list(expr.operands()))};
    default: return {fmt::format("{}({})", name_of(expr.fn()), list(expr.operands()))};
  }
}

std::string ExprPrinter::print_reduce(const Expr& expr) const {
  if (auto fn = simple_reduction(expr)) {
    return fmt::format("reduce([{}], {}, {})", print_bound(expr), name_of(*fn),
                       list(expr.values()));
  }
  return fmt::format("reduce([{}], values=[{}], identities=[{}], combiners=[{}], component={})",
                     print_bound(expr), list(expr.values()), list(expr.identities()),
                     list(expr.combiners()), expr.component());
}

std::string ExprPrinter::print_bound(const Expr& expr) const {
  size_t axis = 0;
  return comma_list(expr.bound(), [&](const Dim& bound) {
    return fmt::format("{} in {}", rename_(bound), rename_(expr.extents()[axis++]));
  });
}

std::string ExprPrinter::list(std::span<const Expr> exprs) const {
  return comma_list(exprs, [&](const Expr& expr) { return printed_.at(expr).text; });
}

}  // namespace text

std::string to_text(const Expr& expr) {
  const text::ExprsText printed = text::ExprPrinter(std::identity{}).print({expr});
  std::string lines;
  for (const std::string& macro : printed.macros) lines += macro + "\n";
  return lines + printed.roots[0];
}

}  // namespace supple

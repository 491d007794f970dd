// Expressions as text, which a parser with the usual precedence reads back.
#include <algorithm>
#include <string_view>

#include "arith/dim/polynomial.h"

namespace supple {
namespace {

bool is_plain_name(std::string_view name) {
  constexpr std::string_view keywords[] = {"min", "max", "select", "true", "false"};
  const auto is_letter = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
  };
  const auto may_follow = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); };
  return !name.empty() && (is_letter(name.front()) || name.front() == '$') &&
         std::ranges::all_of(name.substr(1), may_follow) && std::ranges::count(keywords, name) == 0;
}

std::string print_name(const std::string& name) {
  if (is_plain_name(name)) return name;
  std::string text = "\"";
  for (const char c : name) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

bool is_infix(const Atom& atom) {
  return atom.kind() == Atom::Kind::FloorDiv || atom.kind() == Atom::Kind::Mod;
}

/// An operand of `/` or `%`.
std::string print_tight(const Dim& dim) {
  const Atom* atom = arith::only_atom(dim);
  const bool bare = atom != nullptr ? !is_infix(*atom) && dim == atom->to_dim()
                                    : dim.constant().value_or(-1) >= 0;
  return bare ? dim.to_string() : fmt::format("({})", dim);
}

std::string print_atom(const Atom& atom) {
  if (atom.kind() == Atom::Kind::Symbol) return print_name(atom.name());
  const Dim& a = atom.operands()[0];
  const Dim& b = atom.operands()[1];
  switch (atom.kind()) {
    case Atom::Kind::FloorDiv: return print_tight(a) + "/" + print_tight(b);
    case Atom::Kind::Mod: return print_tight(a) + "%" + print_tight(b);
    case Atom::Kind::Min: return fmt::format("min({}, {})", a, b);
    case Atom::Kind::Max: return fmt::format("max({}, {})", a, b);
    default: return fmt::format("select({}, {}, {})", atom.condition(), a, b);
  }
}

/// A term without its sign.
std::string print_magnitude(const Term& term) {
  const int64_t magnitude = std::abs(term.coefficient);
  const bool alone = term.coefficient == 1 && term.factors.size() == 1;
  std::string text = magnitude == 1 ? "" : std::to_string(magnitude);
  for (const Atom& factor : term.factors) {
    if (!text.empty()) text += '*';
    text += is_infix(factor) && !alone ? "(" + print_atom(factor) + ")" : print_atom(factor);
  }
  return text;
}

void append_signed(std::string& sum, bool negative, const std::string& magnitude) {
  if (!sum.empty()) {
    sum += negative ? " - " : " + ";
  } else if (negative) {
    sum += '-';
  }
  sum += magnitude;
}

void append_constant(std::string& sum, int64_t constant) {
  if (constant == arith::lowest) {  // Its magnitude is not a 64-bit integer.
    append_constant(sum, constant + 1);
    constant = -1;
  }
  append_signed(sum, constant < 0, std::to_string(std::abs(constant)));
}

/// Moves the negative terms to the other side.
std::string print_comparison(Cond::Kind kind, const Dim& operand) {
  std::vector<Term> positive_terms;
  for (const Term& term : operand.terms()) {
    if (term.coefficient > 0) positive_terms.push_back(term);
  }
  const Dim plus = DimAccess::sum(std::move(positive_terms), 0);
  const Dim minus = arith::subtract(plus, arith::without_constant(operand));
  const int64_t constant = operand.constant_term();

  if (kind == Cond::Kind::NonNegative) {
    if (minus == 0) return fmt::format("{} >= {}", plus, -constant);
    if (plus == 0 || constant >= 0) return fmt::format("{} <= {}", minus, plus + constant);
    return fmt::format("{} < {}", minus - (constant + 1), plus);
  }
  const char* relation = kind == Cond::Kind::Zero ? "==" : "!=";
  if (constant == arith::lowest) return fmt::format("{} {} {}", minus, relation, plus + constant);
  if (constant > 0 && minus != 0) return fmt::format("{} {} {}", plus + constant, relation, minus);
  return fmt::format("{} {} {}", plus, relation, minus - constant);
}

}  // namespace

std::string Dim::to_string() const {
  std::string text;
  for (const Term& term : terms()) {
    if (term.coefficient > 0) append_signed(text, false, print_magnitude(term));
  }
  const bool constant_leads = text.empty() && (constant_ > 0 || terms().empty());
  if (constant_leads) append_constant(text, constant_);
  for (const Term& term : terms()) {
    if (term.coefficient < 0) append_signed(text, true, print_magnitude(term));
  }
  if (!constant_leads && constant_ != 0) append_constant(text, constant_);
  return text;
}

std::string Cond::to_string() const {
  if (const auto value = constant()) return *value ? "true" : "false";
  if (arith::is_comparison(*this)) return print_comparison(kind(), operand());
  std::string text;
  for (const Cond& part : parts()) {
    if (!text.empty()) text += kind() == Kind::And ? " && " : " || ";
    text += part.parts().empty() ? part.to_string() : fmt::format("({})", part);
  }
  return text;
}

}  // namespace supple

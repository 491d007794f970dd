#include "ir/text/scanner.h"

#include <algorithm>

#include "ir/text/syntax.h"

namespace supple::text {
namespace {

constexpr int64_t most_depth = 256;
/// How much of a line an error shows on either side of the caret.
constexpr size_t most_context = 100;

size_t span_of(std::string_view text, size_t from, bool (*belongs)(char)) {
  while (from < text.size() && belongs(text[from])) ++from;
  return from;
}

size_t number_length(std::string_view text) {
  size_t length = 0;
  do {
    length = span_of(text, length + 1, [](char c) { return continues_name(c) || c == '.'; });
  } while (length < text.size() && (text[length] == '-' || text[length] == '+') &&
           (text[length - 1] == 'e' || text[length - 1] == 'E'));
  return length;
}

/// Past the end, if the string is not closed.
size_t string_length(std::string_view text) {
  size_t length = 1;
  while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
  return length + 1;
}

size_t sign_length(std::string_view text) {
  for (const std::string_view pair : {"==", "!=", "<=", ">=", "&&", "||"}) {
    if (text.starts_with(pair)) return 2;
  }
  return std::string_view("()[]{},:=<>+-*/%!@").find(text[0]) == std::string_view::npos ? 0 : 1;
}

}  // namespace

std::string Token::name() const {
  if (kind != Kind::String) return std::string(text);
  std::string contents;
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    const bool escaped = text[i] == '\\';
    if (escaped) ++i;
    contents += escaped && text[i] == 'n' ? '\n' : text[i];
  }
  return contents;
}

Token Scanner::scan(size_t position) const {
  while (true) {
    position = std::min(text_.find_first_not_of(" \t\r\n", position), text_.size());
    if (!text_.substr(position).starts_with("//")) break;
    position = text_.find('\n', position);
  }
  const std::string_view rest = text_.substr(position);
  auto token = [&](Token::Kind kind, size_t length) {
    if (length > rest.size()) fail_at(position, "this string is not closed");
    return Token{kind, rest.substr(0, length), position};
  };
  if (rest.empty()) return token(Token::Kind::End, 0);
  if (is_digit(rest[0])) return token(Token::Kind::Number, number_length(rest));
  if (starts_name(rest[0])) return token(Token::Kind::Word, span_of(rest, 1, continues_name));
  if (rest[0] == '#') return token(Token::Kind::Macro, span_of(rest, 1, continues_name));
  if (rest[0] == '"') return token(Token::Kind::String, string_length(rest));
  const size_t length = sign_length(rest);
  if (length == 0) fail_at(position, "this character has no meaning");
  return token(Token::Kind::Sign, length);
}

Token Scanner::next() { return std::exchange(current_, peek_second()); }

bool Scanner::accept(std::string_view spelling) {
  if (peek() != spelling) return false;
  next();
  return true;
}

void Scanner::expect(std::string_view spelling) {
  if (!accept(spelling)) expected(fmt::format("`{}`", spelling));
}

void Scanner::expect_end() const {
  if (peek().kind != Token::Kind::End) expected("the end of the text");
}

std::string Scanner::name(std::string_view what) {
  if (!peek().is_name()) expected(what);
  return next().name();
}

void Scanner::skip_brackets() {
  auto opens = [](const Token& token) { return token == "(" || token == "[" || token == "{"; };
  if (!opens(peek())) expected("an opening bracket");
  const size_t start = next().position;
  for (int64_t open = 1; open > 0;) {
    const Token token = next();
    if (token.kind == Token::Kind::End) fail_at(start, "this bracket is not closed");
    if (opens(token)) ++open;
    if (token == ")" || token == "]" || token == "}") --open;
  }
}

void Scanner::fail_at(size_t position, std::string_view message) const {
  const std::string_view before = text_.substr(0, position);
  const size_t column = position - (before.rfind('\n') + 1);
  const size_t lead = std::min(column, most_context);
  std::string line(text_.substr(position - lead, lead + most_context));
  line.resize(std::min(line.find('\n'), line.size()));
  // The text may be any file: keep the message printable, and the caret in line.
  std::ranges::replace_if(line, [](char c) { return c < ' ' || c > '~'; }, ' ');
  throw PlacedError(fmt::format("line {}, column {}: {}\n{}\n{}^",
                                std::ranges::count(before, '\n') + 1, column + 1, message, line,
                                std::string(lead, ' ')));
}

void Scanner::expected(std::string_view what) const {
  const std::string found = peek().kind == Token::Kind::End
                                ? "the end of the text"
                                : fmt::format("`{}`", peek().text.substr(0, most_context));
  fail_at(position(), fmt::format("expected {}, but found {}", what, found));
}

void Scanner::Nesting::deepen() {
  if (scanner_.depth_ >= most_depth) {
    scanner_.fail_at(scanner_.position(), "the text is nested too deeply");
  }
  ++scanner_.depth_;
}

}  // namespace supple::text

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.h"

namespace supple::text {

struct Token {
  enum class Kind : uint8_t { End, Word, Number, String, Macro, Sign };

  Kind kind = Kind::End;
  /// As it is written, so a string has its quotes and equals no keyword.
  std::string_view text;
  size_t position = 0;

  bool is_name() const { return kind == Kind::Word || kind == Kind::String; }
  bool operator==(std::string_view spelling) const { return text == spelling; }
  /// A word, or what a string holds.
  std::string name() const;
};

/// Reads tokens on demand, so that a parser can go back to any position.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), current_(scan(0)) {}

  const Token& peek() const { return current_; }
  Token peek_second() const { return scan(current_.position + current_.text.size()); }
  size_t position() const { return current_.position; }
  void seek(size_t position) { current_ = scan(position); }

  Token next();
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  void expect_end() const;
  std::string name(std::string_view what);
  /// Passes an opening bracket, and all up to the one that closes it.
  void skip_brackets();

  /// Calls `item` for each of those between the brackets, which commas separate.
  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    rest_of_list(close, item);
  }
  template <class Item>
  void rest_of_list(std::string_view close, const Item& item) {
    while (!accept(close)) {
      item();
      if (!accept(",") && peek() != close) expected(fmt::format("`,` or `{}`", close));
    }
  }

  /// These throw an Error with the line, the column and a caret.
  [[noreturn]] void fail_at(size_t position, std::string_view message) const;
  [[noreturn]] void expected(std::string_view what) const;

  /// Runs `action`, and places at `position` any Error of it that has no place yet.
  template <class Action>
  decltype(auto) at(size_t position, const Action& action) const {
    try {
      return action();
    } catch (const PlacedError&) {
      throw;
    } catch (const Error& error) {
      fail_at(position, error.what());
    }
  }

  /// Counts levels of nesting while it lives, so that no text can overflow the stack.
  class Nesting {
   public:
    explicit Nesting(Scanner& scanner) : scanner_(scanner), outer_(scanner.depth_) { deepen(); }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { scanner_.depth_ = outer_; }

    void deepen();

   private:
    Scanner& scanner_;
    int64_t outer_;
  };

 private:
  struct PlacedError : Error {
    using Error::Error;
  };

  Token scan(size_t position) const;

  std::string_view text_;
  Token current_;
  int64_t depth_ = 0;
};

}  // namespace supple::text

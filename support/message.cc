#include "support/message.h"

#include <string_view>

namespace supple {

std::string escape_braces(const std::string& text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == '{' || c == '}' ? 2 : 1, c);
  return escaped;
}

std::string fill_in(const std::string& message, std::span<const std::string> values) {
  std::string text;
  size_t next = 0;
  for (size_t i = 0; i < message.size(); ++i) {
    const std::string_view pair = std::string_view(message).substr(i, 2);
    const bool filled = pair == "{}" && next < values.size();
    text += filled ? values[next++] : message.substr(i, 1);
    if (filled || pair == "{{" || pair == "}}") ++i;
  }
  return text;
}

}  // namespace supple

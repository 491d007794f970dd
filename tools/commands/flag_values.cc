#include "tools/commands/flag_values.h"

#include <cctype>
#include <charconv>

namespace supple::tools {
namespace {

template <class T>
std::optional<T> parse_number(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> items;
  for (char c : list) {
    if (items.empty()) items.emplace_back();
    if (c == ',') {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  return items;
}

std::optional<int64_t> parse_size(std::string_view text) {
  return text.starts_with('-') ? std::nullopt : parse_number<int64_t>(text);
}

std::optional<std::vector<int64_t>> parse_sizes(const std::string& text) {
  std::vector<int64_t> sizes;
  for (const std::string& item : split_at_commas(text)) {
    const std::optional<int64_t> size = parse_size(item);
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes.empty() ? std::nullopt : std::optional(sizes);
}

std::optional<Interval> parse_range(std::string_view text) {
  const size_t dots = text.find("..");
  const std::string_view low = text.substr(0, dots);
  const std::string_view high = dots == std::string_view::npos ? text : text.substr(dots + 2);
  const Interval range{parse_size(low), parse_size(high)};
  if ((!range.low && !low.empty()) || (!range.high && !high.empty())) return std::nullopt;
  if ((!range.low && !range.high) || range.low > range.high.value_or(INT64_MAX))
    return std::nullopt;
  return range;
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const auto last = static_cast<char>(std::toupper(static_cast<unsigned char>(text.back())));
  const size_t unit = std::string_view("KMG").find(last);
  if (unit == std::string_view::npos) return parse_size(text);
  const size_t shift = 10 * (unit + 1);
  const std::optional<int64_t> count = parse_size(text.substr(0, text.size() - 1));
  return count && *count <= INT64_MAX >> shift ? std::optional(*count << shift) : std::nullopt;
}

std::optional<double> parse_real(std::string_view text) { return parse_number<double>(text); }

std::string range_text(const Interval& range) {
  auto end = [](std::optional<int64_t> value) { return value ? std::to_string(*value) : ""; };
  return range.low && range.low == range.high ? end(range.low)
                                              : end(range.low) + ".." + end(range.high);
}

}  // namespace supple::tools

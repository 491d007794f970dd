// Reads, merges and writes the files of tuning records.

#include "lowering/tuning/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "support/error.h"
#include "support/host/file.h"
#include "support/wrong_files.h"

namespace supple::tuning {
namespace {

constexpr std::string_view format_name = "supple-tuning";
constexpr int64_t format_version = 1;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr size_t digest_digits = 16;
/// More of either would only make a compile slow.
constexpr size_t most_variants_read = 16;
constexpr size_t most_factors = 16;

template <class T>
std::optional<T> parse_number(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// One line, without its comment.
class Words {
 public:
  explicit Words(std::string_view line) : rest_(line.substr(0, line.find('#'))) {}

  /// Empty at the end. `*` and `<=` are words even without blanks around them.
  std::string_view peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    if (rest_.starts_with("<=")) return rest_.substr(0, 2);
    return rest_.substr(0, std::max<size_t>(rest_.find_first_of(" \t*<"), 1));
  }

  std::string_view take() {
    const std::string_view word = peek();
    rest_.remove_prefix(word.size());
    return word;
  }

  bool accept(std::string_view word) { return peek() == word && !take().empty(); }

  int64_t take_count(std::string_view what) {
    const std::optional<int64_t> count = parse_number<int64_t>(peek());
    if (count.value_or(-1) < 0) expected(what);
    take();
    return *count;
  }

  [[noreturn]] void expected(std::string_view what) {
    if (peek().empty()) fail("expected {}, but the line ends", what);
    fail("expected {}, but found \"{}\"", what, peek().substr(0, 40));
  }

 private:
  std::string_view rest_;
};

void parse_version(Words& words) {
  const int64_t version = words.take_count("the format's version");
  if (version != format_version) {
    fail("the records have version {}, but this release reads version {}", version, format_version);
  }
}

std::string parse_digest(Words& words) {
  if (words.peek().size() != digest_digits ||
      words.peek().find_first_not_of("0123456789abcdef") != std::string_view::npos) {
    words.expected("16 hexadecimal digits");
  }
  return std::string(words.take());
}

RecordKey parse_key(Words& words) {
  RecordKey key{parse_digest(words)};
  if (words.peek().empty()) words.expected("a target, such as x86_64/znver3");
  key.target = words.take();
  return key;
}

Settings parse_settings(Words& words) {
  Settings settings;
  if (words.accept("default")) return settings;
  do {
    const std::string_view word = words.peek();
    const size_t split = word.find('=');
    if (split == std::string_view::npos || split == 0 || split + 1 == word.size())
      words.expected("KNOB=VALUE or \"default\"");
    const std::string knob(words.take().substr(0, split));
    // Another release may have values that are not integers.
    const std::optional<int64_t> value = parse_number<int64_t>(word.substr(split + 1));
    if (value && !settings.emplace(knob, *value).second) fail("\"{}\" is set twice", knob);
  } while (words.peek().find('=') != std::string_view::npos);
  return settings;
}

Variant parse_variant(Words& words) {
  Variant variant{parse_settings(words)};
  if (!words.accept("if")) return variant;
  do {
    const std::optional<int64_t> number =
        words.peek().starts_with('s') ? parse_number<int64_t>(words.peek().substr(1)) : -1;
    if (number.value_or(-1) < 0) words.expected("a symbol, such as s0");
    words.take();
    variant.symbols.push_back(*number);
  } while (words.accept("*"));
  if (variant.symbols.size() > most_factors) fail("a product has at most {} symbols", most_factors);
  if (!words.accept("<=")) words.expected("\"<=\"");
  variant.limit = words.take_count("a size");
  return variant;
}

Trial parse_trial(Words& words) {
  if (words.accept("wrong")) return {};
  if (!words.accept("builds")) words.expected("\"builds\" or \"wrong\"");
  Trial trial{words.take_count("a count")};
  if (!words.accept("ratios")) words.expected("\"ratios\"");
  do {
    const double ratio = parse_number<double>(words.peek()).value_or(-1);
    if (!std::isfinite(ratio) || ratio < 0) words.expected("a ratio");
    words.take();
    trial.ratios.push_back(ratio);
  } while (!words.peek().empty());
  return trial;
}

void parse_entry(Words& words, Record& record) {
  if (words.accept("use")) {
    if (!record.rule.empty() && record.rule.back().symbols.empty())
      fail("this variant can never run, since the one before it has no \"if\"");
    if (record.rule.size() == most_variants_read)
      fail("a kernel has at most {} variants", most_variants_read);
    record.rule.push_back(parse_variant(words));
  } else if (words.accept("conditions")) {
    record.conditions = parse_digest(words);
  } else if (words.accept("tried")) {
    const Settings settings = parse_settings(words);
    record.trials[settings] = parse_trial(words);
  } else {
    words.expected("\"kernel\", \"use\", \"conditions\" or \"tried\"");
  }
}

std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

void parse_records(std::string_view text, const std::string& path, Records& records) {
  with_context(path, [&] { refuse_all_but_text(text); });
  std::vector<std::pair<RecordKey, Record>> found;
  bool has_version = false;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    const std::string origin = fmt::format("{}: line {}", path, number);
    Words words(line);
    // Files that were joined end to end have several version lines.
    const bool is_version = words.accept(format_name);
    with_context(origin, [&] {
      if (is_version) {
        parse_version(words);
        has_version = true;
      } else if (words.peek().empty()) {
        return;
      } else if (!has_version) {
        fail("these are not tuning records, which begin with \"{} {}\"", format_name,
             format_version);
      } else if (words.accept("kernel")) {
        found.emplace_back(parse_key(words), Record{.origin = origin});
      } else if (found.empty()) {
        words.expected("\"kernel\"");
      } else {
        parse_entry(words, found.back().second);
      }
      if (!words.peek().empty()) words.expected("the end of the line");
    });
    if (!found.empty() && !is_version && !line.empty()) (found.back().second.text += line) += '\n';
  }
  if (!has_version) fail("{}: it is empty, and not a file of tuning records", path);
  for (auto& [key, record] : found) {
    if (!record.rule.empty() || records[key].rule.empty()) records[key] = std::move(record);
  }
}

}  // namespace

Records read_records(const std::vector<std::string>& paths) {
  Records records;
  for (const std::string& path : paths) parse_records(read_file(path), path, records);
  return records;
}

Records read_earlier_records(const std::filesystem::path& path) {
  std::error_code is_missing;
  if (std::filesystem::file_size(path, is_missing) == 0 || is_missing) return {};
  return read_records({path.string()});
}

void update_records(const std::filesystem::path& path,
                    const std::map<RecordKey, std::string>& texts) {
  Records records = read_earlier_records(path);
  for (const auto& [key, text] : texts) records[key].text = text;
  std::string all = fmt::format("{} {}\n", format_name, format_version);
  for (const auto& [key, record] : records) all += "\n" + record.text;
  write_file(path, all);
}

std::string to_text(const RecordKey& key, const Record& record,
                    const std::vector<std::string>& comments) {
  std::string text = fmt::format("kernel {} {}\n", key.structure, key.target);
  for (std::string comment : comments) {
    // Names come from models, and may hold anything.
    std::ranges::replace_if(comment, [](unsigned char c) { return c < ' '; }, ' ');
    text += fmt::format("  # {}\n", comment);
  }
  for (const auto& [settings, symbols, limit] : record.rule) {
    text += "  use " + to_text(settings);
    if (!symbols.empty()) text += fmt::format(" if s{} <= {}", fmt::join(symbols, "*s"), limit);
    text += '\n';
  }
  if (!record.trials.empty()) text += fmt::format("  conditions {}\n", record.conditions);
  for (const auto& [settings, trial] : record.trials) {
    text += trial.builds == 0
                ? fmt::format("  tried {} wrong\n", to_text(settings))
                : fmt::format("  tried {} builds {} ratios {:.3f}\n", to_text(settings),
                              trial.builds, fmt::join(trial.ratios, " "));
  }
  return text;
}

std::string to_text(const Settings& settings) {
  std::string text;
  for (const auto& [knob, value] : settings)
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", knob, value);
  return text.empty() ? "default" : text;
}

std::string digest(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const unsigned char c : text) hash = (hash ^ c) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

}  // namespace supple::tuning

// Parses a shape log, and picks buckets from the histogram of each symbol's sizes. Without padding
// it takes the most frequent sizes. With padding, dynamic programming finds the buckets that
// minimise the sum of the padded sizes over all calls.

#include <algorithm>
#include <charconv>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

#include "support/wrong_files.h"
#include "transforms/buckets.h"

namespace supple {
namespace {

constexpr std::string_view blanks = " \t\r";

void skip_blanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
}

/// Cuts off what comes before the first of `ends`.
std::string_view take_until(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(taken.size());
  return taken;
}

std::string take_name(std::string_view& line) {
  if (!line.starts_with('"')) return std::string(take_until(line, "= \t\r"));
  line.remove_prefix(1);
  std::string name(take_until(line, "\"\\"));
  while (line.size() > 1 && line[0] == '\\') {
    const char escaped = line[1];
    if (escaped != 'n' && escaped != '"' && escaped != '\\') fail("\\{} is no escape", escaped);
    name += escaped == 'n' ? '\n' : escaped;
    line.remove_prefix(2);
    name += take_until(line, "\"\\");
  }
  if (!line.starts_with('"')) fail("a quoted name does not end");
  line.remove_prefix(1);
  return name;
}

SymbolValues parse_call(std::string_view line) {
  SymbolValues call;
  for (; !line.empty(); skip_blanks(line)) {
    const std::string name = take_name(line);
    if (name.empty() || !line.starts_with('=')) fail("expected NAME=SIZE, such as batch=4");
    const std::string_view digits = take_until(line, blanks).substr(1);
    int64_t size = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), size);
    if (error != std::errc() || end != digits.end() || size < 0) {
      fail("{} has the size \"{}\", which is no whole number of 0 or more", name, digits);
    }
    if (!call.emplace(name, size).second) fail("{} is given twice", name);
  }
  return call;
}

/// How many calls had each size.
using Histogram = std::map<int64_t, int64_t>;

std::vector<int64_t> most_frequent(const Histogram& calls, int64_t count) {
  std::vector<int64_t> sizes;
  for (const auto& [size, times] : calls) sizes.push_back(size);
  std::ranges::stable_sort(sizes, std::greater(), [&](int64_t size) { return calls.at(size); });
  sizes.resize(count);
  std::ranges::sort(sizes);
  return sizes;
}

/// The buckets for which the sum of all padded sizes is least. The largest size is always one.
std::vector<int64_t> least_padded(const Histogram& calls, int64_t count) {
  // Entry i of both describes the i smallest sizes.
  std::vector<int64_t> largest{0};
  std::vector<double> calls_up_to{0};
  for (const auto& [size, times] : calls) {
    largest.push_back(size);
    calls_up_to.push_back(calls_up_to.back() + static_cast<double>(times));
  }
  const int64_t all = std::ssize(calls);
  constexpr double endless = std::numeric_limits<double>::infinity();
  std::vector<double> work(all + 1, endless);
  work[0] = 0;
  // For each number of buckets and of sizes: how many of the sizes go to buckets before the last.
  std::vector<std::vector<int64_t>> cuts(count, std::vector<int64_t>(all + 1));
  for (std::vector<int64_t>& cut : cuts) {
    const std::vector<double> before = std::exchange(work, std::vector(all + 1, endless));
    // Divide and conquer: the best cut is monotonic, so the middle entry's bounds both halves.
    const std::function<void(int64_t, int64_t, int64_t, int64_t)> solve =
        [&](int64_t first, int64_t last, int64_t earliest, int64_t latest) {
          if (first > last) return;
          const int64_t end = std::midpoint(first, last);
          cut[end] = earliest;
          for (int64_t below = earliest; below <= std::min(latest, end - 1); ++below) {
            const double total = before[below] + (calls_up_to[end] - calls_up_to[below]) *
                                                     static_cast<double>(largest[end]);
            if (total >= work[end]) continue;
            work[end] = total;
            cut[end] = below;
          }
          solve(first, end - 1, earliest, cut[end]);
          solve(end + 1, last, cut[end], latest);
        };
    solve(1, all, 0, all);
  }
  std::vector<int64_t> sizes(count);
  for (int64_t i = count - 1, end = all; i >= 0; end = cuts[i--][end]) sizes[i] = largest[end];
  return sizes;
}

/// How many buckets each symbol gets. They are dealt out in turn, up to `most_variants`.
std::map<std::string, int64_t> share_variants(const std::map<std::string, Histogram>& seen,
                                              int64_t count) {
  std::map<std::string, int64_t> shares;
  for (const auto& [name, calls] : seen) shares[name] = 1;
  int64_t variants = 1;
  for (int64_t round = 2; round <= std::min(count, most_variants); ++round) {
    for (auto& [name, share] : shares) {
      const int64_t grown = variants / share * (share + 1);
      if (share == std::ssize(seen.at(name)) || grown > most_variants) continue;
      variants = grown;
      ++share;
    }
  }
  return shares;
}

}  // namespace

std::vector<SymbolValues> parse_shape_log(std::string_view text) {
  refuse_all_but_text(text);
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::vector<SymbolValues> calls;
  for (int64_t number = 1; !text.empty(); ++number) {
    std::string_view line = take_until(text, "\n");
    if (!text.empty()) text.remove_prefix(1);
    skip_blanks(line);
    if (line.empty() || line.starts_with('#')) continue;
    calls.push_back(with_context(fmt::format("line {}", number), [&] { return parse_call(line); }));
  }
  return calls;
}

std::map<std::string, std::vector<int64_t>> choose_buckets(const std::vector<SymbolValues>& log,
                                                           int64_t count, bool pad) {
  if (count < 1) fail("the number of buckets must be at least 1, not {}", count);
  std::map<std::string, Histogram> seen;
  for (const SymbolValues& call : log) {
    for (const auto& [name, size] : call) {
      if (size > 0 && !is_reserved_name(name)) ++seen[name][size];
    }
  }
  if (seen.empty()) fail("the shape log holds no size above 0 to choose buckets from");
  const auto is_fixed = [](const auto& entry) { return entry.second.size() == 1; };
  if (pad && !std::ranges::all_of(seen, is_fixed)) std::erase_if(seen, is_fixed);

  std::map<std::string, std::vector<int64_t>> buckets;
  for (const auto& [name, share] : share_variants(seen, count)) {
    buckets[name] = (pad ? least_padded : most_frequent)(seen.at(name), share);
  }
  return buckets;
}

}  // namespace supple

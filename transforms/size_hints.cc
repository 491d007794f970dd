// Turns ranges, buckets and expected sizes into guesses at each symbol. All default sizes are here.

#include "transforms/size_hints.h"

#include <algorithm>
#include <array>
#include <set>

#include "arith/measures.h"
#include "ir/ops/layers.h"

namespace supple {
namespace {

constexpr int64_t default_batch_size = 1;
/// Of an image's side or a sequence's length.
constexpr int64_t default_length = 224;
constexpr int64_t least_nominal_size = 128;
/// Stands for the top of an open range.
constexpr int64_t very_large_size = 1 << 16;
/// Multiples of a symbol's least size.
constexpr std::array<int64_t, SizeHints::spread_count> spread_factors{1, 4, 16, 64, 224, 640};

std::set<std::string> find_batch_symbols(const Block& body) {
  std::set<std::string> batches;
  std::set<std::string> sides;
  const auto add = [](std::set<std::string>& names, const Dim& size) {
    names.insert(size.symbols().begin(), size.symbols().end());
  };
  for (const Var& input : body.params) {
    if (input.is_tensor() && input.tensor().rank() > 0) add(batches, input.tensor().shape[0]);
  }
  for_each_binding(body, [&](const Binding& binding) {
    if (!binding.op.is<ops::Conv>()) return;
    const Shape& image = binding.args[0].tensor().shape;
    add(batches, image[0]);
    for (size_t axis = 2; axis < image.size(); ++axis) add(sides, image[axis]);
  });
  for (const std::string& name : sides) batches.erase(name);
  return batches;
}

template <class Value>
Value entry_or_empty(const std::map<std::string, Value>& entries, const std::string& name) {
  const auto found = entries.find(name);
  return found == entries.end() ? Value() : found->second;
}

int64_t median_size(std::vector<int64_t> sizes) {
  std::ranges::sort(sizes);
  return sizes[(sizes.size() - 1) / 2];
}

double at_least_one_if_varying(const Dim& size, double value) {
  return size.constant() ? value : std::max(value, 1.0);
}

}  // namespace

SizeHints::SizeHints(const Function& function, const ExpectedSizes& expected, const Ranges& ranges,
                     const Buckets& buckets) {
  const std::set<std::string> batches = find_batch_symbols(*function.body);
  for (const Dim& size : function.body->binds) {
    const std::string& name = size.name();
    hints_[name] = make_hint(entry_or_empty(expected, name), entry_or_empty(buckets.sizes, name),
                             entry_or_empty(ranges, name), batches.contains(name));
  }
}

SizeHints::Hint SizeHints::make_hint(const std::vector<int64_t>& expected,
                                     const std::vector<int64_t>& buckets, const Interval& range,
                                     bool is_batch) {
  const auto in_range = [&](int64_t size) {
    const int64_t least = std::max<int64_t>(range.low.value_or(1), 1);
    return std::max<int64_t>(std::min(std::max(size, least), range.high.value_or(INT64_MAX)), 1);
  };
  const int64_t usual = is_batch ? default_batch_size : default_length;
  const std::vector<int64_t>& seen = expected.empty() ? buckets : expected;
  const int64_t median = seen.empty() ? 0 : median_size(seen);
  const int64_t most_seen = seen.empty() ? 0 : in_range(std::ranges::max(seen));
  return {.typical = in_range(seen.empty() ? usual : median),
          // A bucket's calls run its own variant, so the symbolic code need not prepare for them.
          .large = in_range(expected.empty() ? usual : std::max(usual, median)),
          .nominal = in_range(std::max(least_nominal_size, median)),
          .largest = in_range(std::max(very_large_size, most_seen)),
          .least = in_range(1),
          .most_seen = most_seen,
          .is_batch = is_batch};
}

SizeHints::Hint SizeHints::hint_of(const std::string& name) const {
  static constexpr Hint unknown{.typical = default_length,
                                .large = default_length,
                                .nominal = least_nominal_size,
                                .largest = very_large_size,
                                .least = 1,
                                .most_seen = 0,
                                .is_batch = false};
  const Dim whole = whole_of(name);
  if (const std::optional<int64_t> most = whole.constant())
    return make_hint({*most}, {}, {0, most}, false);
  const auto found = hints_.find(whole.name());
  return found == hints_.end() ? unknown : found->second;
}

double SizeHints::guess(const Dim& size, int64_t Hint::* which) const {
  const auto value_of = [&](const std::string& name) {
    return static_cast<double>(hint_of(name).*which);
  };
  return at_least_one_if_varying(size, arith::approximate(size, value_of));
}

double SizeHints::guess(const Shape& shape, int64_t Hint::* which) const {
  double count = 1;
  for (const Dim& size : shape) count *= guess(size, which);
  return count;
}

bool SizeHints::has_batch(const Dim& size) const {
  return std::ranges::any_of(size.symbols(),
                             [&](const std::string& name) { return hint_of(name).is_batch; });
}

std::vector<int64_t> SizeHints::spread(const std::string& name) const {
  const Hint hint = hint_of(name);
  std::vector<int64_t> sizes;
  for (const int64_t factor : spread_factors)
    sizes.push_back(hint.least > hint.largest / factor ? hint.largest : hint.least * factor);
  if (hint.most_seen > 0) {
    *std::lower_bound(sizes.begin(), sizes.end() - 2, hint.typical) = hint.typical;
    sizes.back() = std::max(sizes.back(), hint.most_seen);
  }
  return sizes;
}

SizeHints SizeHints::renamed(const Shape& from, const Shape& to) const {
  SizeHints result;
  for (size_t i = 0; i < from.size(); ++i) result.hints_[to[i].name()] = hint_of(from[i].name());
  return result;
}

double approximate_size(const Dim& size, const SymbolValues& values) {
  const auto value_of = [&](const std::string& name) {
    return static_cast<double>(values.at(name));
  };
  return at_least_one_if_varying(size, arith::approximate(size, value_of));
}

}  // namespace supple

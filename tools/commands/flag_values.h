#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "arith/analyzer.h"

namespace supple::tools {

std::vector<std::string> split_at_commas(const std::string& list);

// Each of these gives nothing unless all of `text` has the right form.

/// A whole number of 0 or more.
std::optional<int64_t> parse_size(std::string_view text);
/// "1,4,8"
std::optional<std::vector<int64_t>> parse_sizes(const std::string& text);
/// "1..64", "1..", "..64" or "8"; never an empty range.
std::optional<Interval> parse_range(std::string_view text);
/// A size, which K, M or G may follow for powers of 1024.
std::optional<int64_t> parse_bytes(std::string_view text);
std::optional<double> parse_real(std::string_view text);

/// What `parse_range` reads.
std::string range_text(const Interval& range);

}  // namespace supple::tools

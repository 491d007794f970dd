#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "arith/analyzer.h"
#include "ir/function.h"

/// Passes that use what the caller knows about the sizes of the inputs.
namespace supple {

/// Specialises the function to these sizes, which replace the symbols in its signature too.
Function bind_symbols(const Function& function, const SymbolValues& values);

using Ranges = std::map<std::string, Interval>;
/// Checks on entry that each symbol is in its range, which is a fact from then on.
Function declare_ranges(const Function& function, const Ranges& ranges);

struct Buckets {
  /// The sizes to specialise for, by symbol. Each combination gets a variant.
  std::map<std::string, std::vector<int64_t>> sizes;
  /// Whether other sizes are rounded up to the next bucket, and the results trimmed.
  bool pad = false;
  /// What fills the padding, by input name. It is 0 by default.
  std::map<std::string, double> pad_values;
  /// Pads even where that may change the results, as for a model that masks the padding.
  bool trust_padding = false;
};

/// How many combinations of sizes `Buckets` may have.
inline constexpr int64_t most_variants = 64;

/// Adds variants in which the symbols are constants, and branches that pick a variant or fall back
/// to the symbolic code. The signature does not change. Throws Error, naming the operator, if
/// padding is neither trusted nor proved to keep the results.
Function add_buckets(const Function& function, const Buckets& buckets);

/// Gives the sizes of each call in a shape log. A line of the log reads `batch=4 seq=17`.
std::vector<SymbolValues> parse_shape_log(std::string_view text);

/// Picks at most `count` buckets for each symbol, and at most `most_variants` combinations: the
/// most frequent sizes, or with `pad` those that minimise the total padded size. With `pad`, a
/// symbol that never varies gets no buckets, unless no symbol varies.
std::map<std::string, std::vector<int64_t>> choose_buckets(const std::vector<SymbolValues>& log,
                                                           int64_t count, bool pad);

}  // namespace supple

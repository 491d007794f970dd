#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/function.h"
#include "transforms/buckets.h"

namespace supple {

/// By symbol, sizes that calls are expected to have: one example, or one for each call of a log.
using ExpectedSizes = std::map<std::string, std::vector<int64_t>>;

/// Guesses at the values of the symbols, for decisions that bear only on speed.
///
/// A model is compiled once for all sizes, and an example is often far smaller than real inputs. So
/// only a range, which calls must respect, can lower `large` and `nominal`. Every guess is within
/// the symbol's range. The guess for a shape is its number of elements.
class SizeHints {
 public:
  /// Knows nothing of any symbol.
  SizeHints() = default;
  /// For the symbols of the function's inputs. One without expected sizes takes those of its
  /// buckets, and otherwise a default: 1 for a batch size, and 224 for any other.
  explicit SizeHints(const Function& function, const ExpectedSizes& expected = {},
                     const Ranges& ranges = {}, const Buckets& buckets = {});

  /// In the median call.
  double typical(const Dim& size) const { return guess(size, &Hint::typical); }
  double typical(const Shape& shape) const { return guess(shape, &Hint::typical); }
  /// The median expected size, but at least the default. Use it to decide whether to add a path
  /// for large inputs, which a branch skips at run time for small ones.
  double large(const Dim& size) const { return guess(size, &Hint::large); }
  double large(const Shape& shape) const { return guess(shape, &Hint::large); }
  /// The typical size, but with every symbol at least 128, even a batch size. Use it to compare
  /// amounts of work or memory: what grows with one more symbol then counts as more.
  double nominal(const Dim& size) const { return guess(size, &Hint::nominal); }
  double nominal(const Shape& shape) const { return guess(shape, &Hint::nominal); }
  /// With every symbol at the top of its range, or at a very large size if that is open.
  double largest(const Dim& size) const { return guess(size, &Hint::largest); }

  /// Whether it depends on a batch size: a symbol in the first axis of an input or of a
  /// convolution's image, along which no convolution slides. Whatever the hints, that may be 1.
  bool has_batch(const Dim& size) const;

  static constexpr size_t spread_count = 6;
  /// That many sizes of a symbol, from small to large, with the typical one if it is known.
  std::vector<int64_t> spread(const std::string& name) const;

  /// The hints of the symbols `from`, under the names `to`.
  SizeHints renamed(const Shape& from, const Shape& to) const;

 private:
  struct Hint {
    int64_t typical;
    int64_t large;
    int64_t nominal;
    int64_t largest;
    int64_t least;
    /// The largest size of a hint or a bucket, or 0 if there is none.
    int64_t most_seen;
    bool is_batch;
  };

  static Hint make_hint(const std::vector<int64_t>& expected, const std::vector<int64_t>& buckets,
                        const Interval& range, bool is_batch);
  Hint hint_of(const std::string& name) const;
  double guess(const Dim& size, int64_t Hint::* which) const;
  double guess(const Shape& shape, int64_t Hint::* which) const;

  std::map<std::string, Hint> hints_;
};

/// A size in floating point, where it can't overflow. One that varies counts as at least 1.
/// `values` must hold every symbol.
double approximate_size(const Dim& size, const SymbolValues& values);

}  // namespace supple

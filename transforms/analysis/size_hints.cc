#include "transforms/analysis/size_hints.h"

#include <algorithm>

#include "arith/measures.h"

namespace supple {

constexpr int64_t typical_size = 128;

double estimate(const Dim& size, const SymbolValues& known) {
  const double value = arith::approximate(size, [&](const std::string& name) {
    return static_cast<double>(known.contains(name) ? known.at(name) : typical_size);
  });
  return size.constant() ? value : std::max(value, 1.0);
}

double estimate(const Shape& shape) {
  double count = 1;
  for (const Dim& size : shape) count *= estimate(size);
  return count;
}

namespace {

double estimate_with_all(const Dim& size, int64_t value) {
  SymbolValues values;
  for (const std::string& name : size.symbols()) values[name] = value;
  return estimate(size, values);
}

}  // namespace

double estimate_side(const Dim& size) {
  constexpr int64_t typical_image_size = 224;
  return estimate_with_all(size, typical_image_size);
}

double estimate_small(const Dim& size) { return estimate_with_all(size, 1); }

}  // namespace supple

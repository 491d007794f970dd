#pragma once

#include <random>
#include <string>
#include <vector>

#include "transforms/buckets.h"

/// Random inputs to test a model on.
namespace supple {

/// Floats in [-1, 1), and 0 or 1 otherwise.
Tensor random_tensor(DType dtype, std::vector<int64_t> shape, std::mt19937& generator);

/// Draws sizes that are small, since the interpreter is slow, unless the model refuses those.
class SizeDrawer {
 public:
  SizeDrawer(const Ranges& ranges, const Buckets& buckets, uint32_t seed, int64_t reach = 32)
      : ranges_(ranges), buckets_(buckets), generator_(seed), reach_(reach) {}

  SymbolValues draw(const std::vector<std::string>& symbols);
  /// Makes later draws try larger sizes, and also equal ones, as two symbols for one batch need.
  void note_refusal();

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(generator_() % limit); }
  int64_t draw(const std::string& name);

  const Ranges& ranges_;
  const Buckets& buckets_;
  std::mt19937_64 generator_;
  int64_t reach_;
  bool favours_least_ = false;
};

}  // namespace supple

#pragma once

#include <unordered_map>

#include "arith/analyzer.h"
#include "ir/type.h"

namespace supple {

/// Compares sums of sizes term by term. That is quick, where a solver would be slow and often fail.
class SizeOrder {
 public:
  /// Whether `a >= b` plainly holds for all values of the symbols.
  bool covers(const Dim& a, const Dim& b);
  /// `sizes`, less those that another covers.
  Shape keep_largest(const Shape& sizes);

 private:
  bool covers(const Term& a, const Term& b);
  bool holds(const Cond& condition);

  Analyzer no_facts_;
  std::unordered_map<Cond, bool> known_;
};

}  // namespace supple

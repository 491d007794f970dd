#pragma once

#include <gtest/gtest.h>

#include <ostream>

#include "arith/analyzer.h"

namespace supple {

// GoogleTest finds these by their name.
// NOLINTBEGIN(readability-identifier-naming)
inline void PrintTo(const Dim& dim, std::ostream* out) { *out << dim.to_string(); }
inline void PrintTo(const Cond& cond, std::ostream* out) { *out << cond.to_string(); }
// NOLINTEND(readability-identifier-naming)

struct WithSymbols : testing::Test {
  const Dim a = symbol("a"), b = symbol("b"), c = symbol("c");
  const Dim h = symbol("h"), w = symbol("w"), m = symbol("m"), n = symbol("n");
  const Dim i = symbol("i"), j = symbol("j"), k = symbol("k");
  const Dim x = symbol("$x"), y = symbol("$y");
};

}  // namespace supple

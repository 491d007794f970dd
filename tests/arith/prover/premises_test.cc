#include "arith/premises.h"

#include "tests/arith/common.h"

namespace supple {
namespace {

struct Decide : WithSymbols {
  /// Leaves Z3 out, so that it is the procedure itself that is tested.
  bool proves(const Cond& goal) const { return decide(premises, goal, Effort::Quick).proved; }

  SymbolValues counterexample(const Cond& goal) const {
    const Verdict verdict = decide(premises, goal);
    EXPECT_FALSE(verdict.proved);
    return verdict.counterexample.value();
  }

  Dim index(const std::string& name, const Dim& extent) {
    premises.declare_index(symbol(name), extent);
    return symbol(name);
  }

  Dim let(const std::string& name, const Dim& value) {
    premises.define(symbol(name), value);
    return symbol(name);
  }

  Premises premises;
};

TEST_F(Decide, TakesAnOffsetApartByAxes) {
  const Dim image = index("image", n);
  const Dim row = index("row", (h + 1) / 2);
  const Dim column = index("column", w - 2);
  const Dim tap = index("tap", 3);
  const Dim offset = (image * h + 2 * row) * w + column + tap;
  EXPECT_TRUE(proves(lt(offset, n * h * w)));

  const SymbolValues at = counterexample(lt(offset + 1, n * h * w));
  EXPECT_EQ((offset + 1).evaluate(at), (n * h * w).evaluate(at));
}

TEST_F(Decide, KnowsThatAnEvenSplitCoversEachElementOnce) {
  const Dim parts = let("parts", ceil_div(n, 6));
  const auto start = [&](const Dim& part) { return part * (n / parts) + min(part, n % parts); };
  const auto size = [&](const Dim& part) { return n / parts + select(lt(part, n % parts), 1, 0); };
  const Dim p = index("p", parts);
  const Dim q = index("q", parts);
  const Dim first = start(p) + index("i", size(p));
  const Dim second = start(q) + index("j", size(q));
  EXPECT_TRUE(proves(lt(first, n)));
  EXPECT_TRUE(proves(le(size(p), 6)));
  EXPECT_TRUE(proves(eq(p, q) || ne(first, second)));
  EXPECT_EQ(size(p).evaluate(counterexample(le(size(p), 5))), 6);
}

TEST_F(Decide, JoinsTheDigitsOfATransposedOffset) {
  const auto offset = [&](const Dim& flat, const Dim& channel) {
    return (flat / w * c + channel) * w + flat % w;
  };
  const Dim first = offset(index("i", n * w), index("k", c));
  const Dim second = offset(index("j", n * w), index("m", c));
  counterexample(ne(first, second));
  premises.assume(lt(i, j));
  EXPECT_TRUE(proves(ne(first, second)));
}

TEST_F(Decide, WholeVectorsFillARowThatTheyDivide) {
  const Dim vectors = ceil_div(w, 4);
  const Dim item = index("item", n * vectors);
  const Dim offset = item / vectors * w + item % vectors * 4 + index("lane", 4);
  EXPECT_NE(counterexample(lt(offset, n * w)).at("w") % 4, 0);
  premises.assume(eq(w % 4, 0));
  EXPECT_TRUE(proves(lt(offset, n * w)));
}

TEST_F(Decide, FollowsACounterThatWraps) {
  Dim digit = index("i", n);
  for (int step = 0; step < 12; ++step) {
    digit = let("digit" + std::to_string(step), select(eq(digit + 1, n), 0, digit + 1));
  }
  EXPECT_TRUE(proves(lt(digit, n)));
}

TEST_F(Decide, UsesEachCaseOfABroadcast) {
  const Dim at = index("i", select(eq(a, 1), b, a)) * select(eq(b, 1), 0, 1);
  counterexample(lt(at, b));
  premises.assume(eq(a, b) || eq(a, 1) || eq(b, 1));
  EXPECT_TRUE(proves(lt(at, b)));
}

TEST_F(Decide, AMaximumIsOneOfItsValues) {
  premises.define_maximum(k, {n * h, 3 * w, m});
  EXPECT_TRUE(proves(ge(k, n * h) && ge(k, w) && le(k, n * h + 3 * w + m)));
  const SymbolValues at = counterexample(gt(k, m));
  EXPECT_EQ(at.at("k"), at.at("m"));
}

TEST_F(Decide, ACounterexampleSatisfiesEveryPremise) {
  premises.assume(eq(m % 7, 5));
  premises.assume(gt(n, 100'000));
  const SymbolValues at = counterexample(ne(n % 1000, 321));
  EXPECT_EQ(at.at("m") % 7, 5);
  EXPECT_GT(at.at("n"), 100'000);
}

TEST_F(Decide, AllHoldsWhereThePremisesCannot) {
  index("i", m / 4);
  premises.assume(lt(m * m, 16));
  EXPECT_TRUE(proves(eq(n, 3)));
}

TEST_F(Decide, WhatHoldsAtEverySampleIsNotTakenForProved) {
  // The smallest solution is a = 1766319049, b = 226153980.
  EXPECT_FALSE(proves(eq(b, 0) || ne(a * a, 61 * b * b + 1)));
  EXPECT_FALSE(proves(lt(n * m, int64_t{1} << 60)));
  EXPECT_FALSE(proves(ne(n / 1000, 123'456)));
}

}  // namespace
}  // namespace supple

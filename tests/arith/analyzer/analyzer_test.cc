#include "arith/analyzer/solver.h"
#include "tests/arith/common.h"

namespace supple {
namespace {

struct AnalyzerTest : WithSymbols {
  void expect_simplified(const std::vector<std::pair<Dim, Dim>>& rows) const {
    for (const auto& [dim, expected] : rows)
      EXPECT_EQ(facts.simplify(dim), expected) << dim.to_string();
  }

  /// Each must be found true without the solver.
  void expect_obvious(const std::vector<Cond>& conds) const {
    for (const Cond& cond : conds) {
      EXPECT_EQ(facts.simplify(cond), Cond(true)) << cond.to_string();
      EXPECT_EQ(facts.simplify(!cond), Cond(false)) << cond.to_string();
    }
  }

  void expect_bounds(const Dim& dim, std::optional<int64_t> low,
                     std::optional<int64_t> high) const {
    EXPECT_EQ(facts.bounds(dim).low, low) << dim.to_string();
    EXPECT_EQ(facts.bounds(dim).high, high) << dim.to_string();
  }

  Analyzer facts;
};

TEST_F(AnalyzerTest, Ranges) {
  expect_bounds(x, std::nullopt, std::nullopt);
  facts.assume(ge(h + 6, 7));
  facts.assume(ge((w + 1) / 2, 3) && le(w, 20));
  facts.assume(le(a + 2 * b, 9));
  facts.assume(ge(min(m, n), 4) && le(m * n, 40));
  expect_bounds(h, 1, std::nullopt);
  expect_bounds(w, 5, 20);
  expect_bounds(w / 4 - h, std::nullopt, 4);
  expect_bounds(b, 0, 4);
  expect_bounds(2 * a + 4 * b, 0, 18);
  expect_bounds(n, 4, 10);
}

TEST_F(AnalyzerTest, CopiesAreIndependent) {
  Analyzer branch = facts;
  EXPECT_EQ(facts.simplify(min(n, 8)), min(n, 8));
  branch.assume(le(n, 8));
  EXPECT_EQ(branch.simplify(min(n, 8)), n);
  EXPECT_EQ(facts.simplify(min(n, 8)), min(n, 8));
}

TEST_F(AnalyzerTest, IndicesOfAnyExtent) {
  facts.assume(ge(w, 2));
  const Analyzer outside = facts;
  for (const Dim& p : {Dim(7), m, (w + 3) / 4, w - 2, 3 * m * (w - 2)}) {
    SCOPED_TRACE(p.to_string());
    facts = outside;
    facts.declare_index(k, c);
    facts.declare_index(i, n);
    facts.declare_index(j, p);
    const Dim flat = (k * n + i) * p + j;
    expect_simplified({
        {(i * p + j) / p, i},
        {(i * p + j) % p, j},
        {j / p, 0},
        {j % p, j},
        {(p - 1 - j) % p, p - 1 - j},
        {flat / (n * p), k},
        {flat / p % n, i},
        {flat % (n * p), i * p + j},
        {(i * p + j) / (2 * p), i / 2},
        {n * a / n, a},
        {min(j, p - 1), j},
        {select(lt(j, p), a, b), a},
    });
    expect_obvious({lt(j, p + a), lt(i * p + j, n * p), lt(flat, c * n * p), ge(p, 1)});
  }
}

TEST_F(AnalyzerTest, FlatIndices) {
  facts.assume(ge(h, 2) && ge(w, 2));
  const Analyzer outside = facts;
  const std::vector<std::pair<Dim, Dim>> extents = {
      {3, 4}, {a, b}, {(h + 3) / 4, (w + 3) / 4}, {h - 2, w - 2}, {h - 2, 5}};
  for (const auto& [p, q] : extents) {
    SCOPED_TRACE(p.to_string());
    facts = outside;
    facts.declare_index(i, n * p * q);
    facts.declare_index(j, p * q);
    expect_obvious(
        {ge(n, 1), ge(p, 1), ge(q, 1), lt(i / (p * q), n), lt(i / q % p, p), lt(j / q, p)});
    expect_simplified({
        {i / (p * q) * p * q + i / q % p * q + i % q, i},
        {i / q / p % n, i / (p * q)},
        {j / q % p, j / q},
    });
  }
}

TEST_F(AnalyzerTest, TilesAndWindows) {
  facts.declare_index(c, 1);
  facts.declare_index(j, 128);
  facts.declare_index(i, (n + 3) / 4);
  facts.declare_index(k, min(4, n - 4 * i));
  facts.declare_index(a, (h - 3) / 2 + 1);
  facts.declare_index(b, 3);
  expect_simplified({{c, 0}, {(j + 256) / 128, 2}, {(4 * i + k) / 4, i}});
  expect_obvious({lt(j + 128, 512), lt(4 * i, n), lt(4 * i + k, n), lt(2 * a + b, h)});
  facts.assume(le(n, 16));
  expect_bounds(i, 0, 3);
}

TEST_F(AnalyzerTest, Divisibility) {
  facts.assume(eq(n % 4, 0) && eq(h % 32, 0) && ge(h, 1) && eq(a % b, 0) && eq(w / 2 * 2, w));
  expect_simplified({
      {n / 4 * 4, n},
      {n / 4 * 8 * m, 2 * n * m},
      {n % 2, 0},
      {(n * m + 1) % 4, 1},
      {(n + 3) / 4, n / 4},
      {(h + 31) / 32 * 2, h / 32 * 2},
      {a / b * b, a},
      {w % 2, 0},
  });
  expect_bounds(h, 32, std::nullopt);
}

TEST_F(AnalyzerTest, EqualitiesReplaceTheNewestSymbol) {
  for (const Dim& size : {n, m, a}) facts.declare(size);
  facts.assume(le(a, 9) && eq(a % 2, 0) && lt(c, a));
  facts.assume(eq(a, m));
  facts.assume(eq(n, m));
  facts.assume(eq(b, n - 3));
  expect_simplified({{a, n}, {m, n}, {b, n - 3}, {n % 2, 0}});
  expect_bounds(n, 4, 8);
  expect_obvious({lt(c, n)});
}

TEST_F(AnalyzerTest, EqualitiesThatSolveForNoSymbol) {
  facts.assume(eq(min(c, 512), c));
  facts.assume(eq(n * m, k * j));
  facts.assume(eq((h + 1) / 2, (w + 1) / 2));
  facts.assume(eq(2 * a, 3 * b));
  expect_obvious({le(c, 512), eq(2 * n * m * i, 2 * k * j * i), eq(4 * a, 6 * b),
                  eq((h + 1) / 2 * i, (w + 1) / 2 * i)});
  expect_simplified({{min(c, 512), c}});
}

TEST_F(AnalyzerTest, FactsAreRememberedAndCombined) {
  const Cond choice = eq(a, b) || eq(a, 1) || eq(b, 1);
  facts.assume(choice);
  facts.assume(ne(x, 0) && ne(m * n, 0) && le(i, j) && le(j, k));
  expect_obvious({choice, choice || eq(c, 2), ne(x, 0), ge(m, 1), le(i, k)});
  expect_simplified({{x * y / x, y}});
  facts.assume(ge(a, 2));
  facts.assume(ge(b, 2));
  expect_simplified({{a - b, 0}});
}

TEST_F(AnalyzerTest, SamplingSparesTheSolver) {
  facts.assume(eq(h % 32, 0) && ge(h, 1) && eq(c, a * b) && le(m, 1000));
  facts.declare_index(i, n * h);
  const int64_t before = arith::solver_calls();
  for (const Cond& open : {eq(n, m), eq(n, 1), ge(h, 64), lt(i + 1, n * h), eq(m % 8, 0),
                           lt(m, 512), eq(c, 0), eq(min(w, 512), w)}) {
    EXPECT_EQ(facts.decide(open), Answer::Unknown) << open.to_string();
  }
  EXPECT_EQ(arith::solver_calls(), before);
}

TEST_F(AnalyzerTest, SolverSettlesTheRest) {
  const Dim table = min(n, 512);
  facts.assume(eq(table, n) || eq(table, 1) || eq(n, 1));
  facts.assume(eq(2 * a, 2 * c + 4 * b * b));
  const int64_t before = arith::solver_calls();
  EXPECT_TRUE(facts.proves_equal(select(eq(table, 1), n, table), n));
  EXPECT_EQ(facts.decide(gt(n, 512)), Answer::No);
  EXPECT_TRUE(facts.proves(eq(x / 2 + (x + 1) / 2, x)));
  EXPECT_TRUE(facts.proves(ge(x * x + y * y, 2 * x * y)));
  EXPECT_TRUE(facts.proves(!(lt(i, h) && lt(j, m)) || lt(i * m + j, h * m)));
  EXPECT_GT(arith::solver_calls(), before);
}

TEST_F(AnalyzerTest, UnknownIsNeverYes) {
  // Counterexamples exist, but are hard to find.
  EXPECT_FALSE(facts.proves(ne(a * b, 1'000'003 * int64_t{999'983}) || eq(a, 1) || eq(b, 1)));
  EXPECT_FALSE(facts.proves(ne(a * a, 61 * b * b + 1) || eq(b, 0)));
}

TEST_F(AnalyzerTest, SolverGivesUpOnNumberTheory) {
  // True, but a search for a counterexample meets ever larger numbers.
  EXPECT_NE(facts.decide(ne((c * c + 1) % (-3 * c), 0)), Answer::No);
  EXPECT_TRUE(facts.proves(eq(y / 3 + (y + 1) / 3 + (y + 2) / 3, y)));
}

TEST_F(AnalyzerTest, Examples) {
  const Cond fact = eq(3 * a + 7 * b, 1'000'000'013) && gt(a, b) && gt(b, 99'999'999) && gt(m, 4);
  facts.assume(fact);
  const Cond wanted = eq(x + n, -5);
  EXPECT_TRUE((fact && wanted).evaluate(facts.example(wanted).value_or(SymbolValues{})));
  EXPECT_EQ(facts.example(lt(m, 2)), std::nullopt);
}

TEST_F(AnalyzerTest, ContradictionsAreHarmless) {
  facts.assume(gt(n, m));
  facts.assume(gt(m * m, n * n));
  facts.assume(ge(a, 2 * b * b + 1) && ge(b, a * a));
  facts.declare_index(i, 0);
  facts.assume(Cond(false));
  EXPECT_NO_THROW(facts.simplify((n + i) / (m - n) + min(a, b)));
  EXPECT_NO_THROW(facts.decide(eq(n * a, m * b)));
  EXPECT_EQ(facts.example(Cond(true)), std::nullopt);
}

}  // namespace
}  // namespace supple

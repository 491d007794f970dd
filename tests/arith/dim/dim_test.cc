#include <algorithm>
#include <thread>

#include "arith/measures.h"
#include "tests/arith/common.h"

namespace supple {
namespace {

using DimTest = WithSymbols;
using CondTest = WithSymbols;

template <class T>
void expect_same(const std::vector<std::pair<T, T>>& rows) {
  for (const auto& [actual, expected] : rows) EXPECT_EQ(actual, expected);
}

TEST_F(DimTest, PolynomialsHaveOneForm) {
  expect_same<Dim>({
      {(a + b) * (a - b), a * a - b * b},
      {(n + 1) * 2 - n - n, 2},
      {c * (b * a), a * b * c},
      {n * 0, Dim()},
  });
  EXPECT_EQ((b + a).hash(), (a + b).hash());
  EXPECT_NE(a + 1, a + 2);
}

TEST_F(DimTest, DivisionIsTotalAndRoundsDown) {
  expect_same<Dim>({
      {Dim(-7) / 2, -4},
      {Dim(-7) % 2, 1},
      {Dim(7) / -2, -4},
      {Dim(7) % -2, -1},
      {x / 0, 0},
      {x % 0, x},
      {x / 1, x},
      {x % 1, 0},
      {ceil_div(7, 2), 4},
  });
  EXPECT_EQ((n * i / n).evaluate({{"n", 0}, {"i", 5}}), 0);
}

TEST_F(DimTest, DivisionRules) {
  expect_same<Dim>({
      {x / -2, -x / 2},
      {(i % 4 + 8) / 16, 0},
      {(h - 1) / 2 + 1, (h + 1) / 2},
      {(8 * i + j + 9) % 4, (j + 1) % 4},
      {(i * (n + 1) + j) / (n + 1), i + j / (n + 1)},
      {(6 * x + 5) / 4, (3 * x + 2) / 2},
      {(6 * x + 5) % 4, 2 * (3 * x % 2) + 1},
      {(4 * i + j % 4) / 8, i / 2},
      {(x / 3 + 2) / 5, (x + 6) / 15},
      {x / a / b, x / (a * b)},
      {x % (a * b) % a, x % a},
      {x % (a * b) / a, x / a % b},
      {n * i % n, 0},
  });
}

TEST_F(DimTest, StridedWindowsCollapse) {
  Dim size = h;
  for (const int window : {7, 3, 3, 1, 3}) size = (size + window / 2 * 2 - window) / 2 + 1;
  EXPECT_EQ(size, (h + 31) / 32);
}

TEST_F(DimTest, QuotientsAndRemaindersRecombine) {
  const std::vector<std::pair<Dim, Dim>> extents = {
      {3, 4}, {a, b}, {(h + 3) / 4, (w + 3) / 4}, {h - 2, 7}, {h + 1, w - 2}};
  for (const auto& [p, q] : extents) {
    expect_same<Dim>({
        {x / p * p + x % p, x},
        {(x + 5) / q * q * (m + 2) + (x + 5) % q * (m + 2), (x + 5) * (m + 2)},
        {(i / q / p * p + i / q % p) * q * 64 + i % q * 64 + c, 64 * i + c},
        {i / q / p * p * q + i / q % p * q + i % q, i},
    });
    if (p == h - 2) continue;  // The rest holds only if p is not negative.
    expect_same<Dim>({
        {i / (p * q) * p * q + i / q % p * q + i % q, i},
        {i % q + i / q % p * q + i / (p * q) * p * q, i},
        {i / q % p * q + i % q, i % (p * q)},
    });
  }
  EXPECT_EQ((i / 4 * 8 + i % 4).terms().size(), 2);
}

TEST_F(DimTest, Choices) {
  expect_same<Dim>({
      {min(n, n + 1), n},
      {max(n, 0), n},
      {max(n + m, n), n + m},
      {min(a, b), min(b, a)},
      {min(min(a, b), a), min(a, b)},
      {min(min(c, a), b), min(min(b, c), a)},
      {min(min(n, 8), 4), min(n, 4)},
      {min(max(a, b), a), a},
      {select(Cond(true), a, b), a},
      {select(lt(a, b), c, c), c},
      {select(eq(a, 1), 1, a), a},
      {select(ne(a, b), a, b), a},
      {select(lt(a, b), m, n), select(ge(a, b), n, m)},
      {select(lt(a, 4), select(lt(a, 8), m, c), n), select(lt(a, 4), m, n)},
  });
}

TEST_F(DimTest, TheSidesOfACutAddUp) {
  const Analyzer none;
  expect_same<Dim>({
      {none.simplify(min(n, 1) + max(n - 1, 0)), n},
      {none.simplify(c - 3 * min(a, b) - 3 * max(a - b, 0)), c - 3 * a},
      {none.simplify(min(n, 1) + max(n - 2, 0)), min(n, 1) + max(n - 2, 0)},
      {none.simplify(min(a, b) - max(a, b)), min(a, b) - max(a, b)},
  });
}

TEST_F(DimTest, Measures) {
  EXPECT_EQ(arith::count_parts(7, 100), 0);
  EXPECT_EQ(arith::count_parts(n * m + n / 2, 100), 7);
  EXPECT_EQ(arith::count_parts(n * m + n / 2, 4), 4);
  EXPECT_EQ(arith::peak_magnitude(3 * n * m - 5, 100), 305);
  EXPECT_EQ(arith::peak_magnitude(n * n % 7, 100), 10000);
  EXPECT_EQ(arith::peak_magnitude(select(lt(n * n, m), 1, 2), 100), 10001);
}

TEST_F(DimTest, ExtremesDoNotOverflow) {
  for (const Dim& value : {x, x - 5, x + 5, n - m, 3 - n}) {
    EXPECT_EQ(min(value, INT64_MAX), value);
    EXPECT_EQ(max(value, INT64_MIN), value);
    EXPECT_EQ(max(value, INT64_MAX), INT64_MAX);
    EXPECT_EQ(le(value, INT64_MAX), Cond(true));
    EXPECT_EQ(lt(value, INT64_MIN), Cond(false));
    const SymbolValues values = {{"$x", -9}, {"n", 7}, {"m", 2}};
    for (const int64_t extreme : {INT64_MIN, INT64_MIN + 1, INT64_MAX - 1, INT64_MAX}) {
      EXPECT_EQ(lt(value, extreme).evaluate(values), extreme > 0);
      EXPECT_EQ(gt(value, extreme).evaluate(values), extreme < 0);
      EXPECT_FALSE(eq(value, extreme).evaluate(values));
      EXPECT_EQ(min(value, extreme).evaluate(values), std::min(value.evaluate(values), extreme));
      EXPECT_FALSE(ne(value, extreme).to_string().empty());
    }
  }
  EXPECT_EQ(max(n + INT64_MIN, 0), 0);
  EXPECT_TRUE(eq(x, INT64_MIN).evaluate({{"$x", INT64_MIN}}));
  EXPECT_FALSE(gt(x, INT64_MIN).evaluate({{"$x", INT64_MIN}}));
  EXPECT_FALSE(lt(x, INT64_MAX).evaluate({{"$x", INT64_MAX}}));
}

TEST_F(DimTest, OverflowThrows) {
  EXPECT_THROW(Dim(INT64_MAX) + 1, Error);
  EXPECT_THROW(-Dim(INT64_MIN), Error);
  EXPECT_THROW(Dim(INT64_MIN) / -1, Error);
  EXPECT_THROW(n * INT64_MAX * 2, Error);
  EXPECT_THROW((n * n).evaluate({{"n", int64_t{1} << 32}}), Error);
  const int64_t large = int64_t{1} << 40;
  EXPECT_EQ((x / large / large).evaluate({{"$x", -1}}), -1);
}

TEST_F(DimTest, Inspection) {
  const Dim offset = i * n * 4 + j + k / 2 + 3;
  EXPECT_EQ(offset.symbols(), (SymbolNames{"i", "j", "k", "n"}));
  EXPECT_EQ(offset.constant_term(), 3);
  EXPECT_EQ(offset.coefficient_of("i"), 4 * n);
  EXPECT_EQ(offset.coefficient_of("m"), Dim(0));
  EXPECT_EQ(offset.coefficient_of("k"), std::nullopt);
  EXPECT_EQ((i * i).coefficient_of("i"), std::nullopt);
  EXPECT_TRUE(select(eq(a, 1), 2, 3).uses("a"));
  EXPECT_FALSE((n + 1).is_symbol());
  EXPECT_EQ((a - 2 * b).substitute({{"a", b}, {"b", a}}), b - 2 * a);
  EXPECT_THROW(offset.evaluate({{"i", 1}}), Error);
}

TEST_F(DimTest, ExactQuotient) {
  EXPECT_EQ(exact_quotient(12 * n * m, 4 * n), 3 * m);
  EXPECT_EQ(exact_quotient((h - 2) * (w - 2) * n, w - 2), (h - 2) * n);
  EXPECT_EQ(exact_quotient(2 * n + 1, 2), std::nullopt);
  EXPECT_EQ(exact_quotient(n, 0), std::nullopt);
}

TEST_F(DimTest, Text) {
  const std::vector<std::pair<Dim, std::string>> rows = {
      {0, "0"},
      {n * 2 + 1, "2*n + 1"},
      {symbol("seq") + symbol("past"), "past + seq"},
      {n - i - 1, "n - i - 1"},
      {3 - i, "3 - i"},
      {(h + 31) / 32, "(h + 31)/32"},
      {i % 4, "i%4"},
      {-(i / 4), "-(i/4)"},
      {n * (i % 4), "n*(i%4)"},
      {i / (a * b) % c, "(i/(a*b))%c"},
      {Dim(-3) / n, "(-3)/n"},
      {min(512, n), "min(n, 512)"},
      {select(eq(n, 1), m, n), "select(n == 1, m, n)"},
      {x + INT64_MIN, "$x - 9223372036854775807 - 1"},
      {symbol("min"), R"("min")"},
      {symbol(R"(a "b" \)"), R"("a \"b\" \\")"},
  };
  for (const auto& [dim, text] : rows) EXPECT_EQ(dim.to_string(), text);
}

TEST_F(DimTest, OrderDependsOnStructureAlone) {
  std::vector<Dim> dims = {7, min(a, b), a % 2, b, a / 2, a + 1, a * b, a};
  std::ranges::sort(dims, [](const Dim& p, const Dim& q) { return compare(p, q) < 0; });
  EXPECT_EQ(dims, (std::vector<Dim>{a * b, a, a + 1, b, a / 2, a % 2, min(a, b), 7}));
}

TEST_F(DimTest, ThreadsShareValues) {
  const Dim shared = (i * m + j) / m + min(n, j);
  Analyzer analyzer;
  analyzer.declare_index(j, m);
  const auto work = [&] {
    EXPECT_EQ(shared.symbols().size(), 4);
    Analyzer copy = analyzer;
    EXPECT_EQ(copy.simplify(shared), i + min(n, j));
    copy.assume(le(m, n));
    EXPECT_EQ(copy.simplify(shared), i + j);
  };
  const std::jthread first(work);
  const std::jthread second(work);
}

TEST_F(CondTest, ComparisonsHaveOneForm) {
  expect_same<Cond>({
      {lt(a, b), le(a + 1, b)},
      {ge(2 * n, 5), ge(n, 3)},
      {eq(2 * a, 4 * b), eq(2 * b, a)},
      {eq(2 * a, 1), Cond(false)},
      {ge(n, 0), Cond(true)},
      {lt(x % 4, 4), Cond(true)},
      {le(min(a, b), a), Cond(true)},
      {ne(n, 0), gt(n, 0)},
      {le(n, 0), eq(n, 0)},
      {ne(x % 2, 0), eq(x % 2, 1)},
      {ge((h + 1) / 2, 3), ge(h, 5)},
      {eq(h / 4, 0), lt(h, 4)},
  });
  EXPECT_EQ(ge(x, 0).constant(), std::nullopt);
}

TEST_F(CondTest, Logic) {
  const Cond p = lt(a, b);
  const Cond q = eq(m, n);
  const Cond r = ge(c, 3);
  expect_same<Cond>({
      {p && (q && r), (r && p) && q},
      {p || lt(a, b), p},
      {p && !p, Cond(false)},
      {(p && q) || !(p && q), Cond(true)},
      {(p || (q && r)) && !(p || (q && r)), Cond(false)},
      {!(p && q), !p || !q},
      {p && (p || q), p},
      {r && ge(c, 5), ge(c, 5)},
      {r || ge(c, 5), r},
      {r && eq(c, 1), Cond(false)},
      {(p || q).map([&](const Dim& dim) { return dim.substitute({{"m", n}}); }), Cond(true)},
  });
}

TEST_F(CondTest, BooleansFoldBack) {
  for (const Cond& p : {lt(a, b), eq(n, 0), ne(x, 3), eq(m, n) || ge(c, 3)}) {
    const Dim flag = select(p, 1, 0);
    expect_same<Cond>({
        {ne(flag, 0), p},
        {eq(flag, 1), p},
        {eq(flag, 0), !p},
        {gt(1 - flag, 0), !p},
        {eq(flag, 2), Cond(false)},
        {ne(flag * select(lt(i, j), 1, 0), 0), p && lt(i, j)},
    });
  }
}

TEST_F(CondTest, Text) {
  const std::vector<std::pair<Cond, std::string>> rows = {
      {Cond(true), "true"},
      {gt(n, 2), "n >= 3"},
      {le(n, 512), "n <= 512"},
      {lt(i, n), "i < n"},
      {le(i, n), "i <= n"},
      {eq(b, a), "a == b"},
      {ne(a, b + 1), "a != b + 1"},
      {eq(x, -2), "$x == -2"},
      {lt(i, n) && (eq(a, 1) || eq(b, 1)), "i < n && (a == 1 || b == 1)"},
  };
  for (const auto& [cond, text] : rows) EXPECT_EQ(cond.to_string(), text);
}

}  // namespace
}  // namespace supple

// Compares the canonical form and the analyzer with plain arithmetic, on random expressions.
#include <algorithm>
#include <array>
#include <random>

#include "arith/prover/search.h"
#include "tests/arith/common.h"

namespace supple {
namespace {

constexpr size_t point_count = 96;
constexpr std::array names = {"a", "b", "c", "$x"};

/// An expression, and what the tree that it was built from gives at each point.
template <class Symbolic>
struct Traced {
  Symbolic symbolic;
  std::array<int64_t, point_count> values{};
};
using Number = Traced<Dim>;
using Truth = Traced<Cond>;

template <class Symbolic, class Compute, class... Operands>
Traced<Symbolic> trace(Symbolic symbolic, Compute compute, const Operands&... operands) {
  Traced<Symbolic> result{std::move(symbolic)};
  for (size_t at = 0; at < point_count; ++at) result.values[at] = compute(operands.values[at]...);
  return result;
}

int64_t plain_mod(int64_t a, int64_t b) { return b == 0 ? a : (a % b + b) % b; }
int64_t plain_div(int64_t a, int64_t b) { return b == 0 ? 0 : (a - plain_mod(a, b)) / b; }

Number operator+(const Number& a, const Number& b) {
  return trace(a.symbolic + b.symbolic, std::plus(), a, b);
}
Number operator-(const Number& a, const Number& b) {
  return trace(a.symbolic - b.symbolic, std::minus(), a, b);
}
Number operator*(const Number& a, const Number& b) {
  return trace(a.symbolic * b.symbolic, std::multiplies(), a, b);
}
Number operator/(const Number& a, const Number& b) {
  return trace(a.symbolic / b.symbolic, plain_div, a, b);
}
Number operator%(const Number& a, const Number& b) {
  return trace(a.symbolic % b.symbolic, plain_mod, a, b);
}

class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {
    for (SymbolValues& point : points) {
      for (const std::string name : names) {
        point[name] = below(below(3) == 0 ? 13 : 4) * (name[0] == '$' && below(2) == 0 ? -1 : 1);
      }
    }
  }

  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

  Number variable(const std::string& name) const {
    Number result{symbol(name)};
    for (size_t at = 0; at < point_count; ++at) result.values[at] = points[at].at(name);
    return result;
  }

  Number number(int depth) {
    if (depth <= 0) return leaf();
    const Number a = number(depth - 1);
    const Number b = number(static_cast<int>(below(depth)));
    const Number n = number(below(4) == 0 ? 1 : 0);
    const Number k = leaf();
    const auto lesser = [](int64_t p, int64_t q) { return std::min(p, q); };
    const auto greater = [](int64_t p, int64_t q) { return std::max(p, q); };
    switch (below(15)) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * n;
      case 3: return a / b;
      case 4: return a % b;
      case 5: return trace(min(a.symbolic, b.symbolic), lesser, a, b);
      case 6: return trace(max(a.symbolic, b.symbolic), greater, a, b);
      case 7: return choose(truth(depth - 1), a, b);
      // Chance alone would seldom give the shapes that the rules look for.
      case 8: return (a * n + b) / (n * k);
      case 9: return (a * n + b) % (n * k);
      case 10: return a / n * n + b;
      case 11: return a / n % k * n + a % n;
      case 12: return (a / n + k) / b;
      case 13: return a % (n * k) / n + a % (n * k) % n;
      default: return a / (n * k) * n * k + a / n % k * n + a % n;
    }
  }

  Truth truth(int depth) {
    if (depth > 0 && below(4) == 0) {
      const Truth p = truth(depth - 1);
      const Truth q = truth(depth - 1);
      switch (below(3)) {
        case 0: return trace(p.symbolic && q.symbolic, std::logical_and(), p, q);
        case 1: return trace(p.symbolic || q.symbolic, std::logical_or(), p, q);
        default: return trace(!p.symbolic, std::logical_not(), p);
      }
    }
    const Number a = number(depth);
    const Number b = number(static_cast<int>(below(depth + 1)));
    switch (below(4)) {
      case 0: return trace(eq(a.symbolic, b.symbolic), std::equal_to(), a, b);
      case 1: return trace(ne(a.symbolic, b.symbolic), std::not_equal_to(), a, b);
      case 2: return trace(lt(a.symbolic, b.symbolic), std::less(), a, b);
      default: return trace(ge(a.symbolic, b.symbolic), std::greater_equal(), a, b);
    }
  }

  std::array<SymbolValues, point_count> points;

 private:
  Number leaf() {
    if (below(5) >= 2) return variable(names[below(names.size())]);
    constexpr std::array constants = {-3, -1, 0, 1, 1, 2, 2, 3, 4, 4, 6, 8};
    const int64_t value = constants[below(constants.size())];
    return trace(Dim(value), [&] { return value; });
  }

  static Number choose(const Truth& p, const Number& a, const Number& b) {
    const auto pick = [](int64_t holds, int64_t x, int64_t y) { return holds != 0 ? x : y; };
    return trace(select(p.symbolic, a.symbolic, b.symbolic), pick, p, a, b);
  }

  std::mt19937 random_;
};

/// Random facts, and the points that satisfy them.
struct World {
  World(int seed, int fact_count) : random(seed) {
    for (size_t at = 0; at < point_count; ++at) live.push_back(at);
    for (int i = 0; i < fact_count; ++i) add_fact();
  }

  void add_fact() {
    const auto restrict_to = [&](const Truth& fact) {
      std::vector<size_t> left = live;
      std::erase_if(left, [&](size_t at) { return fact.values[at] == 0; });
      if (left.empty()) return false;
      live = left;
      story += fact.symbolic.to_string() + "; ";
      return true;
    };
    const Number a = random.variable(names[random.below(names.size())]);
    const Number b = random.number(static_cast<int>(random.below(2)));
    Truth fact = random.truth(static_cast<int>(random.below(3)));
    const int64_t kind = random.below(6);
    if (kind < 2) {
      const auto in_range = [](int64_t index, int64_t extent) {
        return 0 <= index && index < extent;
      };
      fact = trace(ge(a.symbolic, 0) && lt(a.symbolic, b.symbolic), in_range, a, b);
      const bool is_new =
          premises.about(a.symbolic.symbols()).empty() && !b.symbolic.uses(a.symbolic.name());
      if (!restrict_to(fact)) return;
      analyzer.declare_index(a.symbolic, b.symbolic);
      return is_new ? premises.declare_index(a.symbolic, b.symbolic)
                    : premises.assume(fact.symbolic);
    }
    if (kind == 2) fact = trace(eq((a % b).symbolic, 0), std::logical_not(), a % b);
    if (!restrict_to(fact)) return;
    analyzer.assume(fact.symbolic);
    premises.assume(fact.symbolic);

    EXPECT_EQ(analyzer.simplify(fact.symbolic), Cond(true)) << story;
  }

  template <class Symbolic>
  testing::AssertionResult agrees(const Symbolic& form, const Traced<Symbolic>& original) const {
    for (const size_t at : live) {
      if (form.evaluate(random.points[at]) == original.values[at]) continue;
      return testing::AssertionFailure()
             << "given " << story << original.symbolic.to_string() << " became " << form.to_string()
             << ", which is wrong at " << testing::PrintToString(random.points[at]);
    }
    return testing::AssertionSuccess();
  }

  Generator random;
  Analyzer analyzer;
  Premises premises;
  std::vector<size_t> live;
  std::string story;
};

TEST(RandomExpressions, CanonicalFormKeepsValues) {
  for (int seed = 0; seed < 60; ++seed) {
    World world(seed, 0);
    for (int i = 0; i < 20; ++i) {
      const Number number = world.random.number(1 + i % 3);
      ASSERT_TRUE(world.agrees(number.symbolic, number)) << "seed " << seed;
      const Truth truth = world.random.truth(i % 3);
      ASSERT_TRUE(world.agrees(truth.symbolic, truth)) << "seed " << seed;
      ASSERT_EQ(truth.symbolic && !truth.symbolic, Cond(false)) << "seed " << seed;

      const SymbolValues& point = world.random.points[i];
      const Substitution some = {{"a", point.at("a")}, {"$x", point.at("$x")}};
      ASSERT_EQ(number.symbolic.substitute(some).evaluate(point), number.values[i]);
      ASSERT_EQ(truth.symbolic.substitute(some).evaluate(point), truth.values[i] != 0);
    }
  }
}

TEST(RandomExpressions, SimplifyAndBoundsRespectFacts) {
  for (int seed = 0; seed < 300; ++seed) {
    World world(seed, seed % 6);
    for (int i = 0; i < 6; ++i) {
      const Number number = world.random.number(i % 4);
      ASSERT_TRUE(world.agrees(world.analyzer.simplify(number.symbolic), number));
      const Truth truth = world.random.truth(i % 3);
      ASSERT_TRUE(world.agrees(world.analyzer.simplify(truth.symbolic), truth));

      const auto [low, high] = world.analyzer.bounds(number.symbolic);
      for (const size_t at : world.live) {
        const int64_t value = number.values[at];
        ASSERT_TRUE(low.value_or(value) <= value && value <= high.value_or(value))
            << "given " << world.story << number.symbolic.to_string();
      }
    }
  }
}

TEST(RandomExpressions, DecisionsAndExamplesAreTrue) {
  for (int seed = 0; seed < 100; ++seed) {
    World world(seed, seed % 4);
    for (int i = 0; i < 3; ++i) {
      const Truth truth = world.random.truth(i);
      const Answer answer = world.analyzer.decide(truth.symbolic);
      if (answer != Answer::Unknown) {
        ASSERT_TRUE(world.agrees(Cond(answer == Answer::Yes), truth));
      }
      if (const auto example = world.analyzer.example(truth.symbolic)) {
        ASSERT_TRUE(truth.symbolic.evaluate(*example)) << world.story << truth.symbolic.to_string();
      }
    }
  }
}

/// Samples would keep most false claims from ever reaching a rule, so it searches with few or none.
/// `--gtest_repeat` goes on to further seeds.
TEST(RandomExpressions, NoSearchProvesAClaimThatOnePointBreaks) {
  static int seed = 0;
  int proofs = 0;
  for (const int end = seed + 150; seed < end; ++seed) {
    World world(seed, seed % 5);
    const Number number = world.random.number(1 + seed % 2);
    const auto value = [&](size_t at) { return number.values[at]; };
    const int64_t least = value(std::ranges::min(world.live, {}, value));
    const int64_t most = value(std::ranges::max(world.live, {}, value));
    const auto is_proved = [&](const Cond& claim, size_t samples) {
      const prover::Problem problem(world.premises.list(), claim);
      return prover::Search::solve(problem, {.failures = 200, .samples = samples});
    };
    const Dim& x = number.symbolic;
    for (const Cond& claim : {gt(x, least), lt(x, most), ne(x, value(world.live[0]))}) {
      for (const size_t samples : {0, 1, 4}) {
        ASSERT_FALSE(is_proved(claim, samples)) << world.story << claim.to_string();
      }
      const Verdict verdict = decide(world.premises, claim, Effort::Quick);
      ASSERT_FALSE(verdict.proved) << world.story << claim.to_string();
      ASSERT_FALSE(verdict.counterexample && claim.evaluate(*verdict.counterexample));
    }
    for (const Cond& claim : {ge(x, least), le(x, most)}) {
      proofs += !claim.constant() && is_proved(claim, 4) ? 1 : 0;
    }
  }
  EXPECT_GT(proofs, 10);
}

TEST(RandomExpressions, ContradictoryFactsAreHarmless) {
  for (int seed = 0; seed < 80; ++seed) {
    Generator random(seed);
    Analyzer analyzer;
    for (int i = 0; i < 8; ++i) {
      analyzer.assume(random.truth(i % 2).symbolic);
      if (i % 3 == 0) analyzer.declare_index(symbol(names[i / 3]), random.number(1).symbolic);
      ASSERT_NO_THROW(analyzer.bounds(random.number(2).symbolic)) << "seed " << seed;
      ASSERT_NO_THROW(analyzer.simplify(random.truth(1).symbolic)) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace supple

#include <gmock/gmock.h>

#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"
#include "transforms/proofs/obligations.h"

namespace supple::testing {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

const auto holds = EndsWith(" 0 unknown");

/// The report or the refutation of a kernel with this body. `checks` come before its launch.
std::string verdict(const std::string& body, const proofs::SharedBuffers& shared = {},
                    const std::string& checks = "") {
  const Function function = parse_function(R"(
    kernel k(n, m) {
      input x: f32[n, m]
      input at: i64[n]
      output y: f32[n, m]
      local t: f32[8]
      window w: f32[4]
      )" + body + R"(
    }
    fn main(x: f32[rows, i], at: i64[rows]) {
      )" + checks + R"(
      y = allocate(shape=[rows, i])
      launch(x, at, y, kernel=k, symbols=[rows, i]) @ "fc1"
      return y
    })");
  verify(function);
  Premises facts = proofs::facts_on_entry(function);
  for (const Binding& binding : function.body->bindings)
    facts = proofs::facts_after(binding, facts);
  proofs::Ledger ledger;
  const std::string error = error_of(
      [&] { proofs::prove_launch(function.body->bindings.back(), facts, shared, ledger); });
  return error == "no error" ? ledger.report().to_string() : error;
}

/// Each row of the result by a thread, with `body` for each of its columns.
std::string by_rows(const std::string& body) {
  return "parallel for r in n { for c in m { " + body + " } }";
}

TEST(KernelProofs, CountsEachObligation) {
  // Two parameters that must not be negative, two accesses, and one pair of rows.
  EXPECT_EQ(verdict(by_rows("y[r*m + c] = x[r*m + c]")),
            "5 obligations proved, 0 guarded at run time, 0 unknown");
}

TEST(KernelProofs, RefutesAnOffByOneWithTheSizesOfTheModel) {
  EXPECT_EQ(verdict(by_rows("y[r*m + c + 1] = x[r*m + c]")),
            "k (fc1): a store to y is out of bounds when i = 1, rows = 1 "
            "(r = 0, c = 0, offset 1, size 1)");
  EXPECT_THAT(verdict(by_rows("y[r*m + c] = x[r*m + c - 1]")),
              AllOf(HasSubstr("a load from x is out of bounds"), HasSubstr("offset -1")));
}

TEST(KernelProofs, RefutesAFaultThatNeedsALargeSize) {
  const std::string body = by_rows("t[c/1000] = f32(1)");
  EXPECT_THAT(verdict(body),
              AllOf(HasSubstr("a store to t is out of bounds"), HasSubstr("size 8")));
  EXPECT_THAT(verdict(body, {}, "check(condition=i <= 8000)"), holds);
  EXPECT_THAT(verdict(body, {}, "check(condition=i <= 8001)"), HasSubstr("when i = 8001"));
}

TEST(KernelProofs, KeepsTheKernelsSymbolsApartFromTheGraphs) {
  const std::string body = "parallel for i in n { t[i] = f32(1) }";
  EXPECT_THAT(verdict(body, {}, "check(condition=i <= 7)"), HasSubstr("out of bounds"));
  EXPECT_THAT(verdict(body, {}, "check(condition=rows <= 8)"), holds);
}

TEST(KernelProofs, ANamedIndexMustNotBeNegative) {
  EXPECT_THAT(verdict(by_rows("let before = c - 1")), HasSubstr("before is negative"));
  EXPECT_THAT(verdict(by_rows("let $before = c - 1")), holds);
  EXPECT_THAT(verdict(by_rows("if c > 0 { let before = c - 1 }")), holds);
}

TEST(KernelProofs, AWindowMustLieInItsSourceWhereItIsValid) {
  const auto reading = [](const std::string& valid, const std::string& offset) {
    return verdict(by_rows("place w at x[r*m + c - 1] where " + valid + " y[r*m + c] = w[" +
                           offset + "] prefetch x[r*m + 1000]"));
  };
  EXPECT_THAT(reading("c >= 1 && c + 3 <= m", "3"), holds);
  EXPECT_THAT(reading("c >= 1 && c + 2 <= m", "3"), HasSubstr("a load from x is out of bounds"));
  EXPECT_THAT(reading("c + 3 <= m", "0"), HasSubstr("a load from x is out of bounds"));
  EXPECT_THAT(reading("c >= 1 && c + 9 <= m", "4"), HasSubstr("a load from w is out of bounds"));
}

TEST(KernelProofs, AnIndexFromDataIsGuardedByItsCheck) {
  const auto gathering = [](const std::string& lookup) {
    return verdict(by_rows("lookup row in " + lookup + " y[r*m + c] = x[row*m + c]"));
  };
  EXPECT_THAT(gathering("n = at[r]"), EndsWith("1 guarded at run time, 0 unknown"));
  EXPECT_THAT(gathering("n + 1 = at[r]"), StartsWith("k (fc1): a load from x is out of bounds"));
  // No data can make this one fail, but the proof does not look at values.
  EXPECT_THAT(gathering("n + 1 = min(max(at[r], i64(0)), i64(0))"),
              HasSubstr("1 unknown\nnot ruled out: k (fc1): a load from x is out of bounds"));
}

TEST(KernelProofs, RefutesTwoThreadsThatWriteOneElement) {
  EXPECT_THAT(verdict(by_rows("y[r + c] = f32(1)")),
              HasSubstr("a store to y races with a store to y when i = 2, rows = 2"));
  EXPECT_THAT(verdict(by_rows("y[c*n + r] = f32(1)")), holds);
  EXPECT_THAT(verdict(by_rows("y[r*m] = f32(1)")), holds);
  EXPECT_THAT(verdict("parallel for r in n { parallel for c in m { y[r*m] = f32(1) } }"),
              HasSubstr("races"));
  EXPECT_THAT(verdict(by_rows("lookup row in n = at[r] y[row*m + c] = f32(1)")),
              HasSubstr("races"));
}

TEST(KernelProofs, RefutesAReadOfWhatAnotherThreadWrites) {
  EXPECT_THAT(verdict(by_rows("if c > 0 { y[r*m + c] = y[r*m + c - 1] }")), holds);
  EXPECT_THAT(verdict(by_rows("if c > 0 { y[r*m + c] = y[c] }")),
              HasSubstr("a store to y races with a load from y"));
  EXPECT_THAT(verdict(by_rows("place w at y[c] y[r*m + c] = w[0]")), HasSubstr("races"));
  EXPECT_THAT(verdict("if n*m > 0 { var first = y[0] " + by_rows("y[r*m + c] = first") + "}"),
              HasSubstr("races"));
}

TEST(KernelProofs, NestsDoNotWaitForEachOther) {
  const std::string even = "parallel for a in n*m/2 { y[2*a] = f32(0) }";
  const std::string odd = "parallel for b in n*m/2 { y[2*b + 1] = f32(1) }";
  const std::string all = "parallel for b in n*m { y[b] = f32(1) }";
  EXPECT_THAT(verdict(even + odd), holds);
  EXPECT_THAT(verdict(even + all), HasSubstr("races"));
  EXPECT_THAT(verdict("if n > 3 {" + even + "} else {" + all + "}"), holds);
  EXPECT_THAT(verdict("for again in 2 {" + all + "}"), HasSubstr("races"));
}

TEST(KernelProofs, TheLanesOfAVectorMustNotMeet) {
  const auto in_lanes = [](const std::string& body) {
    return verdict("parallel for r in n { vector(4) for c in m { " + body + " } }");
  };
  EXPECT_THAT(in_lanes("y[r*m + c/2] = f32(1)"), HasSubstr("races"));
  EXPECT_THAT(in_lanes("if c >= 3 { y[r*m + c] = y[r*m + c - 3] }"), HasSubstr("races"));
  EXPECT_THAT(in_lanes("if c >= 4 { y[r*m + c] = y[r*m + c - 4] }"), holds);
  EXPECT_THAT(in_lanes("t[0] = f32(1)"), HasSubstr("a store to t races"));
  EXPECT_THAT(in_lanes("t[c % 4] = f32(1)"), holds);
}

TEST(KernelProofs, BlocksAndThreadsOfAGpuMustNotMeet) {
  const auto on_gpu = [](const std::string& first, const std::string& second = "") {
    return verdict("shared s: f32[32] blocks(32) for r in n { threads for c in 32 { if c < m { " +
                   first + " } } threads for d in 32 { if d < m { " + second + " } } }");
  };
  EXPECT_THAT(on_gpu("s[c] = x[r*m + c]", "y[r*m + d] = s[0]"), holds);
  EXPECT_THAT(on_gpu("s[c] = s[0]"), HasSubstr("a store to s races with a load from s"));
  EXPECT_THAT(on_gpu("y[r*m] = f32(1)"), HasSubstr("races"));
  EXPECT_THAT(on_gpu("y[c] = f32(1)"), HasSubstr("races"));
  EXPECT_THAT(on_gpu("atomic add y[0] = f32(1)"), holds);
  EXPECT_THAT(on_gpu("atomic add y[0] = f32(1)", "y[r*m + d] = f32(0)"), HasSubstr("races"));
}

TEST(KernelProofs, AnInputMayBeOverwrittenOnlyOnceItIsRead) {
  const auto overwrites = HasSubstr("a store to y may overwrite what a load from x needs when");
  const auto in_place = [](const std::string& body) {
    EXPECT_THAT(verdict(by_rows(body)), holds);
    return verdict(by_rows(body), {{0, 2}});
  };
  EXPECT_THAT(in_place("y[r*m + c] = x[r*m + c]"), holds);
  EXPECT_THAT(in_place("y[r*m + c] = x[r*m + min(c + 1, m - 1)]"), holds);
  EXPECT_THAT(in_place("y[r*m + c] = x[r*m]"), overwrites);
  EXPECT_THAT(in_place("y[r*m + c] = x[min(r + 1, n - 1)*m + c]"), overwrites);
  EXPECT_THAT(in_place("y[r*m + c] = f32(0) t[0] = x[r*m + c]"), overwrites);
  EXPECT_THAT(in_place("if r == 0 { y[c] = f32(0) } else { t[0] = x[r*m + c] }"), holds);
}

TEST(KernelProofs, NothingIsRefutedInCodeThatNeverRuns) {
  const std::string body = by_rows("y[r*m + c + 1] = f32(1)");
  EXPECT_THAT(verdict(body, {}, "check(condition=rows == 0)"), holds);
  EXPECT_THAT(verdict(body, {}, "check(condition=rows <= 1)"), Not(holds));
}

}  // namespace
}  // namespace supple::testing

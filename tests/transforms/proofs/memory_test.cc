#include <gmock/gmock.h>

#include <regex>

#include "ir/text.h"
#include "tests/harness/harness.h"
#include "transforms/proofs/memory.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;

constexpr const char* kernels = R"(
  kernel twice(n) {
    input x: f32[n]
    output y: f32[n]
    parallel for i in n { y[i] = x[i] + x[i] }
  }
  kernel flip(n) {
    input x: f32[n]
    output y: f32[n]
    parallel for i in n { y[i] = x[n - 1 - i] }
  }
)";

/// "proved", "unknown" or the refutation, for `text` with `filling` in place of its `<>`.
std::string memory_verdict(std::string text, const std::string& filling) {
  text.replace(text.find("<>"), 2, filling);
  const Function function = parse_function(kernels + text);
  proofs::Ledger ledger;
  const std::string error = error_of([&] { proofs::prove_memory(function, ledger); });
  if (error != "no error") return error;
  return ledger.report().unknown.empty() ? "proved" : "unknown";
}

int64_t value_in(const std::string& message, const std::string& name) {
  std::smatch match;
  EXPECT_TRUE(std::regex_search(message, match, std::regex(" " + name + " = ([0-9]+)"))) << message;
  return match.empty() ? -1 : std::stoll(match[1]);
}

TEST(MemoryProofs, RefutesAnOverlapThatOnlySomeSizesHave) {
  const std::string text = R"(fn main(x: f32[n], y: f32[m]) {
    memory = arena(bytes=8*n + 8*m)
    a = view(memory, shape=[n])
    launch(x, a, kernel=twice, symbols=[n]) @ "first"
    b = view(memory, shape=[m], byte_offset=<>)
    launch(y, b, kernel=twice, symbols=[m]) @ "second"
    return a, b })";
  const std::string refutation = memory_verdict(text, "4*m");
  EXPECT_THAT(refutation, HasSubstr("the f32[n] of first overlaps the f32[m] of second when"));
  EXPECT_GT(value_in(refutation, "n"), value_in(refutation, "m"));
  EXPECT_GT(value_in(refutation, "m"), 0);
  EXPECT_EQ(memory_verdict(text, "4*n"), "proved");
  EXPECT_EQ(memory_verdict(text, "4*max(n, m)"), "proved");
  EXPECT_THAT(memory_verdict(text, "4*n + 2"), HasSubstr("the f32[m] of second is not aligned"));
}

TEST(MemoryProofs, MemoryIsFreeAfterTheLastUseOfAllThatRefersToIt) {
  const std::string text = R"(fn main(x: f32[n]) {
    memory = arena(bytes=4*n)
    a = view(memory, shape=[n])
    copy(a, x)
    none = empty_array()
    <>
    b = view(memory, shape=[n])
    copy(b, x)
    return kept, b })";
  EXPECT_EQ(memory_verdict(text, "kept = allocate(shape=[n]) copy(kept, a)"), "proved");
  for (const char* keeping : {
           "kept = view(a, shape=[1, n])",
           "kept = append(none, a)",
           "kept = if n > 3 { yield a } else { yield x }",
           "kept = loop t in n (h = x) { yield a }",
           "f = lambda(self: fn(to f32[n])) { yield a } kept = invoke(f)",
       }) {
    EXPECT_THAT(memory_verdict(text, keeping), HasSubstr("overlaps")) << keeping;
  }
}

TEST(MemoryProofs, FollowsChainsOfMaxima) {
  const std::string text = R"(fn main(x: f32[n], y: f32[m]) {
    low: u8[0, r] = room_for(sizes=[4*n, 4*m])
    high: u8[0, s] = room_for(sizes=[<>, 8*m])
    memory = arena(bytes=r + s + 4*n + 4*m)
    a = view(memory, shape=[n])
    b = view(memory, shape=[m], byte_offset=r)
    c = view(memory, shape=[n], byte_offset=s)
    return a, b, c })";
  EXPECT_EQ(memory_verdict(text, "r + 4*m"), "proved");
  EXPECT_THAT(memory_verdict(text, "r"), HasSubstr("the f32[m] overlaps the f32[n]"));
}

TEST(MemoryProofs, RefutesAViewThatOverrunsByOne) {
  const std::string text = R"(fn main(x: f32[n, 4]) {
    nothing = view(x, shape=[0], byte_offset=1000)
    loop t in n () { row = view(x, shape=[4], byte_offset=<>) }
    return x })";
  EXPECT_EQ(memory_verdict(text, "16*t"), "proved");
  EXPECT_THAT(memory_verdict(text, "16*t + 1"),
              HasSubstr("a view as f32[4] lies outside its f32[n, 4]"));
  EXPECT_THAT(memory_verdict(text, "16*t - 1"), HasSubstr("lies outside"));

  const std::string buffer =
      "fn main(x: f32[n]) { m = arena(bytes=<>) a = view(m, shape=[n + 1]) return a }";
  EXPECT_EQ(memory_verdict(buffer, "4*n + 4"), "proved");
  EXPECT_THAT(memory_verdict(buffer, "4*n + 3"), HasSubstr("lies outside its arena"));
}

TEST(MemoryProofs, ArmsShareMemoryButWhatLeavesOneStaysLive) {
  const std::string text = R"(fn main(x: f32[n], y: f32[m]) {
    memory = arena(bytes=8*n + 4*m)
    chosen = if m > 5 {
      a = view(memory, shape=[n])
      copy(a, x)
      yield a
    } else {
      b = view(memory, shape=[n], byte_offset=4*m)
      copy(b, x)
      yield b
    }
    c = view(memory, shape=[n], byte_offset=<>)
    copy(c, chosen)
    return c })";
  EXPECT_EQ(memory_verdict(text, "select(m > 5, 4*n, 4*n + 4*m)"), "proved");
  const std::string refutation = memory_verdict(text, "4*n");
  EXPECT_THAT(refutation, HasSubstr("overlaps"));
  EXPECT_LE(value_in(refutation, "m"), 5);
}

TEST(MemoryProofs, WhatALoopUsesIsLiveThroughoutIt) {
  const std::string text = R"(fn main(x: f32[n], y: f32[m]) {
    memory = arena(bytes=8*n)
    out = allocate(shape=[n])
    a = view(memory, shape=[n])
    copy(a, x)
    loop t in m () {
      copy(out, a)
      b = view(memory, shape=[n], byte_offset=<>)
      copy(b, x)
    }
    return out })";
  EXPECT_EQ(memory_verdict(text, "4*n"), "proved");
  EXPECT_THAT(memory_verdict(text, "0"), HasSubstr("overlaps"));
}

TEST(MemoryProofs, RefutesASlotThatIsTakenTooEarly) {
  const std::string text = R"(fn main(x: f32[n]) {
    first = arena(bytes=4*n, slot=1)
    a = view(first, shape=[n])
    copy(a, x) @ "early"
    second = arena(bytes=4*n, slot=<>)
    b = view(second, shape=[n])
    copy(b, a)
    third = arena(bytes=4*n, slot=1)
    c = view(third, shape=[n])
    copy(c, b)
    return c })";
  EXPECT_EQ(memory_verdict(text, "0"), "proved");
  EXPECT_THAT(memory_verdict(text, "1"),
              HasSubstr("slot 1 is taken again while the f32[n] of early is live"));
}

TEST(MemoryProofs, RefutesABufferThatSurvivesItsIteration) {
  const std::string carried = R"(fn main(x: f32[n], y: f32[m]) {
    memory = arena(bytes=4*n)
    loop t in m (h = x) {
      next = <>
      launch(h, next, kernel=flip, symbols=[n])
      yield next
    }
    return x })";
  EXPECT_EQ(memory_verdict(carried, "allocate(shape=[n])"), "proved");
  const std::string refutation = memory_verdict(carried, "view(memory, shape=[n])");
  EXPECT_THAT(refutation, HasSubstr("the f32[n] of flip is used after the iteration that made it"));
  EXPECT_GE(value_in(refutation, "m"), 2);

  const std::string appended = R"(fn main(x: f32[n], y: f32[m]) {
    memory = arena(bytes=4*n)
    none = empty_array()
    all = loop t in min(m, 1) (list = none) { e = <> copy(e, x) longer = append(list, e) yield longer }
    return all })";
  EXPECT_EQ(memory_verdict(appended, "allocate(shape=[n])"), "proved");
  EXPECT_THAT(memory_verdict(appended, "view(memory, shape=[n])"),
              HasSubstr("after the iteration"));
}

TEST(MemoryProofs, RefutesACarriedPairThatDoesNotSwap) {
  const std::string text = R"(fn main(x: f32[n], y: f32[m]) {
    memory = arena(bytes=8*n)
    a = view(memory, shape=[n])
    b = view(memory, shape=[n], byte_offset=4*n)
    out = allocate(shape=[n])
    last, u, v = loop t in m (h = x, next = a, spare = b) {
      launch(x, next, kernel=twice, symbols=[n])
      copy(out, h)
      yield next, <>
    }
    return last })";
  EXPECT_EQ(memory_verdict(text, "spare, next"), "proved");
  const std::string refutation = memory_verdict(text, "next, spare");
  EXPECT_THAT(refutation, HasSubstr("twice overwrites the f32[n] of twice, which is read later"));
  EXPECT_GE(value_in(refutation, "m"), 2);
  EXPECT_THAT(memory_verdict(text, "h, spare"), HasSubstr("writes to an input or a constant"));
}

TEST(MemoryProofs, TellsTheRowsOfAStackApart) {
  const std::string text = R"(fn main(x: f32[n], y: f32[m]) {
    rows = allocate(shape=[m, n])
    none = empty_array()
    last, all = loop t in m (h = x, list = none) {
      row = view(rows, shape=[n], byte_offset=<>)
      copy(row, h)
      longer = append(list, row)
      yield row, longer
    }
    return last, all })";
  EXPECT_EQ(memory_verdict(text, "4*n*t"), "proved");
  EXPECT_THAT(memory_verdict(text, "2*n*t"), HasSubstr("which is also another of its arguments"));
  EXPECT_NE(memory_verdict(text, "4*n*(t/2)"), "proved");
}

TEST(MemoryProofs, RefutesAnOverwrittenValueThatIsReadLater) {
  const std::string text = R"(fn main(x: f32[n]) {
    memory = arena(bytes=4*n)
    a = view(memory, shape=[n])
    launch(x, a, kernel=twice, symbols=[n]) @ "first"
    reshaped = view(a, shape=[1, n])
    b = view(a, shape=[n])
    launch(a, b, kernel=twice, symbols=[n]) @ "second"
    c = view(b, shape=[n])
    launch(b, c, kernel=twice, symbols=[n]) @ "third"
    result = view(<>, shape=[n, 1])
    return result })";
  EXPECT_EQ(memory_verdict(text, "c"), "proved");
  EXPECT_THAT(memory_verdict(text, "b"), HasSubstr("third overwrites"));
  for (const char* old : {"a", "reshaped"}) {
    EXPECT_THAT(memory_verdict(text, old),
                HasSubstr("second overwrites the f32[n] of first, which is read later"));
  }
}

TEST(MemoryProofs, OnlyAKernelThatAllowsItMayOverwriteItsInput) {
  const std::string text = R"(fn main(x: f32[n]) {
    whole = allocate(shape=[n + 1])
    a = view(whole, shape=[n])
    copy(a, x)
    <>
    return b })";
  const std::string same = "b = view(a, shape=[n]) ";
  EXPECT_EQ(memory_verdict(text, same + "launch(a, b, kernel=twice, symbols=[n])"), "proved");
  EXPECT_THAT(memory_verdict(text, same + "launch(a, b, kernel=flip, symbols=[n])"),
              HasSubstr("flip"));
  EXPECT_THAT(memory_verdict(text, same + "copy(b, a)"), HasSubstr("another of its arguments"));
  EXPECT_THAT(
      memory_verdict(
          text,
          "b = view(whole, shape=[n], byte_offset=4) launch(a, b, kernel=twice, symbols=[n])"),
      HasSubstr("another of its arguments"));
}

TEST(MemoryProofs, AFunctionWritesOnlyWhatItAllocates) {
  const std::string text = R"(fn main(x: f32[n]) {
    outer = allocate(shape=[n])
    f = lambda(given: f32[n], self: fn(f32[n] to f32[n])) {
      own = allocate(shape=[n])
      copy(<>, x)
      yield own
    }
    y = invoke(f, x)
    return y })";
  EXPECT_EQ(memory_verdict(text, "own"), "proved");
  EXPECT_THAT(memory_verdict(text, "outer"), HasSubstr("memory that its function has captured"));
  EXPECT_EQ(memory_verdict(text, "given"), "unknown");
}

TEST(MemoryProofs, AResultsMemoryIsHandedOutOnce) {
  const std::string text = R"(fn main(x: f32[n]) {
    y = if n > 3 { a = allocate(shape=[n], output=0) yield a } else { b = allocate(shape=[n], output=0) yield b }
    <>
    return y, x })";
  EXPECT_EQ(memory_verdict(text, "z = allocate(shape=[n], output=1)"), "proved");
  EXPECT_THAT(memory_verdict(text, "z = allocate(shape=[n], output=0)"),
              HasSubstr("result 0 is handed out twice"));
  EXPECT_THAT(memory_verdict(text, "loop t in n () { z = allocate(shape=[n], output=1) }"),
              HasSubstr("result 1 is handed out twice"));
}

TEST(MemoryProofs, FindsTheOneOverlapAmongHundredsOfLiveBuffers) {
  constexpr int count = 400;
  std::string text =
      fmt::format("fn main(x: f32[n]) {{ memory = arena(bytes={}*n)\n", 4 * count + 4);
  std::string results;
  for (int i = 0; i < count; ++i) {
    text +=
        fmt::format("b{} = view(memory, shape=[n], byte_offset={}*n)\n", i, 4 * (i * 7 % count));
    results += fmt::format(", b{}", i);
  }
  text += "last = view(memory, shape=[1, n], byte_offset=4*n*<>) return last" + results + " }";
  EXPECT_EQ(memory_verdict(text, std::to_string(count)), "proved");
  for (const char* taken : {"0", "7", "399"}) {
    EXPECT_THAT(memory_verdict(text, taken), HasSubstr("overlaps the f32[1, n]"));
  }
}

}  // namespace
}  // namespace supple::testing

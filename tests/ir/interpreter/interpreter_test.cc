#include "ir/interpreter.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "ir/expr_rewrite.h"
#include "ir/ops.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Tensor row(const std::vector<float>& values) { return Tensor::of({std::ssize(values)}, values); }
Tensor indices(const std::vector<int64_t>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

Tensors run(const std::string& text, const Tensors& inputs) {
  return interpret(parse_function(text), inputs);
}

::testing::AssertionResult gives(const std::string& text, const Tensors& inputs,
                                 const Tensors& expected) {
  return all_close(run(text, inputs), expected, 0);
}

std::string bug_in(const std::string& text, const Tensors& inputs) {
  try {
    run(text, inputs);
  } catch (const InternalError& error) {
    return error.what();
  }
  return "no bug";
}

/// A function of `x: f32[n]` that tabulates `value` over `shape`.
std::string computing(const std::string& shape, const std::string& value) {
  return "fn f(x: f32[n]) { y = compute(x, shape=" + shape + ", values=[" + value + "]) return y }";
}

class RandomIndices {
 public:
  Dim dim(int depth) {
    if (depth == 0) return pick(2) == 0 ? axis_symbol(pick(3)) : Dim(pick(40) - 8);
    const Dim a = dim(depth - 1);
    const Dim b = dim(pick(depth));
    switch (pick(8)) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * b;
      case 3: return a / b;
      case 4: return a % b;
      case 5: return min(a, b);
      case 6: return max(a, b);
      default: return select((lt(a, b) && ne(b, 3)) || eq(a % 3, 0), a, b);
    }
  }

 private:
  int pick(int count) { return static_cast<int>(bits_() % count); }

  std::mt19937 bits_{1};
};

TEST(Evaluate, IndicesAgreeWithScalarArithmetic) {
  RandomIndices random;
  for (int trial = 0; trial < 300; ++trial) {
    // One run, a run per row with an overlap at the end, and a long last axis.
    const std::vector<std::vector<int64_t>> shapes{{2, 3, 5}, {2, 37, 41}, {2, 1, 1031}};
    const std::vector<int64_t>& shape = shapes[trial % 3];
    const Dim index = random.dim(3);
    const Tensor got =
        evaluate(ops::Compute{{shape.begin(), shape.end()}, {index_value(index)}}, {})[0];
    for (int64_t at = 0; at < got.size(); at += 7) {
      const SymbolValues values{{"_i0", at / shape[2] / shape[1]},
                                {"_i1", at / shape[2] % shape[1]},
                                {"_i2", at % shape[2]}};
      ASSERT_EQ(got.integer_at(at), index.evaluate(values)) << index.to_string() << " at " << at;
    }
  }
}

TEST(Evaluate, PacksIntoPaddedBlocks) {
  const Tensor weights = random_tensor(DType::F32, {50, 131});
  const Dim source_row = axis_symbol(0) * 16 + axis_symbol(2);
  const Expr element = guard(lt(source_row, 50), load(DType::F32, 0, {source_row, axis_symbol(1)}),
                             literal(DType::F32, 0));
  const Tensor expected = Tensor::zeros(DType::F32, {4, 131, 16});
  for (int64_t i = 0; i < 50; ++i) {
    for (int64_t k = 0; k < 131; ++k) {
      expected.set_float((i / 16 * 131 + k) * 16 + i % 16, weights.float_at(i * 131 + k));
    }
  }
  EXPECT_TRUE(evaluate(ops::Compute{{4, 131, 16}, {element}}, {weights})[0].identical(expected));
}

TEST(Evaluate, ASharedLoadServesEveryGuardAroundIt) {
  EXPECT_TRUE(gives(computing("[n + 2]", R"(#0 = in0[_i0 - 1] + f32(1)
                                            guard(_i0 == 1, #0, f32(0)) +
                                            guard(_i0 >= 1 && _i0 <= n, #0 * #0, f32(7)))"),
                    {row({1, 2, 3})}, {row({7, 6, 9, 16, 7})}));
}

TEST(Evaluate, AnExtentMayDependOnAnOuterIndex) {
  EXPECT_TRUE(gives(computing("[n + 1]", "reduce([k in _i0], add, in0[_i0 - 1 - k])"),
                    {row({1, 2, 4})}, {row({0, 1, 3, 7})}));
  EXPECT_TRUE(gives(computing("[1]", "reduce([k in n], add, reduce([j in k], add, in0[j]))"),
                    {row({1, 2, 4})}, {row({4})}));
}

TEST(Evaluate, AnInnerBinderHidesAnOuterOne) {
  EXPECT_TRUE(
      gives(computing("[1]", "reduce([k in 2], add, in0[k] * reduce([k in n], max, in0[k]))"),
            {row({1, 2, 4})}, {row({12})}));
}

TEST(Evaluate, AnEmptyReductionReadsNothing) {
  EXPECT_TRUE(gives(computing("[1]", "reduce([k in n], add, in0[0])"), {row({})}, {row({0})}));
}

TEST(Evaluate, AnInvariantReductionIsNotRepeated) {
  // Were they repeated, these four would take 10^12 steps.
  const std::string nest = R"(reduce([a in n], max, reduce([b in n], max,
                              reduce([c in n], max, reduce([d in n], add, in0[d])))))";
  EXPECT_TRUE(gives(computing("[1]", nest), {row(std::vector<float>(1000, 1))}, {row({1000})}));
}

TEST(Evaluate, OnlyActiveLanesLookUp) {
  const std::string text = R"(fn f(x: f32[2], at: i64[n]) {
    y = compute(x, at, shape=[n], values=[guard(_i0 != 1, lookup(k in 2, in1[_i0], in0[k]), f32(0))])
        @ "node \"pick\""
    return y
  })";
  EXPECT_TRUE(gives(text, {row({5, 6}), indices({-1, 99, 0})}, {row({6, 0, 5})}));
  EXPECT_EQ(error_of([&] { run(text, {row({5, 6}), indices({0, 0, 7})}); }),
            "node \"pick\": index 7 is out of range for size 2");
}

TEST(Evaluate, ALoadOutsideAnyAxisIsABug) {
  const ops::Compute into_next_row{{3}, {load(DType::F32, 0, {0, axis_symbol(0)})}};
  EXPECT_THAT([&] { evaluate(into_next_row, {Tensor::zeros(DType::F32, {2, 2})}); },
              ThrowsMessage<InternalError>(HasSubstr("position 2 on axis 1 of f32[2, 2]")));
  EXPECT_THAT(bug_in(computing("[n]", "in0[_i0 - 1]"), {row({1, 2})}), HasSubstr("position -1"));
}

TEST(Interpret, ChecksItsInputs) {
  auto refusal = [](const Tensors& inputs) {
    return error_of([&] { run("fn f(a: f32[2*n], b: f32[n], c: f32[n]) { return a }", inputs); });
  };
  const Tensor one = row({1});
  const Tensor two = row({1, 2});
  EXPECT_EQ(refusal({two, one, one}), "no error");
  EXPECT_EQ(refusal({two}), "got 1 inputs instead of 3");
  EXPECT_EQ(refusal({one, one, one}), "input \"a\" is f32[1], but the function takes f32[2*n]");
  EXPECT_EQ(refusal({two, one, two}), "input \"c\" has n = 2, but input \"b\" has n = 1");
  EXPECT_THAT(refusal({two, one, indices({1})}), HasSubstr("input \"c\" is i64[1]"));
  EXPECT_THAT(refusal({two, one.reshaped({}), one.reshaped({})}), HasSubstr("\"b\" is f32[]"));
}

TEST(Interpret, CatchesATypeThatIsWrong) {
  Function function = parse_function("fn f(x: f32[n]) { y = exp(x) return y }");
  Block body = *function.body;
  body.results = body.bindings[0].results = {Var("", f32({3}))};
  function.body = std::make_shared<const Block>(body);
  EXPECT_THAT([&] { interpret(function, {row({1})}); },
              ThrowsMessage<InternalError>(HasSubstr("exp gives f32[1], but its type is f32[3]")));
}

TEST(Interpret, BranchesOnData) {
  const std::string text = R"(fn f(x: f32[n], count: i64[]) {
    k = read_integer(count)
    y = if k < 0 { z = negate(x) yield z } else { z = slice(x, count=k) yield z }
    return y
  })";
  EXPECT_TRUE(gives(text, {row({1, 2}), Tensor::scalar<int64_t>(-1)}, {row({-1, -2})}));
  EXPECT_TRUE(gives(text, {row({1, 2}), Tensor::scalar<int64_t>(1)}, {row({1})}));
  EXPECT_EQ(error_of([&] { run(text, {row({1, 2}), Tensor::scalar<int64_t>(3)}); }),
            "slice: positions 0 to 2 are out of range for size 2");
}

TEST(Interpret, LoopsCarryAndStack) {
  const std::string text = R"(fn f(x: f32[n]) {
    zero = constant(value=f32[]{0})
    total, sums = loop t in n (sum = zero) {
      element = take(x, index=t)
      next = add(sum, element)
      yield next, next
    }
    return total, sums
  })";
  EXPECT_TRUE(gives(text, {row({1, 2, 4})}, {Tensor::scalar(7.0F), row({1, 3, 7})}));
  EXPECT_TRUE(gives(text, {row({})}, {Tensor::scalar(0.0F), row({})}));
}

TEST(Interpret, AWhileLoopGrowsUntilItStops) {
  const std::string text = R"(fn f(x: f32[n], start: bool[]) {
    limit = constant(value=f32[]{10})
    stopped, y = loop t in 3 while (go = start, grown = x) {
      twice = concat(grown, grown)
      total = reduce_sum(twice, axes=[0])
      again = less(total, limit)
      yield again, twice
    }
    return y
  })";
  EXPECT_TRUE(gives(text, {row({3}), Tensor::scalar(false)}, {row({3})}));
  EXPECT_TRUE(gives(text, {row({3}), Tensor::scalar(true)}, {row({3, 3, 3, 3})}));
  EXPECT_EQ(run(text, {row({0}), Tensor::scalar(true)})[0].size(), 8);
}

TEST(Interpret, ArraysHoldElementsOfVaryingSize) {
  auto prefixes_then = [](const std::string& last) {
    return R"(fn f(x: f32[n]) {
      none = empty_array()
      all = loop t in n (some = none) {
        prefix = slice(x, count=t + 1)
        more = append(some, prefix)
        yield more
      }
      y = )" +
           last + " return y }";
  };
  EXPECT_TRUE(gives(prefixes_then("read_array(all, index=1)"), {row({1, 2, 3})}, {row({1, 2})}));
  EXPECT_EQ(error_of([&] { run(prefixes_then("read_array(all, index=1)"), {row({1})}); }),
            "read_array: index 1 is out of range for an array of length 1");
  EXPECT_THAT(run(prefixes_then("stack(all)"), {row({1})})[0].shape(), ElementsAre(1, 1));
  EXPECT_THAT(run(prefixes_then("stack(all)"), {row({})})[0].shape(), ElementsAre(0, 0));
  EXPECT_THAT(error_of([&] { run(prefixes_then("stack(all)"), {row({1, 2})}); }),
              HasSubstr("differ in shape: f32[1] and f32[2]"));
}

/// A function that calls a kernel from `x: f32[n]` to `y: f32[n]`, with this body for index `i`.
std::string calling(const std::string& body, const std::string& head = "") {
  return "kernel k(n) " + head + R"( {
    input x: f32[n]
    output y: f32[n]
    local t: f32[2]
    window w: f32[2]
    parallel for i in n {)" +
         body + R"(}
  }
  fn f(x: f32[m]) { y = call_kernel(x, kernel=k, symbols=[m]) return y })";
}

TEST(Kernels, RunEveryKindOfStatement) {
  const std::string text = calling(R"(
      let next = i + 1
      place w at x[i] where next < n
      prefetch x[i + 100]
      vector(4) for lane in 2 { t[lane] = w[lane] * cast(f32, index(lane + 1)) }
      var sum = f32(0)
      unrolled for j in 2 { sum = sum + t[j] }
      lookup last in n = i64(-1)
      if i == 0 { y[i] = sum + x[last] } else { y[i] = sum })");
  EXPECT_TRUE(gives(text, {row({1, 2, 4})}, {row({9, 10, 0})}));
}

TEST(Kernels, FailOnAnIndexFromData) {
  const std::string text = calling("lookup k in n = cast(i64, x[i]) y[i] = x[k]");
  EXPECT_EQ(error_of([&] { run(text, {row({0, 7})}); }), "index 7 is out of range for size 2");
}

TEST(Kernels, EveryAccessIsChecked) {
  const Tensors x{row({1, 2, 3})};
  EXPECT_THAT(bug_in(calling("y[i] = x[i + 1]"), x), HasSubstr("position 3 of x"));
  EXPECT_THAT(bug_in(calling("y[i - 1] = x[i]"), x), HasSubstr("position -1 of y"));
  EXPECT_THAT(bug_in(calling("t[i] = x[i]"), x), HasSubstr("position 2 of t"));
  EXPECT_THAT(bug_in(calling("place w at x[0] y[i] = w[i]"), x), HasSubstr("position 2 of w"));
  EXPECT_THAT(bug_in(calling("place w at x[i] y[i] = w[1]"), x), HasSubstr("the source of w"));
  EXPECT_THAT(bug_in(calling("y[i] = x[i]", "schedule \"own\" work 0"), x),
              HasSubstr("its work is 0"));
}

TEST(Kernels, IterationsSeeWhatEarlierOnesWrote) {
  const auto after = [](const std::string& loop) {
    return calling("if i == 0 { for j in n { y[j] = x[j] } " + loop + " }");
  };
  const Tensors x{row({1, 2, 4, 8})};
  EXPECT_TRUE(
      gives(after("vector(4) for j in 3 { y[j + 1] = y[j + 1] + y[j] }"), x, {row({1, 3, 7, 15})}));
  EXPECT_TRUE(gives(after("for j in n { y[j] = y[3 - j] }"), x, {row({8, 4, 4, 8})}));
  EXPECT_TRUE(gives(after("for j in n { y[0] = y[0] + x[j] }"), x, {row({16, 2, 4, 8})}));
  EXPECT_TRUE(gives(after("for j in n { y[j] = y[j] + y[1] }"), x, {row({3, 4, 8, 12})}));
  EXPECT_TRUE(gives(after("for j in 3 { y[j] = f32(0) y[j + 1] = x[j] }"), x, {row({0, 0, 0, 4})}));
  EXPECT_TRUE(
      gives(after("var s = f32(0) for j in n { s = s + x[j] y[j] = s }"), x, {row({1, 3, 7, 15})}));
  EXPECT_TRUE(gives(after("var s = f32(3) for j in 2 { var v = x[j] v = v * s y[3 - 2*j] = v }"), x,
                    {row({1, 6, 4, 3})}));
}

TEST(Kernels, IterationsSeeWritesThroughAnotherView) {
  const std::string text = R"(
    kernel shift(n) {
      input x: f32[n]
      output y: f32[n]
      for i in n { y[i] = x[i] + x[i] }
    }
    fn f(x: f32[4]) {
      whole = allocate(shape=[4])
      copy(whole, x)
      front = view(whole, shape=[3])
      back = view(whole, shape=[3], byte_offset=4)
      launch(front, back, kernel=shift, symbols=[3])
      return whole
    })";
  EXPECT_TRUE(gives(text, {row({1, 0, 0, 0})}, {row({1, 2, 4, 8})}));
}

TEST(Kernels, WhatIsNotWrittenIsPoison) {
  EXPECT_TRUE(gives(calling("if i == 0 { y[i] = t[0] }"), {row({1, 2})}, {row({NAN, NAN})}));
}

TEST(Memory, ViewsAliasAndCopiesDoNot) {
  const std::string text = R"(
    kernel twice(n) {
      input x: f32[n]
      output y: f32[n]
      parallel for i in n { y[i] = x[i] + x[i] }
    }
    fn f(x: f32[n]) {
      memory = arena(bytes=8*n)
      whole = view(memory, shape=[2*n])
      front = view(whole, shape=[n])
      back = view(whole, shape=[n], byte_offset=4*n)
      nothing = view(whole, shape=[0], byte_offset=1000)
      copy(front, x)
      kept = allocate(shape=[n])
      copy(kept, front)
      steps = loop t in 2 () {
        launch(front, back, kernel=twice, symbols=[n])
        copy(front, back)
        yield back
      }
      fresh = allocate(shape=[1])
      return whole, kept, steps, fresh
    })";
  EXPECT_TRUE(
      gives(text, {row({1, 2})},
            {row({4, 8, 4, 8}), row({1, 2}), row({2, 4, 4, 8}).reshaped({2, 2}), row({NAN})}));
}

TEST(Memory, MisuseIsABug) {
  EXPECT_THAT(
      bug_in("fn f(x: f32[2]) { y = view(x, shape=[2], byte_offset=4) return y }", {row({1, 2})}),
      HasSubstr("lies outside f32[2]"));
  EXPECT_THAT(bug_in("fn f(x: f32[2]) { y = exp(x) copy(x, y) return x }", {row({1, 2})}),
              HasSubstr("an input or a constant"));
}

TEST(Harness, AllCloseIsStrictAboutAllButRounding) {
  const Tensors expected{row({100, 0, INFINITY, NAN})};
  EXPECT_TRUE(all_close({row({100, 1e-4, INFINITY, NAN})}, expected));
  EXPECT_FALSE(all_close({row({100, 1e-2, INFINITY, NAN})}, expected));
  EXPECT_FALSE(all_close({row({100, NAN, INFINITY, NAN})}, expected));
  EXPECT_FALSE(all_close({row({100, 0, 3e38, NAN})}, expected));
  EXPECT_FALSE(all_close({row({100, 0, INFINITY, 0})}, expected));
  EXPECT_FALSE(all_close({expected[0].reshaped({2, 2})}, expected));
  EXPECT_FALSE(all_close({indices({INT64_MAX})}, {indices({INT64_MAX - 1})}));
  EXPECT_FALSE(all_close({}, expected));
}

TEST(Harness, JudgesPasses) {
  const std::string before = "fn f(x: f32[n]) { dead = sin(x) y = abs(x) return y }";
  const Pass copy = [](const Function& f) {
    return rewrite(f, [](Rewriter&, const Call&) { return unchanged; });
  };
  const Pass drop_abs = [](const Function& f) {
    return rewrite<ops::Abs>(
        f, [](BlockBuilder&, const ops::Abs&, const Vars& args) { return Replacement(args); });
  };
  EXPECT_TRUE(rewrites_to(before, copy, "fn f(x: f32[n]) { z = abs(x) return z }"));
  EXPECT_FALSE(rewrites_to(before, copy, "fn f(x: f32[n]) { return x }"));
  EXPECT_FALSE(rewrites_to(before, drop_abs, "fn f(x: f32[n]) { return x }"));
  EXPECT_EQ(count_ops(parse_function(before), "sin"), 1);
}

TEST(Harness, ARunMustFailWhereTheInterpreterDoes) {
  const Function function =
      parse_function(R"(fn f(x: f32[n]) { check(condition=n >= 1, message="empty") return x })");
  const Runner unchecked = [](const Tensors& inputs) { return inputs; };
  const Runner checked = [&](const Tensors& inputs) { return interpret(function, inputs); };
  EXPECT_TRUE(agrees_with_interpreter(function, checked, size_grid(function)));
  EXPECT_FALSE(agrees_with_interpreter(function, unchecked, size_grid(function)));
  EXPECT_FALSE(agrees_with_interpreter(function, checked, size_grid(function, {0})));
}

}  // namespace
}  // namespace supple::testing

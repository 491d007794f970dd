#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "ir/block_builder.h"
#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"
#include "transforms/buckets.h"

namespace supple::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

/// Pads with what would show: NaN, and an integer that is no valid index.
Buckets nasty_padding(const Function& function, const std::vector<std::string>& symbols) {
  Buckets buckets{.pad = true};
  for (const std::string& name : symbols) buckets.sizes[name] = {2, 6};
  for (const Var& input : function.body->params) {
    buckets.pad_values[input.name()] = is_float(input.tensor().dtype) ? NAN : 1000;
  }
  return buckets;
}

::testing::AssertionResult pads_right(const std::string& text,
                                      const std::vector<std::string>& symbols = {"n"}) {
  return preserves_results(parse_with_constants(text, "const"), [&](const Function& function) {
    return add_buckets(function, nasty_padding(function, symbols));
  });
}

std::string refusal(const std::string& body) {
  const Function function =
      parse_function("fn main(x: f32[n, m], at: i64[n], k: i64[]) { " + body + " return y }");
  return error_of([&] { add_buckets(function, nasty_padding(function, {"n"})); });
}

TEST(Padding, AcceptsRowsThatReshapesMergeAndSplitInEitherOrder) {
  EXPECT_TRUE(pads_right(R"(fn main(x: f32[n, m, 6], const_w: f32[6, 6]) {
    rows = reshape(x, shape=[n*m, 6])  q = matmul(rows, const_w)
    heads = reshape(q, shape=[n, m, 2, 3])  first = transpose(heads, order=[1, 0, 2, 3])
    merged = reshape(first, shape=[m, 2*n, 3])  a = transpose(merged, order=[1, 0, 2])
    b = transpose(a, order=[0, 2, 1])  scores = matmul(a, b)  p = softmax(scores, axis=2)
    mixed = matmul(p, a)  back = transpose(mixed, order=[1, 0, 2])
    flat = reshape(back, shape=[m*n, 6])  y = matmul(flat, const_w)
    z = reshape(y, shape=[m, n, 6])
    return y, z })"));
}

TEST(Padding, TrimsAxesInWhichTwoPaddedSymbolsAreMerged) {
  EXPECT_TRUE(pads_right(R"(fn main(ids: i64[n, m], const_table: f32[4, 3]) {
    a = transpose(ids, order=[1, 0])  b = reshape(a, shape=[n*m])  c = gather(const_table, b)
    d = transpose(c, order=[1, 0])  y = reshape(d, shape=[3*n*m])
    return y, c })",
                         {"n", "m"}));
}

TEST(Padding, AcceptsJoinsAlongThePaddedAxis) {
  EXPECT_TRUE(pads_right(R"(fn main(past: f32[m, 2], x: f32[n, 2]) {
    all = concat(past, x)  totals = scan(all)  return totals })"));
  EXPECT_TRUE(pads_right(R"(fn main(a: f32[n, 2], b: f32[n, 2]) {
    both = concat(a, b)  c = softmax(both, axis=1)  y = slice(c, start=n, count=n)  return y, c })"));
}

TEST(Padding, AcceptsTheStepsOfAForwardLoopWithLookupsInIt) {
  EXPECT_TRUE(pads_right(R"(fn main(ids: i64[n, m], h: f32[m, 2], const_table: f32[4, 2]) {
    none = empty_array()
    last, all = loop t in n (s = h, so_far = none) {
      step = take(ids, index=t)  e = gather(const_table, step)  sum = add(s, e)  next = tanh(sum)
      more = append(so_far, next)  yield next, more
    }
    y = stack(all)  return y })",
                         {"n", "m"}));
}

TEST(Padding, AcceptsRowsThatPassThroughBranchesGrowthAndSorting) {
  EXPECT_TRUE(pads_right(R"(fn main(x: f32[n, 3], k: i64[]) {
    $k = read_integer(k)
    all = loop t in $k (so_far = x) {
      s = reduce_sum(so_far, axes=[1], keep_axes=true)
      y = if t % 2 == 0 { a = sin(s)  yield a } else { yield s }
      more = concat(so_far, y, axis=1)  yield more
    }
    lists = reshape(x, shape=[n, 3, 1])  order = sort_rows(lists, count=2)
    return all, order })"));
}

TEST(Padding, AcceptsIndicesThatArePositions) {
  EXPECT_TRUE(pads_right(R"(fn main(x: f32[n, m]) {
    rows = iota(count=n)  y = gather(x, rows)  columns = iota(count=m)  z = gather(y, columns, axis=1)
    return z })",
                         {"n", "m"}));
}

TEST(Padding, IgnoresChangesThatReachNoOutput) {
  EXPECT_TRUE(pads_right(R"(fn main(x: f32[1, 2, n], const_w: f32[2, 2, 3]) {
    unused = softmax(x, axis=2)
    wide = conv(x, const_w, pad_before=[2], pad_after=[2])  active = tanh(wide)
    causal = slice(active, axis=2, count=n)  return causal })"));
}

TEST(Padding, PadsTogetherTheSymbolsThatMustBeEqual) {
  const std::string text =
      "fn main(x: f32[m, 1], y: f32[n, 2]) { z = concat(x, y, axis=1)  return z }";
  EXPECT_TRUE(pads_right(text));
  EXPECT_EQ(count_ops(add_buckets(parse_function(text), {{{"n", {4}}}, true}), "pad"), 2);
}

TEST(Padding, LeavesChecksOnSizesAsTheyAre) {
  // Three rows would pass once padded, and n = 5 with m = 5 would fail.
  EXPECT_TRUE(pads_right(R"(fn main(x: f32[n, m]) {
    check(condition=n != 3 && (n <= m || m < 5), message="no")  y = exp(x)  return y })"));
  EXPECT_TRUE(pads_right(R"(fn main(x: f32[n, m]) {
    y = if m >= 2 { check(condition=n % 2 == 0, message="odd")  a = exp(x)  yield a } else { yield x }
    return y })"));
}

TEST(Padding, ChecksLengthsBeforeTheyArePadded) {
  EXPECT_TRUE(pads_right(R"(fn main(x: f32[n, m], lengths: i64[m]) {
    longest = reduce_max(lengths, axes=[0])  $k = read_integer(longest)
    check(condition=$k <= n, message="too long")  y = exp(x)  return y })",
                         {"n", "m"}));
}

TEST(Padding, StillReportsABadIndexOutsideThePadding) {
  EXPECT_TRUE(pads_right(R"(fn main(ids: i64[n], const_table: f32[3]) {
    y = gather(const_table, ids)  return y })"));
}

TEST(Padding, RefusalsNameTheOperatorTheReasonAndTheOverride) {
  EXPECT_EQ(refusal(R"(a = reduce_mean(x, axes=[0]) @ "node \"pool\""  y = exp(a))"),
            "cannot pad n: node \"pool\" reduces over the padded axis, which changes output "
            "\"output\"\nnote: if that is harmless, as in a model that masks the padding, compile "
            "with --trust-padding");
  const std::string state = "h = take(x, index=0)  ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"y = softmax(x, axis=0)", "softmax reduces over"},
      {"y = take(x, index=n - 1)", "take reads from a position that padding moves"},
      {"a = concat(x, x)  y = reshape(a, shape=[n, 2, m])", "reshape reads from a position"},
      {"y = shape_value(values=[n], shape=[])", "shape_value computes a value from the size"},
      {"a = reshape(at, shape=[1, 1, n])  y = max_pool(a, window=[3], pad_after=[2])",
       "max_pool reads the padding"},
      {"y = gather(x, at)", "gather indexes the padded axis by data"},
      {state + "y = loop t in n (s = h) { e = exp(s)  yield e }", "loop carries its final state"},
      {"y = loop t in n () { e = take(x, index=n - 1 - t)  yield e }", "take reads from"},
      {state + "y = loop t in n () { e = take(h, index=t)  yield e }", "steps that padding adds"},
      {"y = loop t in n () { e = draw_uniform(shape=[])  yield e }", "steps that padding adds"},
      {"y = if n == 1 { a = exp(x)  yield a } else { yield x }", "if branches on the size"},
      {"y = if m > 2 { check(condition=n == m, message=\"\")  yield x } else { yield x }",
       "a check that depends on the size"},
      {"$k = read_integer(k)  y = slice(x, count=$k)", "a check that depends on the size"},
      {"a = reduce_sum(at, axes=[0])  $k = read_integer(a)  y = iota(count=$k)", "reduce_sum"},
      {"a = reshape(at, shape=[1, n, 1])  y = sort_rows(a, count=1)", "sort_rows is not known"},
      {"y = scatter(at, at, at)", "scatter is not known"},
      {"y = draw_uniform(shape=[2, n])", "draw_uniform draws as many"},
  };
  for (const auto& [body, reason] : cases) {
    EXPECT_THAT(refusal(body), AllOf(HasSubstr(reason), HasSubstr("--trust-padding"))) << body;
  }
  EXPECT_EQ(refusal("y = draw_uniform(shape=[m])"), "no error");
}

TEST(Padding, ATrustedModelSeesThePadValues) {
  const Function function = parse_function(R"(fn main(x: f32[n], mask: f32[n]) {
    kept = multiply(x, mask)  masked = reduce_sum(kept, axes=[0])  all = reduce_sum(x, axes=[0])
    return masked, all, kept })");
  const Function padded = add_buckets(function, {{{"n", {2, 5}}}, true, {{"x", 100}}, true});
  for (const auto& [n, added] : std::map<int64_t, float>{{1, 100}, {2, 0}, {3, 200}, {6, 0}}) {
    const Tensors inputs = random_inputs(function, {{"n", n}});
    const Tensors expected = interpret(function, inputs);
    expected[1].values<float>()[0] += added;
    EXPECT_TRUE(all_close(interpret(padded, inputs), expected)) << n;
  }
}

/// Graphs that move, merge, split and reduce axes without regard to which one is padded.
class Scrambler {
 public:
  explicit Scrambler(uint64_t seed) : random_(seed) {}

  Function make() {
    Shape shape{symbol("n"), symbol("m"), 2};
    std::rotate(shape.begin(), shape.begin() + below(3), shape.end());
    values_.push_back(b_.parameter("x", f32(shape)));
    for (int64_t steps = 2 + below(5); steps > 0; --steps) values_.push_back(step(values_.back()));
    return b_.finish({values_.back()});
  }

 private:
  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

  Var like(const Var& x) {
    Vars same = values_;
    std::erase_if(same, [&](const Var& other) { return b_.shape_of(other) != b_.shape_of(x); });
    return same[below(same.size())];
  }

  Var step(const Var& x) {
    Shape shape = b_.shape_of(x);
    const int64_t axis = below(shape.size());
    const Dim extent = shape[axis];
    switch (below(16)) {
      case 0: return b_.emit(ops::Add{}, x, like(x));
      case 1:
      case 2: return transpose(x);
      case 3:
      case 4:
        if (axis == 0) return b_.emit(ops::Reshape{{element_count(shape)}}, x);
        shape[axis - 1] = shape[axis - 1] * extent;
        shape.erase(shape.begin() + axis);
        return b_.emit(ops::Reshape{shape}, x);
      case 5:
      case 6: return split(x, axis);
      case 7: return b_.emit(ops::ReduceSum{{{{axis}, true}}}, x);
      case 8: return b_.emit(ops::Scan{axis}, x);
      case 9: return b_.emit(ops::Concat{axis}, x, b_.emit(ops::Sin{}, like(x)));
      case 10: return b_.emit(ops::Slice{axis, extent - 1, extent, -1}, x);
      case 11: return b_.emit(ops::Slice{axis, below(2) * (extent / 2), ceil_div(extent, 2)}, x);
      case 12: return shift(x, axis);
      case 13: return look_up(x, axis);
      default: return recur(x, axis);
    }
  }

  Var transpose(const Var& x) {
    std::vector<int64_t> order(x.tensor().rank());
    std::iota(order.begin(), order.end(), 0);
    const int64_t first = below(order.size());
    std::swap(order[first], order[below(order.size())]);
    return b_.emit(ops::Transpose{order}, x);
  }

  Var split(const Var& x, int64_t axis) {
    Shape shape = b_.shape_of(x);
    const Dim factor = Shape{symbol("n"), symbol("m"), 2}[below(3)];
    const std::optional<Dim> rest = exact_quotient(shape[axis], factor);
    if (!rest) return transpose(x);
    shape[axis] = *rest;
    shape.insert(shape.begin() + axis + below(2), factor);
    return b_.emit(ops::Reshape{shape}, x);
  }

  Var shift(const Var& x, int64_t axis) {
    ops::Pad pad{Shape(x.tensor().rank()), Shape(x.tensor().rank())};
    pad.before[axis] = below(3) - 1;
    pad.after[axis] = below(2) - pad.before[axis];
    return b_.emit(pad, x, b_.constant(Tensor::scalar(0.5F)));
  }

  /// By position, or by data that is a valid index only where the input is no padding.
  Var look_up(const Var& x, int64_t axis) {
    if (below(2) == 0)
      return b_.emit(ops::Gather{axis}, x, b_.emit(ops::Iota{b_.shape_of(x)[axis]}));
    const Var bad =
        b_.emit(ops::Cast{DType::I64}, b_.emit(ops::Not{}, b_.emit(ops::Equal{}, x, x)));
    const Var entry = b_.emit(ops::Gather{}, b_.constant(Tensor::of<float>({1}, {2})), bad);
    return b_.emit(ops::Multiply{}, x, entry);
  }

  Var recur(const Var& x, int64_t axis) {
    const Dim steps = b_.shape_of(x)[axis];
    const bool backwards = below(4) == 0;
    const Var zero = b_.constant(Tensor::scalar(0.0F));
    Shape shape = b_.shape_of(x);
    shape.erase(shape.begin() + axis);
    const Var start = b_.emit(ops::Expand{shape}, zero);
    const Vars results = b_.loop(steps, {start}, [&](const Dim& t, const Vars& state) {
      const Var row = b_.emit(ops::Take{axis, backwards ? steps - 1 - t : t}, x);
      const Var next = b_.emit(ops::Tanh{}, b_.emit(ops::Add{}, state[0], row));
      return Vars{next, next};
    });
    return results[!shape.empty() && below(4) == 0 ? 0 : 1];
  }

  std::mt19937_64 random_;
  BlockBuilder b_;
  Vars values_;
};

TEST(Padding, WhateverTheProofAcceptsIsUnchanged) {
  static uint64_t seed = 0;
  constexpr int64_t graphs = 150;
  int64_t accepted = 0;
  for (const uint64_t end = seed + graphs; seed < end; ++seed) {
    const Function function = Scrambler(seed).make();
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, to_text(function)));
    Buckets buckets{{{"n", {5}}}, true, {{"x", NAN}}};
    if (seed % 3 == 0) buckets.sizes["m"] = {4};
    Function padded;
    const std::string error = error_of([&] { padded = add_buckets(function, buckets); });
    if (!padded.body) {
      ASSERT_THAT(error, HasSubstr("--trust-padding"));
      continue;
    }
    ++accepted;
    verify(padded);
    const Runner run = [&](const Tensors& inputs) { return interpret(padded, inputs); };
    ASSERT_TRUE(agrees_with_interpreter(function, run, size_grid(function, {1, 2, 3, 4})));
  }
  EXPECT_GT(accepted, graphs / 3);
  EXPECT_LT(accepted, graphs * 9 / 10);
}

}  // namespace
}  // namespace supple::testing

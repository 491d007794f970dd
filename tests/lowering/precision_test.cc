// The interpreter and every target keep 16-bit intermediates in f32.

#include "ir/precision.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using ::testing::Each;

Tensor filled(DType dtype, std::vector<int64_t> shape, double value) {
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_float(i, value);
  return tensor;
}

/// Every element of the first result is `expected`, where every element of the input is `given`.
void expect_gives(const std::string& text, double given, double expected) {
  SCOPED_TRACE(text);
  const Function function = parse_function(text);
  const Tensor x = filled(function.body->params[0].tensor().dtype, {3}, given);
  const auto elements = [](const Tensor& tensor) {
    std::vector<double> values;
    while (std::ssize(values) < tensor.size())
      values.push_back(tensor.float_at(std::ssize(values)));
    EXPECT_FALSE(values.empty());
    return values;
  };
  EXPECT_THAT(elements(interpret(function, {x})[0]), Each(expected));
  for (const std::string& target : runnable_targets()) {
    EXPECT_THAT(elements(VM(compile(function, options_for(target))).run(x)[0]), Each(expected))
        << target;
  }
}

/// The squares of 300 overflow f16.
void expect_squares_survive(const std::string& from_s_to_t) {
  expect_gives("fn main(x: f16[n]) { s = multiply(x, x) " + from_s_to_t + " y = sqrt(t) return y }",
               300, 300);
}

TEST(Precision, OperatorsAreWidened) {
  expect_gives("fn main(x: f16[n]) { a = multiply(x, x)  y = sqrt(a)  return y }", 300, 300);
  expect_gives("fn main(x: bf16[n]) { a = multiply(x, x)  y = cast(a, to=f32)  return y }", 255,
               255 * 255);
  expect_squares_survive("r = reshape(s, shape=[1, n])  t = reduce_mean(r, axes=[1])");
  expect_squares_survive("t = concat(s, s)");
  expect_squares_survive("t = scan(s, combiner=\"max\")");
  expect_squares_survive("t = compute(s, shape=[n], values=[in0[_i0] * f16(2) / f16(2)])");
  expect_gives(R"(fn main(x: f16[n]) { a = reshape(x, shape=[1, n])  b = reshape(x, shape=[n, 1])
    p = matmul(a, b)  y = divide(p, x)  return y })",
               300, 900);
}

TEST(Precision, ConstantsAreFoldedInF32) {
  expect_gives(R"(fn main(x: f16[n]) { k = constant(value=f16[]{300})  s = multiply(k, k)
    y = divide(s, x)  return y })",
               300, 300);
}

TEST(Precision, ControlFlowCarriesF32) {
  expect_squares_survive("t = if n >= 2 { yield s } else { yield x }");
  expect_squares_survive("t = loop i in n (h = x) { yield s }");
  expect_squares_survive("t = loop i in n () { e = take(s, index=i)  yield e }");
  expect_squares_survive(
      "e = empty_array(rank=1, dtype=f16)  a = append(e, x)  b = append(a, s)  t = read_array(b, "
      "index=1)");
  expect_squares_survive(
      "f = lambda (v: f16[n], self: fn(f16[n] to f16[n])) { yield v }  t = invoke(f, s)");
  expect_gives(R"(fn main(x: f16[n]) { y = loop i in 4095 (h = x) { g = add(h, x)  yield g }
    return y })",
               1, 4096);
}

TEST(Precision, CastsAndOutputsRound) {
  expect_gives("fn main(x: f16[n]) { y = multiply(x, x)  return y }", 300, HUGE_VAL);
  for (const char* rounding :
       {"t = cast(s, to=f16)", "w = cast(s, to=f32)  t = cast(w, to=f16)",
        "t = compute(s, shape=[n], values=[cast(f16, cast(f32, in0[_i0])) * f16(1)])"}) {
    expect_gives(fmt::format("fn main(x: f16[n]) {{ s = multiply(x, x) {} y = sqrt(t) return y }}",
                             rounding),
                 300, HUGE_VAL);
  }
}

TEST(Precision, AnOutputIsNotRoundedForItsOtherUses) {
  expect_gives("fn main(x: f16[n]) { s = multiply(x, x)  y = sqrt(s)  return y, s }", 300, 300);
}

TEST(Precision, AKernelRoundsOnlyWhatItStores) {
  expect_gives(R"(kernel root(n) { input x: f16[n]  output y: f16[n]
      parallel for i in n { var s = x[i] * x[i]  y[i] = sqrt(s) } }
    fn main(x: f16[n]) { a = negate(x)  y = call_kernel(a, kernel=root, symbols=[n])  return y })",
               300, 300);
}

TEST(Precision, WhatIsOnlyMovedStaysIn16Bits) {
  const Function function = model(R"(fn main(ids: i64[n], const_table: f16[1000, 8]) {
    rows = gather(const_table, ids)  y = exp(rows)  return y })");
  const Executable executable = compile(function);
  EXPECT_EQ(executable.program().weights.at(0).dtype(), DType::F16);

  const Function widened = widen_floats(function);
  EXPECT_EQ(widen_floats(widened).body, widened.body);
}

TEST(Precision, EveryLevelMeansTheSame) {
  const Function function = model(R"(fn main(x: f16[n, 24], const_w: f16[24, 24]) {
    y = loop i in 2 (h = x) { p = matmul(h, const_w)  s = softmax(p, axis=1)  yield s }
    return y })");
  EXPECT_THAT(schedules(function), ::testing::HasSubstr("contraction"));
  for (const std::string& target : runnable_targets()) {
    CompileOptions options = options_for(target);
    options.verify_each = true;
    EXPECT_NO_THROW(compile(function, options)) << target;
  }
}

}  // namespace
}  // namespace supple::testing

#include "frontends/value.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "ir/interpreter.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using namespace frontends;

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;

/// Runs a formula of one or two inputs, all of whose sizes are symbols.
Tensor computed(const Tensors& inputs, const std::function<Value(const Values&)>& formula) {
  BlockBuilder builder;
  Values values;
  for (const Tensor& input : inputs) {
    TensorType type = type_of(input);
    for (int64_t axis = 0; axis < type.rank(); ++axis)
      type.shape[axis] = symbol(fmt::format("s{}_{}", values.size(), axis));
    values.push_back(Value::parameter(builder, fmt::format("x{}", values.size()), type));
  }
  const Function function = builder.finish({formula(values)});
  verify(function);
  return interpret(function, inputs)[0];
}

Tensor computed(const Tensor& input, const std::function<Value(const Value&)>& formula) {
  return computed(Tensors{input}, [&](const Values& in) { return formula(in[0]); });
}

template <class T>
Tensor vector_of(const std::vector<T>& elements) {
  return Tensor::of<T>({std::ssize(elements)}, elements);
}

Tensor counting(std::vector<int64_t> shape) {
  Tensor tensor = Tensor::uninitialized(DType::I64, std::move(shape));
  std::iota(tensor.values<int64_t>().begin(), tensor.values<int64_t>().end(), 0);
  return tensor;
}

std::vector<double> listed_elements(const Tensor& tensor) {
  std::vector<double> elements;
  for (int64_t i = 0; i < tensor.size(); ++i) elements.push_back(tensor.float_at(i));
  return elements;
}

#define FORMULA(input, expression) computed(input, [&](const Value& x) { return expression; })
#define EXPECT_ELEMENTS(input, expression, ...)                   \
  EXPECT_THAT(listed_elements(FORMULA(input, expression)),        \
              ElementsAreArray(std::vector<double>{__VA_ARGS__})) \
      << #expression
#define EXPECT_REFUSED(input, expression, message) \
  EXPECT_THAT(error_of([&] { FORMULA(input, expression); }), HasSubstr(message)) << #expression

TEST(Formulas, OperatorsTakeAScalarOnEitherSide) {
  const Tensor numbers = vector_of<float>({1, 2, 4});
  EXPECT_ELEMENTS(numbers, 1 + x * 2 - 0.5, 2.5, 4.5, 8.5);
  EXPECT_ELEMENTS(numbers, 8 / x - (1 - x), 8, 5, 5);
  EXPECT_ELEMENTS(numbers, x.dim(0) * x / (x.dim(0) - 1), 1.5, 3, 6);
  EXPECT_ELEMENTS(numbers, pow(2, x) + pow(x, 2) + pow(x, -1), 4, 8.5, 32.25);
  EXPECT_ELEMENTS(numbers, maximum(x, 2) - minimum(3, x), 1, 0, 1);
  EXPECT_ELEMENTS(numbers, x + vector_of<float>({10, 20, 30}), 11, 22, 34);
  EXPECT_ELEMENTS(numbers, x < 2 || 4 <= x, 1, 0, 1);
  EXPECT_ELEMENTS(numbers, x >= 2 && !(x > 2), 0, 1, 0);
  EXPECT_ELEMENTS(numbers, (x == 2) ^ (4 != x), 1, 0, 0);
  EXPECT_ELEMENTS(numbers, where(x > 1, 0.5, 7), 7, 0.5, 0.5);
  EXPECT_EQ(FORMULA(numbers, where(x > 1, 1, x.dim(0))).dtype(), DType::I64);
  const Tensor bytes = vector_of<uint8_t>({1, 6, 255});
  EXPECT_ELEMENTS(bytes, (x & 3) | (1 << x) | (~x >> 7), 3, 67, 3);
}

TEST(Formulas, IntegersAreExact) {
  const int64_t large = (int64_t{1} << 62) + 1;
  EXPECT_EQ(FORMULA(counting({2}), x + large).integer_at(1), large + 1);
  EXPECT_EQ(FORMULA(counting({2}), pow(x + 2, 39)).integer_at(1), 4052555153018976267);
  EXPECT_EQ(FORMULA(vector_of<uint64_t>({1}), UINT64_MAX - x).values<uint64_t>()[0],
            UINT64_MAX - 1);
}

TEST(Formulas, AScalarThatTheTypeCannotHoldIsAnError) {
  const Tensor bytes = Tensor::zeros(DType::U8, {300});
  EXPECT_REFUSED(counting({2}), x * 0.5, "i64 can't hold 0.5");
  EXPECT_REFUSED(counting({2}), x + 0x1p63, "i64 can't hold");
  EXPECT_REFUSED(counting({2}), x < std::nan(""), "i64 can't hold nan");
  EXPECT_REFUSED(bytes, x + 300, "u8 can't hold 300");
  EXPECT_REFUSED(bytes, -1 * x, "u8 can't hold -1");
  EXPECT_REFUSED(bytes, x + x.dim(0), "u8 can't hold 300");
  EXPECT_REFUSED(bytes, (x == 0) == 2, "bool can't hold 2");
  EXPECT_REFUSED(vector_of<float>({1}), x * 1e300, "f32 can't hold 1e+300");
  EXPECT_ELEMENTS(vector_of<int8_t>({0, 1}), x * 127.0 + -128, -128, -1);
  EXPECT_ELEMENTS(vector_of<uint8_t>({0, 1}), x + x.dim(0), 2, 3);
}

TEST(Formulas, OperandsMustAgree) {
  BlockBuilder other;
  const Value foreign = Value::parameter(other, "y", i64({2}));
  EXPECT_REFUSED(counting({2}), x + foreign, "different builders");
  EXPECT_REFUSED(counting({2}), concat({x, foreign}), "different builders");
  EXPECT_REFUSED(counting({2}), x[foreign], "different builders");
  EXPECT_REFUSED(counting({2}), where(x > 0, foreign, 0), "different builders");
  EXPECT_REFUSED(counting({2}), x + x.cast(DType::F32), "differ in type");
  EXPECT_REFUSED(counting({2}), x && x, "&& takes bools");
  EXPECT_REFUSED(counting({2}), (x > 0) * 1, "does not take bool");
  EXPECT_EQ((foreign * 1.0 / 1).var(), foreign.var());
}

TEST(Formulas, DivisionTruncatesAndFloorDivisionIsNumPys) {
  const Tensor dividends = vector_of<int32_t>({7, -7, 6, 0});
  EXPECT_ELEMENTS(dividends, x / -2, -3, 3, -3, 0);
  EXPECT_ELEMENTS(dividends, x % -2, 1, -1, 0, 0);
  EXPECT_ELEMENTS(dividends, floor_divide(x, 2), 3, -4, 3, 0);
  EXPECT_ELEMENTS(dividends, floor_divide(x, -2), -4, 3, -3, 0);
  EXPECT_ELEMENTS(dividends, floor_mod(x, 2), 1, 1, 0, 0);
  EXPECT_ELEMENTS(dividends, floor_mod(x, -2), -1, -1, 0, 0);
  EXPECT_ELEMENTS(dividends, floor_divide(x, 0) + floor_mod(x, 0), 0, 0, 0, 0);

  const Tensors floats{vector_of<double>({1, -7.5, 7.5, 0, -1, 1, -1, 6}),
                       vector_of<double>({0.1, 2, -2, -3, HUGE_VAL, HUGE_VAL, 0, -3})};
  EXPECT_TRUE(computed(floats, [](const Values& in) {
                return floor_divide(in[0], in[1]);
              }).identical(vector_of<double>({9, -4, -4, -0.0, -1, 0, -HUGE_VAL, -2})));
  const Tensor rests = computed(floats, [](const Values& in) { return floor_mod(in[0], in[1]); });
  EXPECT_TRUE(all_close(
      {rests}, {vector_of<double>({0.1, 0.5, -0.5, 0, HUGE_VAL, 1, std::nan(""), 0})}, 1e-15));
  EXPECT_TRUE(std::signbit(rests.float_at(7)));
}

/// The positions that Python's `slice.indices` gives.
std::vector<double> python_slice(std::optional<int64_t> start, std::optional<int64_t> stop,
                                 int64_t step, int64_t size) {
  const auto adjusted = [&](int64_t bound) {
    if (bound < 0) return bound < -size ? (step < 0 ? -1 : 0) : bound + size;
    return bound >= size ? (step < 0 ? size - 1 : size) : bound;
  };
  const int64_t end = stop ? adjusted(*stop) : step < 0 ? -1 : size;
  const int64_t stride = std::clamp<int64_t>(step, -100, 100);
  std::vector<double> positions;
  int64_t at = start ? adjusted(*start) : step < 0 ? size - 1 : 0;
  for (; step < 0 ? at > end : at < end; at += stride) positions.push_back(at);
  return positions;
}

TEST(Indexing, ConstantSlicesAreClampedAsInNumPy) {
  const std::vector<std::optional<int64_t>> bounds{{}, INT64_MIN, -3, -1, 0, 2, INT64_MAX};
  for (const int64_t step : std::vector<int64_t>{1, 2, -1, -3, INT64_MIN}) {
    for (const auto& start : bounds) {
      BlockBuilder builder;
      const Value x = Value::parameter(builder, "x", i64({symbol("n")}));
      Values parts;
      for (const auto& stop : bounds) parts.push_back(x[slice(start, stop, step)]);
      const Function function = builder.finish(vars_of(parts));
      for (const int64_t size : {0, 1, 2, 3, 7}) {
        const Tensors got = interpret(function, {counting({size})});
        for (size_t i = 0; i < bounds.size(); ++i)
          ASSERT_EQ(listed_elements(got[i]), python_slice(start, bounds[i], step, size));
      }
    }
  }
}

TEST(Indexing, SliceBoundsMayComeFromData) {
  for (const int64_t step : {1, 3, -1, -2}) {
    BlockBuilder builder;
    const Value x = Value::parameter(builder, "x", i64({symbol("n")}));
    const Value bounds = Value::parameter(builder, "bounds", i64({2}));
    const Dim first = builder.read_integer(bounds[0]);
    const Function function =
        builder.finish({x[slice(first, builder.read_integer(bounds[-1]), step)]});
    for (const int64_t size : {0, 1, 4}) {
      for (int64_t start = -6; start <= 6; ++start) {
        for (int64_t stop = -6; stop <= 6; ++stop) {
          const Tensors got =
              interpret(function, {counting({size}), vector_of<int64_t>({start, stop})});
          ASSERT_EQ(listed_elements(got[0]), python_slice(start, stop, step, size));
        }
      }
    }
  }
}

TEST(Indexing, ProvedBoundsLeaveNoClampAndNoCheck) {
  BlockBuilder builder;
  const Dim n = symbol("n");
  const Value x = Value::parameter(builder, "x", f32({n, 2 * n + 1}));
  const Value y = x[{slice(0, n / 2), slice(n, {})}];
  EXPECT_THAT(y.shape(), ElementsAre(n / 2, n + 1));
  const Value z = x[{slice({}, {}, -1), -1, new_axis}];
  EXPECT_THAT(z.shape(), ElementsAre(n, 1));
  EXPECT_EQ(count_ops(builder.finish({y, z, x[slice(1, -1)]}), "check"), 0);
}

TEST(Indexing, PositionsCountFromTheEndAndAreChecked) {
  const Tensor matrix = counting({2, 3});
  EXPECT_ELEMENTS(matrix, x[-1], 3, 4, 5);
  EXPECT_ELEMENTS(matrix, (x[{all, x.dim(0)}]), 2, 5);
  EXPECT_ELEMENTS(matrix, (x[{ellipsis, x.dim(0) - 4}]), 1, 4);
  EXPECT_REFUSED(matrix, x[2], "index 2 is out of range for size 2");
  EXPECT_REFUSED(matrix, x[-3], "index -3 is out of range for size 2");
  EXPECT_REFUSED(counting({0}), x[-1], "index -1 is out of range for size 0");
  EXPECT_REFUSED(matrix, x[x], "out of range");
  EXPECT_REFUSED(matrix, (x[{0, 0, 0}]), "has 2 axes, but the index has 3");
  EXPECT_REFUSED(matrix, (x[{ellipsis, ellipsis}]), "one ellipsis");
  EXPECT_REFUSED(matrix, (x[{x, x}]), "one tensor");
  EXPECT_REFUSED(matrix, x[x > 0], "must hold integers");
  EXPECT_REFUSED(matrix, x[slice(0, 1, 0)], "step");
}

TEST(Indexing, ATensorsAxesGoWhereNumPyPutsThem) {
  const Tensor block = counting({2, 3, 4});
  const auto rows = [](const Value& x) {
    return Value::constant(x.builder(), vector_of<int32_t>({-1, 0}));
  };
  EXPECT_ELEMENTS(block, (x[{all, rows(x), 1}]), 9, 1, 21, 13);
  EXPECT_ELEMENTS(block, (x[{1, all, rows(x)}]), 15, 19, 23, 12, 16, 20);
  EXPECT_ELEMENTS(block, (x[{all, rows(x), ellipsis, 1}]), 9, 21, 1, 13);
  EXPECT_THAT(FORMULA(block, (x[{new_axis, all, rows(x).unsqueeze(0)}])).shape(),
              ElementsAre(1, 2, 1, 2, 4));
}

TEST(Formulas, Reductions) {
  const Tensor matrix = Tensor::of<float>({2, 3}, {1, 5, 3, 6, 2, 4});
  EXPECT_ELEMENTS(matrix, sum(x), 21);
  EXPECT_ELEMENTS(matrix, sum(x > 2, 0), 1, 1, 2);
  EXPECT_ELEMENTS(matrix, prod(x, {1, 0}), 720);
  EXPECT_ELEMENTS(matrix, x - mean(x, -1, {.keep_axes = true}), -2, 2, 0, 2, -2, 0);
  EXPECT_ELEMENTS(matrix, max(x, 0) - min(x, 0), 5, 3, 1);
  EXPECT_ELEMENTS(matrix, argmax(x) * 10 + argmin(x), 10, 1);
  EXPECT_ELEMENTS(matrix, cumsum(x), 1, 6, 9, 6, 8, 12);
  EXPECT_THAT(FORMULA(matrix, argmax(x, -2, {.keep_axes = true})).shape(), ElementsAre(1, 3));
  EXPECT_REFUSED(matrix, sum(x, {1, -1}), "listed twice");
  EXPECT_REFUSED(counting({2}), mean(x), "takes floats");
}

TEST(Formulas, ShapesAndNewTensors) {
  const Tensor matrix = counting({2, 3});
  EXPECT_ELEMENTS(matrix, x.swap_axes(-1, 0).flatten(), 0, 3, 1, 4, 2, 5);
  EXPECT_ELEMENTS(matrix, stack({x[0], x[1]}, -1), 0, 3, 1, 4, 2, 5);
  EXPECT_ELEMENTS(matrix, split(x, {1, x.dim(1) - 1}, 1)[1], 1, 2, 4, 5);
  EXPECT_ELEMENTS(matrix, chunk(x, 2)[1].squeeze(-2), 3, 4, 5);
  EXPECT_THAT(FORMULA(matrix, x.reshape({-1, 2}).unsqueeze(-1)).shape(), ElementsAre(3, 2, 1));
  EXPECT_ELEMENTS(matrix, tril(x + 1), 1, 0, 0, 4, 5, 0);
  EXPECT_ELEMENTS(matrix, triu(x, 1), 0, 1, 2, 0, 0, 5);
  EXPECT_ELEMENTS(matrix, causal_mask(x.builder(), x.dim(0), x.dim(1)), 0, 0, -HUGE_VAL, 0, 0, 0);
  EXPECT_ELEMENTS(matrix, arange(x.builder(), x.dim(1), -2, -2), 3, 1, -1);
  EXPECT_ELEMENTS(matrix, arange(x.builder(), 4, x.dim(1)));
  EXPECT_ELEMENTS(matrix, full(x.builder(), {x.dim(0)}, 1.5) + zeros(x.builder(), {1}), 1.5, 1.5);
  EXPECT_REFUSED(matrix, x.squeeze(0), "can't be squeezed");
  EXPECT_REFUSED(matrix, x.unsqueeze(3), "new axis 3");
  EXPECT_REFUSED(matrix, chunk(x, 2, 1)[0], "3 doesn't divide into 2 parts");
  EXPECT_REFUSED(matrix, split(x, {1, 2})[0], "add up to 3");
  EXPECT_THAT(error_of([] { concat({}); }), HasSubstr("nothing to join"));
}

TEST(Formulas, FunctionsOfEachElement) {
  const Tensor input = vector_of<double>({0.3, 1.7});
  const auto expect = [&](Value (*formula)(const Value&), double (*reference)(double)) {
    EXPECT_TRUE(all_close({computed(input, formula)},
                          {vector_of<double>({reference(0.3), reference(1.7)})}, 1e-12));
  };
  expect(frontends::exp, std::exp);
  expect(frontends::log, std::log);
  expect(frontends::sqrt, std::sqrt);
  expect(frontends::tanh, std::tanh);
  expect(frontends::erf, std::erf);
  expect(frontends::sin, std::sin);
  expect(frontends::cos, std::cos);
  expect(frontends::floor, std::floor);
  expect(frontends::ceil, std::ceil);
  expect(frontends::round, std::round);
  expect(frontends::rsqrt, [](double x) { return 1 / std::sqrt(x); });
  expect(frontends::silu, [](double x) { return x / (1 + std::exp(-x)); });
}

TEST(Formulas, AttentionAndLoops) {
  const Tensor rows = Tensor::of<float>({2, 1}, {1, 2});
  const Tensor weights = computed(rows, [](const Value& q) {
    const Value mask = causal_mask(q.builder(), q.dim(0), q.dim(0));
    return softmax(matmul(q, q.swap_axes(0, 1)) * 0.5 + mask);
  });
  const float first = 1 / (1 + std::exp(1.0F));
  EXPECT_TRUE(all_close({weights}, {Tensor::of<float>({2, 2}, {1, 0, first, 1 - first})}));

  const Tensor total = computed(counting({4}), [](const Value& x) {
    const auto step = [&](const Dim& i, const Vars& sums) { return Vars{sums[0] + x[i] * i}; };
    return values_of(x.builder(), x.builder().loop(x.dim(0), {x.scalar(0)}, step))[0];
  });
  EXPECT_EQ(total.integer_at(0), 14);
}

#undef FORMULA
#undef EXPECT_ELEMENTS
#undef EXPECT_REFUSED

}  // namespace
}  // namespace supple::testing

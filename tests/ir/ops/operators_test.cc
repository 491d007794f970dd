// The interpreter is the oracle for everything else, so these tests expect values that were worked
// out by hand or by plain loops.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "ir/interpreter.h"
#include "ir/ops.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::AssertionResult;
using ::testing::HasSubstr;
using Sizes = std::vector<int64_t>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

Tensor floats(const Sizes& shape, const std::vector<double>& values, DType dtype = DType::F32) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  EXPECT_EQ(tensor.size(), values.size());
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_float(i, values.at(i));
  return tensor;
}

Tensor row_of(const std::vector<double>& values, DType dtype = DType::F32) {
  return floats({std::ssize(values)}, values, dtype);
}

Tensor integers(const Sizes& values, DType dtype = DType::I64) {
  Tensor tensor = Tensor::zeros(dtype, {std::ssize(values)});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_integer(i, values[i]);
  return tensor;
}

Tensor bools(const Sizes& values) { return integers(values, DType::Bool); }

/// 0, 1, 2 and so on.
Tensor counting(const Sizes& shape) {
  Tensor tensor = Tensor::zeros(DType::F32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_integer(i, i);
  return tensor;
}

AssertionResult op_gives(const Op& op, const Tensors& args, const Tensor& expected,
                         double tolerance = 0) {
  return all_close(evaluate(op, args), {expected}, tolerance) << " from " << op.name();
}

std::string op_refusal(const Op& op, const Tensors& args) {
  return error_of([&] { evaluate(op, args); });
}

TEST(Pointwise, FloatFunctions) {
  const Tensor x = row_of({-1.5, 0.25, 2.5});
  EXPECT_TRUE(op_gives(ops::Negate{}, {x}, row_of({1.5, -0.25, -2.5})));
  EXPECT_TRUE(op_gives(ops::Abs{}, {x}, row_of({1.5, 0.25, 2.5})));
  EXPECT_TRUE(op_gives(ops::Floor{}, {x}, row_of({-2, 0, 2})));
  EXPECT_TRUE(op_gives(ops::Ceil{}, {x}, row_of({-1, 1, 3})));
  EXPECT_TRUE(op_gives(ops::Round{}, {x}, row_of({-2, 0, 2})));
  EXPECT_TRUE(op_gives(ops::Relu{}, {x}, row_of({0, 0.25, 2.5})));
  EXPECT_TRUE(op_gives(ops::Sqrt{}, {row_of({-1, 0.25, inf})}, row_of({nan, 0.5, inf})));
  EXPECT_TRUE(op_gives(ops::Exp{}, {row_of({1, -inf, 100})}, row_of({2.7182818, 0, inf}), 1e-6));
  EXPECT_TRUE(op_gives(ops::Log{}, {row_of({2, 0, -1})}, row_of({0.6931472, -inf, nan}), 1e-6));
  EXPECT_TRUE(op_gives(ops::Tanh{}, {row_of({1, -inf})}, row_of({0.7615942, -1}), 1e-6));
  EXPECT_TRUE(op_gives(ops::Erf{}, {row_of({1, -inf})}, row_of({0.8427008, -1}), 1e-6));
  EXPECT_TRUE(op_gives(ops::Sin{}, {row_of({1})}, row_of({0.8414710}), 1e-6));
  EXPECT_TRUE(op_gives(ops::Cos{}, {row_of({1})}, row_of({0.5403023}), 1e-6));
  EXPECT_TRUE(op_gives(ops::Sigmoid{}, {row_of({1, -200, inf})}, row_of({0.7310586, 0, 1}), 1e-6));
}

TEST(Pointwise, FloatArithmetic) {
  const Tensors args{row_of({7, -7, 1, nan, 1}), row_of({2, 2, 0, 1, nan})};
  EXPECT_TRUE(op_gives(ops::Add{}, args, row_of({9, -5, 1, nan, nan})));
  EXPECT_TRUE(op_gives(ops::Subtract{}, args, row_of({5, -9, 1, nan, nan})));
  EXPECT_TRUE(op_gives(ops::Multiply{}, args, row_of({14, -14, 0, nan, nan})));
  EXPECT_TRUE(op_gives(ops::Divide{}, args, row_of({3.5, -3.5, inf, nan, nan})));
  EXPECT_TRUE(op_gives(ops::Remainder{}, args, row_of({1, -1, nan, nan, nan})));
  EXPECT_TRUE(op_gives(ops::Power{}, args, row_of({49, 49, 1, nan, 1})));
  EXPECT_TRUE(op_gives(ops::Minimum{}, args, row_of({2, -7, 0, nan, nan})));
  EXPECT_TRUE(op_gives(ops::Maximum{}, args, row_of({7, 2, 1, nan, nan})));
  EXPECT_TRUE(op_gives(ops::Less{}, args, bools({0, 1, 0, 0, 0})));
  EXPECT_TRUE(op_gives(ops::LessEqual{}, {args[0], args[0]}, bools({1, 1, 1, 0, 1})));
  EXPECT_TRUE(op_gives(ops::Equal{}, {args[0], args[0]}, bools({1, 1, 1, 0, 1})));
}

TEST(Pointwise, RoundsToAtLeastF32AtEveryStep) {
  for (const auto& [dtype, big] : {std::pair(DType::BF16, 0x1p24), std::pair(DType::F32, 0x1p24),
                                   std::pair(DType::F64, 0x1p53)}) {
    const Expr x = load(dtype, 0, {0});
    const ops::Compute plus_one_minus_itself{{1}, {x + literal(dtype, 1) - x}};
    EXPECT_TRUE(op_gives(plus_one_minus_itself, {row_of({big}, dtype)}, row_of({0}, dtype)));
    EXPECT_TRUE(op_gives(plus_one_minus_itself, {row_of({big / 2}, dtype)}, row_of({1}, dtype)));
  }
}

TEST(Pointwise, IntegersWrapAndDivisionIsTotal) {
  const Tensors args{integers({7, -7, 5, INT64_MIN}), integers({2, 2, 0, -1})};
  EXPECT_TRUE(op_gives(ops::Divide{}, args, integers({3, -3, 0, INT64_MIN})));
  EXPECT_TRUE(op_gives(ops::Remainder{}, args, integers({1, -1, 0, 0})));
  EXPECT_TRUE(op_gives(ops::Add{}, args, integers({9, -5, 5, INT64_MAX})));
  EXPECT_TRUE(op_gives(ops::Abs{}, {args[0]}, integers({7, 7, 5, INT64_MIN})));
  EXPECT_TRUE(op_gives(ops::And{}, args, integers({2, 0, 0, INT64_MIN})));

  // Casting afterwards shows that the value itself has wrapped, not just its stored form.
  const Expr byte = load(DType::I8, 0, {0});
  EXPECT_TRUE(op_gives(ops::Compute{{1}, {cast(DType::I64, byte + byte)}},
                       {integers({100}, DType::I8)}, integers({-56})));
  const Expr unsigned_byte = load(DType::U8, 0, {0});
  EXPECT_TRUE(op_gives(ops::Compute{{1}, {cast(DType::I64, call(Fn::Not, {unsigned_byte}))}},
                       {integers({1}, DType::U8)}, integers({254})));
}

TEST(Pointwise, LargeUnsignedIntegersAreNotNegative) {
  const Tensors args{integers({-1, 6}, DType::U64), integers({2, -1}, DType::U64)};
  EXPECT_TRUE(op_gives(ops::Divide{}, args, integers({INT64_MAX, 0}, DType::U64)));
  EXPECT_TRUE(op_gives(ops::Remainder{}, args, integers({1, 6}, DType::U64)));
  EXPECT_TRUE(op_gives(ops::Less{}, args, bools({0, 1})));
  EXPECT_TRUE(op_gives(ops::Minimum{}, args, integers({2, 6}, DType::U64)));
  EXPECT_TRUE(op_gives(ops::Abs{}, {args[0]}, args[0]));
  EXPECT_TRUE(op_gives(ops::Cast{DType::F64}, {args[0]}, row_of({0x1p64, 6}, DType::F64)));
}

TEST(Pointwise, Bools) {
  const Tensors args{bools({0, 0, 1, 1}), bools({0, 1, 0, 1})};
  EXPECT_TRUE(op_gives(ops::Not{}, {args[0]}, bools({1, 1, 0, 0})));
  EXPECT_TRUE(op_gives(ops::And{}, args, bools({0, 0, 0, 1})));
  EXPECT_TRUE(op_gives(ops::Minimum{}, args, bools({0, 0, 0, 1})));
  EXPECT_TRUE(op_gives(ops::Or{}, args, bools({0, 1, 1, 1})));
  EXPECT_TRUE(op_gives(ops::Maximum{}, args, bools({0, 1, 1, 1})));
  EXPECT_TRUE(op_gives(ops::Xor{}, args, bools({0, 1, 1, 0})));
  EXPECT_TRUE(op_gives(ops::Less{}, args, bools({0, 1, 0, 0})));
  EXPECT_TRUE(
      op_gives(ops::Where{}, {args[1], row_of({1, 2, 3, 4}), row_of({9})}, row_of({9, 2, 9, 4})));
  EXPECT_THAT(op_refusal(ops::Add{}, args), HasSubstr("add does not take bool"));
}

TEST(Pointwise, Casts) {
  const Tensor x = row_of({-1.9, 300.5, nan, -inf, 1e30});
  EXPECT_TRUE(op_gives(ops::Cast{DType::I8}, {x}, integers({-1, 127, 0, -128, 127}, DType::I8)));
  EXPECT_TRUE(op_gives(ops::Cast{DType::U8}, {x}, integers({0, 255, 0, 0, 255}, DType::U8)));
  EXPECT_TRUE(op_gives(ops::Cast{DType::I64}, {x}, integers({-1, 300, 0, INT64_MIN, INT64_MAX})));
  EXPECT_TRUE(op_gives(ops::Cast{DType::U64}, {row_of({0x1p63, 1e30})},
                       integers({INT64_MIN, -1}, DType::U64)));
  EXPECT_TRUE(op_gives(ops::Cast{DType::Bool}, {row_of({0.1, -0.0, nan})}, bools({1, 0, 1})));
  EXPECT_TRUE(op_gives(ops::Cast{DType::Bool}, {integers({256, 0})}, bools({1, 0})));
  EXPECT_TRUE(op_gives(ops::Cast{DType::I8}, {integers({200})}, integers({-56}, DType::I8)));
  EXPECT_TRUE(
      op_gives(ops::Cast{DType::F16}, {row_of({2049, 1e5})}, row_of({2048, inf}, DType::F16)));
  EXPECT_TRUE(op_gives(ops::Cast{DType::F32}, {integers({(1LL << 60) + (1LL << 36) + 1})},
                       row_of({0x1p60 + 0x1p37})));
}

TEST(Pointwise, Broadcasts) {
  EXPECT_TRUE(op_gives(ops::Add{}, {floats({2, 1}, {10, 20}), row_of({1, 2, 3})},
                       floats({2, 3}, {11, 12, 13, 21, 22, 23})));
  EXPECT_TRUE(op_gives(ops::Add{}, {counting({0, 1}), row_of({1, 2})}, counting({0, 2})));
  EXPECT_THAT(op_refusal(ops::Add{}, {counting({2}), counting({3})}), HasSubstr("don't broadcast"));
}

TEST(Indexing, MovesElements) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(op_gives(ops::Reshape{{3, -1}}, {x}, counting({3, 2})));
  EXPECT_TRUE(op_gives(ops::Reshape{{1, 6, 1}}, {x}, counting({1, 6, 1})));
  EXPECT_TRUE(op_gives(ops::Reshape{}, {floats({1, 1}, {4})}, floats({}, {4})));
  EXPECT_TRUE(op_gives(ops::Reshape{{0, 5}}, {counting({3, 0})}, counting({0, 5})));
  EXPECT_TRUE(op_gives(ops::Transpose{{1, 0}}, {x}, floats({3, 2}, {0, 3, 1, 4, 2, 5})));
  EXPECT_TRUE(op_gives(ops::Transpose{{1, 2, 0}}, {counting({2, 1, 3})},
                       floats({1, 3, 2}, {0, 3, 1, 4, 2, 5})));
  EXPECT_TRUE(op_gives(ops::Expand{{2, 1}}, {row_of({1, 2})}, floats({2, 2}, {1, 2, 1, 2})));
  EXPECT_TRUE(op_gives(ops::Slice{-1, 2, 2, -2}, {x}, floats({2, 2}, {2, 0, 5, 3})));
  EXPECT_TRUE(op_gives(ops::Slice{0, 9, 0}, {x}, counting({0, 3})));
  EXPECT_TRUE(op_gives(ops::Take{1, 2}, {x}, row_of({2, 5})));
  EXPECT_TRUE(op_gives(ops::Concat{1}, {x, counting({2, 0}), floats({2, 1}, {8, 9})},
                       floats({2, 4}, {0, 1, 2, 8, 3, 4, 5, 9})));
  EXPECT_TRUE(op_gives(ops::Pad{{1, -1}, {0, 1}}, {x, floats({}, {9})},
                       floats({3, 3}, {9, 9, 9, 1, 2, 9, 4, 5, 9})));
  EXPECT_TRUE(op_gives(ops::Pad{{1}, {1}}, {counting({0}), floats({}, {9})}, row_of({9, 9})));
  EXPECT_TRUE(op_gives(ops::Iota{3}, {}, integers({0, 1, 2})));
  EXPECT_TRUE(op_gives(ops::ShapeValue{{4, INT64_MIN, INT64_MAX}, {3}}, {},
                       integers({4, INT64_MIN, INT64_MAX})));
}

TEST(Indexing, GatherChecksItsIndices) {
  const Tensor x = counting({2, 4});
  EXPECT_TRUE(op_gives(ops::Gather{1}, {x, integers({3, -4, 1}, DType::I32).reshaped({3, 1})},
                       floats({2, 3, 1}, {3, 0, 1, 7, 4, 5})));
  EXPECT_EQ(op_refusal(ops::Gather{1}, {x, integers({0, 7})}),
            "index 7 is out of range for size 4");
  EXPECT_EQ(op_refusal(ops::Gather{0}, {x, integers({-3})}), "index -3 is out of range for size 2");
}

TEST(Indexing, RefusesWhatDoesNotFit) {
  const Tensor x = counting({2, 3});
  EXPECT_THAT(op_refusal(ops::Reshape{{4, -1}}, {x}), HasSubstr("6 elements are no multiple of 4"));
  EXPECT_THAT(op_refusal(ops::Slice{1, 2, 2}, {x}),
              HasSubstr("2 to 3 are out of range for size 3"));
  EXPECT_THAT(op_refusal(ops::Transpose{{0, 0}}, {x}), HasSubstr("not an order"));
  EXPECT_THAT(op_refusal(ops::Take{2, 0}, {x}), HasSubstr("has no axis 2"));
  EXPECT_THAT(op_refusal(ops::Concat{0}, {x, counting({2, 2})}), HasSubstr("differ (3 and 2)"));
}

TEST(Reductions, CombineAlongAxes) {
  const Tensor x = floats({2, 3}, {1, -2, 3, 4, 5, -6});
  EXPECT_TRUE(op_gives(ops::ReduceSum{{{{1}}}}, {x}, row_of({2, 3})));
  EXPECT_TRUE(op_gives(ops::ReduceSum{{{{0, -1}, true}}}, {x}, floats({1, 1}, {5})));
  EXPECT_TRUE(op_gives(ops::ReduceProduct{{{{0}}}}, {x}, row_of({4, -10, -18})));
  EXPECT_TRUE(op_gives(ops::ReduceMin{{{{1}, true}}}, {x}, floats({2, 1}, {-2, -6})));
  EXPECT_TRUE(op_gives(ops::ReduceMax{{{{0}}}}, {x}, row_of({4, 5, 3})));
  EXPECT_TRUE(op_gives(ops::ReduceMean{{{0}}}, {x}, row_of({2.5, 1.5, -1.5})));
  EXPECT_TRUE(op_gives(ops::ReduceMean{{{0}, true}}, {integers({100, 120}, DType::I8)},
                       integers({110}, DType::I8)));
  EXPECT_TRUE(op_gives(ops::ReduceMax{{{{0}, true}}}, {row_of({1, nan, 2})}, row_of({nan})));
}

TEST(Reductions, OfNothingGiveTheIdentity) {
  const Tensor x = counting({1, 0});
  EXPECT_TRUE(op_gives(ops::ReduceSum{{{{1}}}}, {x}, row_of({0})));
  EXPECT_TRUE(op_gives(ops::ReduceProduct{{{{1}}}}, {x}, row_of({1})));
  EXPECT_TRUE(op_gives(ops::ReduceMax{{{{1}}}}, {x}, row_of({-inf})));
  EXPECT_TRUE(op_gives(ops::ReduceMin{{{{0}, true}}}, {bools({})}, bools({1})));
  EXPECT_THAT(op_refusal(ops::ArgExtreme{1}, {x}), HasSubstr("the axis is empty"));
}

TEST(Reductions, ArgExtremeBreaksTies) {
  const Tensor x = floats({3, 4}, {1, 5, 5, 1, 2, nan, 9, nan, -inf, -inf, -inf, -inf});
  EXPECT_TRUE(op_gives(ops::ArgExtreme{1}, {x}, integers({1, 1, 0})));
  EXPECT_TRUE(op_gives(ops::ArgExtreme{1, true, true}, {x}, integers({2, 3, 3})));
  EXPECT_TRUE(op_gives(ops::ArgExtreme{-1, false}, {x}, integers({0, 1, 0})));
}

TEST(Reductions, SoftmaxSurvivesLargeValues) {
  const Tensor x = floats({2, 3}, {1000, 1000, -inf, 0, std::log(3.0), -inf});
  EXPECT_TRUE(op_gives(ops::Softmax{}, {x}, floats({2, 3}, {0.5, 0.5, 0, 0.25, 0.75, 0}), 1e-6));
  EXPECT_TRUE(op_gives(ops::LogSoftmax{0}, {floats({2, 1}, {0, std::log(3.0)})},
                       floats({2, 1}, {std::log(0.25), std::log(0.75)}), 1e-6));
}

TEST(Layers, MatMulBroadcastsItsBatch) {
  EXPECT_TRUE(op_gives(ops::MatMul{}, {counting({2, 3}), counting({3, 2})},
                       floats({2, 2}, {10, 13, 28, 40})));
  EXPECT_TRUE(
      op_gives(ops::MatMul{}, {counting({1, 0}), counting({0, 2})}, floats({1, 2}, {0, 0})));

  const Tensor a = random_tensor(DType::F32, {2, 1, 37, 5}, 1);
  const Tensor b = random_tensor(DType::F32, {3, 5, 41}, 2);
  const Tensor expected = Tensor::zeros(DType::F32, {2, 3, 37, 41});
  for (int64_t at = 0; at < expected.size(); ++at) {
    const int64_t batch = at / (37 * 41);
    for (int64_t k = 0; k < 5; ++k) {
      expected.values<float>()[at] += a.values<float>()[(batch / 3 * 37 + at / 41 % 37) * 5 + k] *
                                      b.values<float>()[(batch % 3 * 5 + k) * 41 + at % 41];
    }
  }
  EXPECT_TRUE(op_gives(ops::MatMul{}, {a, b}, expected, 1e-6));
}

/// Strides [2, 1], dilations [1, 2], padding [1, 0] before and [2, 3] after.
Tensor plain_convolution(const Tensor& x, const Tensor& w, int64_t groups) {
  const Sizes& in = x.shape();
  const Sizes& window = w.shape();
  const int64_t rows = (in[2] + 3 - window[2]) / 2 + 1;
  const int64_t columns = in[3] + 3 - 2 * (window[3] - 1);
  const int64_t taps = w.size() / window[0];
  Tensor y = Tensor::zeros(DType::F32, {in[0], window[0], rows, columns});
  for (int64_t at = 0; at < y.size(); ++at) {
    const int64_t image = at / (window[0] * rows * columns);
    const int64_t filter = at / (rows * columns) % window[0];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t c = filter / (window[0] / groups) * window[1] + tap / (window[2] * window[3]);
      const int64_t i = at / columns % rows * 2 - 1 + tap / window[3] % window[2];
      const int64_t j = at % columns + tap % window[3] * 2;
      if (i < 0 || i >= in[2] || j >= in[3]) continue;
      y.values<float>()[at] += x.values<float>()[((image * in[1] + c) * in[2] + i) * in[3] + j] *
                               w.values<float>()[filter * taps + tap];
    }
  }
  return y;
}

TEST(Layers, ConvolutionMatchesPlainLoops) {
  const Tensor x = random_tensor(DType::F32, {2, 6, 23, 19}, 1);
  for (const int64_t groups : {1, 2, 6}) {
    const Tensor w = random_tensor(DType::F32, {6, 6 / groups, 3, 2}, 2);
    EXPECT_TRUE(op_gives(ops::Conv{{{2, 1}, {1, 2}, {1, 0}, {2, 3}}, groups}, {x, w},
                         plain_convolution(x, w, groups), 1e-6));
  }
}

TEST(Layers, Pooling) {
  const Tensor x = floats({1, 1, 5}, {-1, -2, -3, -4, -5});
  auto line = [](const std::vector<double>& values) {
    return floats({1, 1, std::ssize(values)}, values);
  };
  const ops::Pooling padded{{2}, {{2}, {}, {1}, {0}}};
  EXPECT_TRUE(op_gives(ops::MaxPool{padded}, {x}, line({-1, -2, -4})));
  EXPECT_TRUE(op_gives(ops::AveragePool{padded}, {x}, line({-1, -2.5, -4.5})));
  EXPECT_TRUE(op_gives(ops::AveragePool{padded, true}, {x}, line({-0.5, -2.5, -4.5})));

  const ops::Pooling overhanging{{2}, {{2}}, true};
  EXPECT_TRUE(op_gives(ops::MaxPool{overhanging}, {x}, line({-1, -3, -5})));
  EXPECT_TRUE(op_gives(ops::AveragePool{overhanging, true}, {x}, line({-1.5, -3.5, -5})));
  // A fourth window would start in the padding.
  EXPECT_TRUE(op_gives(ops::MaxPool{{{2}, {{2}, {}, {1}, {1}}, true}}, {x}, line({-1, -2, -4})));
  EXPECT_TRUE(op_gives(ops::AveragePool{{{2}, {{}, {3}}}}, {x}, line({-2.5, -3.5})));
  EXPECT_TRUE(
      op_gives(ops::MaxPool{{{2, 2}}}, {counting({1, 1, 2, 3})}, floats({1, 1, 1, 2}, {4, 5})));
}

TEST(Layers, BatchNorm) {
  EXPECT_TRUE(op_gives(
      ops::BatchNorm{1},
      {counting({1, 2, 2}), row_of({4, 3}), row_of({10, 20}), row_of({1, 0}), row_of({3, 8})},
      floats({1, 2, 2}, {8, 10, 22, 23})));
}

}  // namespace
}  // namespace supple::testing

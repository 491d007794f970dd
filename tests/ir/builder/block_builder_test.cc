#include "ir/block_builder.h"

#include <gmock/gmock.h>

#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Building : public ::testing::Test {
 protected:
  /// Also, the function must verify, read back from its text, and survive being copied.
  Function finish(const Vars& results) {
    Function function = b.finish(results);
    verify(function);
    const std::string text = to_text(function);
    EXPECT_EQ(to_text(parse_function(text)), text);
    const Pass copy = [](const Function& f) {
      return rewrite(f, [](Rewriter&, const Call&) { return unchanged; });
    };
    EXPECT_EQ(to_text(copy(function)), text);
    EXPECT_TRUE(preserves_results(function, copy));
    return function;
  }

  std::string type_text(const Var& value) const {
    return value.is_tensor() ? b.type_of(value).to_string() : to_string(value.type());
  }

  static std::string refusal(const Function& function, const SymbolValues& sizes) {
    return error_of([&] { interpret(function, random_inputs(function, sizes)); });
  }

  static std::vector<int64_t> result_shape(const Function& function, const SymbolValues& sizes) {
    return interpret(function, random_inputs(function, sizes))[0].shape();
  }

  BlockBuilder b;
  const Dim n = symbol("n");
  const Dim m = symbol("m");
};

TEST_F(Building, InfersSymbolicTypes) {
  const Var x = b.parameter("x", f32({n, 4, 6}));
  const Var flat = b.emit(ops::Reshape{{-1, 8}}, x);
  const Var joined = b.emit(ops::Concat{0}, flat, flat);
  const Var product = b.emit(ops::MatMul{}, joined, b.emit(ops::Transpose{{1, 0}}, flat));
  EXPECT_EQ(type_text(flat), "f32[3*n, 8]");
  EXPECT_EQ(type_text(product), "f32[6*n, 3*n]");
  EXPECT_EQ(count_ops(finish({product}), "check"), 0);
}

TEST_F(Building, TypesAConvolutionOfAnySize) {
  const Var image = b.parameter("image", f32({1, 2, n, m}));
  const Var weights = b.constant(random_tensor(DType::F32, {4, 2, 3, 3}));
  const Var y = b.emit(ops::Conv{{{2, 1}, {}, {1, 0}, {1, 0}}}, image, weights);
  EXPECT_TRUE(b.facts().proves_equal(b.shape_of(y)[2], (n + 1) / 2));
  EXPECT_EQ(b.shape_of(y)[3], m - 2);
  const Var pooled = b.emit(ops::AveragePool{{{2, 2}, {{2, 2}}, true}}, y);
  EXPECT_EQ(refusal(finish({pooled}), {{"n", 5}, {"m", 2}}),
            "conv: axis 3 has size 2 with its padding, but the window spans 3");
}

TEST(BuildingAComputeWhoseAxisTurnsOutToBeOne, DropsItsIndex) {
  const Function function = parse_function(R"(fn main(x: f32[n, 4]) {
    y = if n == 1 {
      a = compute(x, shape=[n, 4], values=[exp(in0[_i0, _i1])])
      yield a
    } else {
      yield x
    }
    return y })");
  EXPECT_THAT(to_text(function), HasSubstr("exp(in0[0, _i1])"));
}

TEST_F(Building, SizesSurviveArithmeticInI32) {
  b.parameter("x", f32({n, m}));
  const Var sizes = b.emit(ops::Cast{DType::I32}, b.shape_value({n, m}));
  const Var count = b.emit(ops::ReduceProduct{{{{0}}}}, sizes);
  EXPECT_EQ(b.read_integer(count), n * m);
  const Function function = b.finish({count});
  const Tensor huge = Tensor::zeros(DType::F32, {int64_t{1} << 31, 0});
  EXPECT_THAT(error_of([&] { interpret(function, {huge}); }), HasSubstr("does not fit the i32"));
}

TEST_F(Building, AHashInI32Wraps) {
  b.parameter("x", f32({n}));
  const Var size = b.emit(ops::Cast{DType::I32}, b.integer(n));
  const Var hash = b.emit(ops::Multiply{}, size, b.constant(Tensor::scalar(int32_t{1} << 30)));
  EXPECT_EQ(interpret(b.finish({hash}), {Tensor::zeros(DType::F32, {5})})[0].integer_at(0),
            1 << 30);
}

TEST_F(Building, SizesStayShortOverManyBranches) {
  Var x = b.parameter("x", f32({n}));
  for (int i = 0; i < 40; ++i) {
    const Cond doubles = b.read_condition(b.parameter(std::to_string(i), {DType::Bool, {}}));
    x = b.if_else(
        doubles, [&] { return Vars{b.emit(ops::Concat{}, x, x)}; }, [&] { return Vars{x}; })[0];
    ASSERT_LT(b.type_of(x).to_string().size(), 100);
  }
}

TEST_F(Building, RefusesWhatNeverFits) {
  const Var x = b.parameter("x", f32({n, 768}));
  const Var w = b.parameter("w", f32({512, 64}));
  EXPECT_EQ(error_of([&] { b.emit(ops::MatMul{}, x, w); }),
            "matmul: inner dimensions differ (768 and 512): f32[n, 768] and f32[512, 64]");
  EXPECT_THAT(error_of([&] { b.emit(ops::Exp{}, x, w); }), HasSubstr("takes 1 arguments, not 2"));
  EXPECT_THAT(error_of([&] { b.emit(ops::Iota{m}); }), HasSubstr("the symbol m has no value"));
  EXPECT_THAT(error_of([&] { b.parameter("x", f32({})); }), HasSubstr("two parameters"));
  EXPECT_THAT(error_of([&] { b.parameter("y", f32({symbol("_s0")})); }), HasSubstr("is taken"));
  EXPECT_THAT(error_of([&] { BlockBuilder().emit(ops::Exp{}, x); }), HasSubstr("another block"));
  b.parameter("z", f32({2 * m}));
  EXPECT_THAT(error_of([&] { b.finish({x}); }), HasSubstr("no parameter has the size m itself"));
}

TEST_F(Building, ACheckNamesItsOriginAndBecomesAFact) {
  const Var x = b.parameter("x", f32({2, n}));
  const Var w = b.parameter("w", f32({m, 3}));
  b.set_origin("node \"{fc}\"");
  const Var first = b.emit(ops::MatMul{}, x, w);
  const Var second = b.emit(ops::MatMul{}, x, w);
  EXPECT_EQ(type_text(w), "f32[n, 3]");
  const Function function = finish({first, second});
  EXPECT_EQ(count_ops(function, "check"), 1);
  EXPECT_EQ(refusal(function, {{"n", 4}, {"m", 5}}),
            "node \"{fc}\": inner dimensions differ (4 and 5): f32[2, 4] and f32[5, 3]");
}

TEST_F(Building, AnOperatorIsSimplifiedByItsOwnChecks) {
  const Var x = b.parameter("x", f32({n, 2}));
  b.parameter("other", f32({m}));
  const Var y = b.emit(ops::Reshape{{2, m}}, x);
  EXPECT_EQ(b.producer(y)->op, Op(ops::Reshape{{2, n}}));
  finish({y});
}

TEST_F(Building, MatchShapeNamesAndChecksSizes) {
  const Var x = b.parameter("x", f32({n, m}));
  const Dim k = symbol("k");
  const Var matched = b.match_shape(b.emit(ops::Concat{0}, x, x), {k, 3});
  const Var y = b.emit(ops::Reshape{{3 * k}}, matched);
  EXPECT_EQ(type_text(y), "f32[6*n]");
  EXPECT_THAT(error_of([&] { b.match_shape(x, {k}); }), HasSubstr("does not match [k]"));
  EXPECT_EQ(refusal(finish({y}), {{"n", 1}, {"m", 2}}),
            "the shape does not match [k, 3]: axis 1 has size 2, not 3");
}

TEST_F(Building, EitherOfTwoSymbolsMayBroadcast) {
  const Var x = b.parameter("x", f32({n}));
  const Var y = b.parameter("y", f32({m}));
  const Function function = finish({b.emit(ops::Add{}, x, y)});
  EXPECT_THAT(result_shape(function, {{"n", 1}, {"m", 3}}), ElementsAre(3));
  EXPECT_THAT(result_shape(function, {{"n", 3}, {"m", 1}}), ElementsAre(3));
  EXPECT_THAT(result_shape(function, {{"n", 1}, {"m", 0}}), ElementsAre(0));
  EXPECT_THAT(refusal(function, {{"n", 2}, {"m", 3}}), HasSubstr("sizes 2 and 3 don't broadcast"));
}

TEST_F(Building, ATableCutToTheSequenceKeepsItsPlainSize) {
  const Var x = b.parameter("x", f32({n}));
  const Var table = b.constant(random_tensor(DType::F32, {512}));
  const Var y = b.emit(ops::Add{}, b.emit(ops::Slice{0, 0, min(n, 512)}, table), x);
  EXPECT_EQ(type_text(y), "f32[n]");
  finish({y});
}

TEST_F(Building, TracksTheContentsOfShapeValues) {
  const Var x = b.parameter("x", f32({n, m}));
  const Var shape = b.shape_value(b.shape_of(x));
  const Var last = b.emit(ops::Gather{}, shape, b.constant(Tensor::of<int64_t>({1}, {-1})));
  const Var count = b.emit(ops::ReduceProduct{{{{0}, true}}}, shape);
  const Var both = b.emit(ops::Concat{}, b.emit(ops::Add{}, last, last), count);
  EXPECT_EQ(b.contents(both), (Shape{2 * m, n * m}));
  EXPECT_EQ(b.read_integer(count), n * m);
  EXPECT_EQ(b.read_condition(b.emit(ops::Less{}, last, b.integer(3))), lt(m, 3));
  EXPECT_EQ(count_ops(finish({both}), "read_integer"), 0);
}

TEST_F(Building, FoldsSmallConstantsAndIdentities) {
  const Var x = b.parameter("x", f32({n, 2}));
  const Var three = b.constant(Tensor::scalar(3.0F));
  EXPECT_EQ(b.constant_value(b.emit(ops::Multiply{}, three, three)).value_or(Tensor()).float_at(0),
            9);
  EXPECT_EQ(b.emit(ops::Reshape{{n, 2}}, x), x);
  EXPECT_EQ(b.emit(ops::Transpose{{0, 1}}, x), x);
}

TEST_F(Building, OnlyTheLiveBranchIsBuilt) {
  const Var x = b.parameter("x", f32({n}));
  const Vars y =
      b.if_else(ge(n, 0), [&] { return Vars{x}; }, [&]() -> Vars { fail("the dead branch"); });
  EXPECT_EQ(y, Vars{x});
}

TEST_F(Building, BranchesHaveTheirOwnFactsAndJoinTheirSizes) {
  const Var x = b.parameter("x", f32({n}));
  const Var count = b.parameter("count", i64({}));
  const Vars y = b.if_else(
      ge(n, 2),
      [&] {
        EXPECT_TRUE(b.facts().proves(ge(n, 1)));
        return Vars{x, b.emit(ops::Slice{0, 0, 2}, x), b.emit(ops::Iota{b.read_integer(count)})};
      },
      [&] { return Vars{b.emit(ops::Exp{}, x), x, b.emit(ops::Iota{1})}; });
  EXPECT_FALSE(b.facts().proves(ge(n, 1)));
  EXPECT_EQ(type_text(y[0]), "f32[n]");
  EXPECT_TRUE(b.facts().proves_equal(b.shape_of(y[1])[0], min(n, 2)));
  EXPECT_TRUE(is_reserved_name(b.shape_of(y[2])[0].name()));
  finish(y);
}

TEST_F(Building, ABadBranchLeavesTheBuilderUsable) {
  const Var x = b.parameter("x", f32({n}));
  Var inner;
  const auto first = [&] { return Vars{inner = b.emit(ops::Exp{}, x)}; };
  const auto second = [&] { return Vars{b.emit(ops::Iota{n})}; };
  EXPECT_EQ(error_of([&] { b.if_else(eq(n, 2), first, second); }),
            "the branches give f32[2] and i64[n] as result 0");
  EXPECT_THAT(error_of([&] { b.emit(ops::Exp{}, inner); }), HasSubstr("another block"));
  EXPECT_EQ(count_ops(finish({x}), "exp"), 0);
}

TEST_F(Building, ALoopIndexNeedsNoCheck) {
  const Var x = b.parameter("x", f32({n, m}));
  const Var start = b.parameter("start", f32({m}));
  const Vars y = b.loop(n, {start}, [&](const Dim& t, const Vars& carried) {
    const Var next = b.emit(ops::Add{}, carried[0], b.emit(ops::Take{0, t}, x));
    return Vars{next, next};
  });
  EXPECT_EQ(type_text(y[0]), "f32[m]");
  EXPECT_EQ(type_text(y[1]), "f32[n, m]");
  EXPECT_EQ(count_ops(finish(y), "check"), 0);
}

TEST_F(Building, SteadyGrowthHasAKnownEnd) {
  const Var x = b.parameter("x", f32({n, 3}));
  const Vars y = b.loop(min(n, 3), {x, x}, [&](const Dim&, const Vars& carried) {
    return Vars{b.emit(ops::Concat{0}, carried[0], x),
                b.emit(ops::Concat{0}, carried[1], carried[1])};
  });
  EXPECT_EQ(b.shape_of(y[0]), (Shape{n + n * min(n, 3), 3}));
  EXPECT_TRUE(is_reserved_name(b.shape_of(y[1])[0].name()));
  EXPECT_THAT(result_shape(finish({y[1], y[0]}), {{"n", 2}}), ElementsAre(8, 3));
}

TEST_F(Building, AChangeReachesTheValuesThatItIsPassedTo) {
  const Var x = b.parameter("x", f32({n}));
  const Vars y = b.loop(3, {x, x}, [&](const Dim&, const Vars& carried) {
    return Vars{carried[1], b.emit(ops::Concat{0}, carried[1], x)};
  });
  EXPECT_THAT(result_shape(finish(y), {{"n", 2}}), ElementsAre(6));
}

TEST_F(Building, AnArrayTakesItsTypeFromWhatIsAppended) {
  const Var x = b.parameter("x", f32({n, m}));
  const Var empty = b.emit(ops::EmptyArray{});
  const Vars arrays = b.loop(n, {empty, empty}, [&](const Dim& t, const Vars& carried) {
    return Vars{b.emit(ops::Append{}, carried[0], b.emit(ops::Take{0, t}, x)),
                b.emit(ops::Append{}, carried[1], b.emit(ops::Slice{0, 0, t}, x))};
  });
  EXPECT_EQ(type_text(arrays[0]), "array(f32[m], n)");
  EXPECT_EQ(type_text(arrays[1]), "array(f32[_any, m], n)");
  const Var stacked = b.emit(ops::Stack{}, arrays[0]);
  EXPECT_EQ(type_text(stacked), "f32[n, m]");
  const Var last = b.emit(ops::ReadArray{n - 1}, arrays[1]);
  EXPECT_THAT(result_shape(finish({last, stacked}), {{"n", 3}, {"m", 5}}), ElementsAre(2, 5));
}

TEST_F(Building, AWhileLoopEndsWithAnUnknownLength) {
  const Var x = b.parameter("x", f32({n}));
  const Var go = b.parameter("go", {DType::Bool, {}});
  const Vars y =
      b.loop_while({go, b.emit(ops::EmptyArray{})}, [&](const Dim& t, const Vars& carried) {
        return Vars{b.emit(ops::Less{}, b.integer(t), b.integer(n)),
                    b.emit(ops::Append{}, carried[1], x)};
      });
  const Var stacked = b.emit(ops::Stack{}, y[1]);
  EXPECT_TRUE(is_reserved_name(b.shape_of(stacked)[0].name()));
  const Tensors inputs{random_tensor(DType::F32, {2}), Tensor::scalar(true)};
  EXPECT_THAT(interpret(finish({stacked}), inputs)[0].shape(), ElementsAre(3, 2));
}

TEST_F(Building, RefusesLoopsThatHaveNoType) {
  const Var x = b.parameter("x", f32({n}));
  auto refusal_of = [&](const BlockBuilder::LoopBody& body) {
    return error_of([&] { b.loop(n, {x}, body); });
  };
  EXPECT_THAT(refusal_of([&](const Dim&, const Vars&) { return Vars{}; }),
              HasSubstr("carries 1 values, but its body gives 0"));
  EXPECT_THAT(refusal_of([&](const Dim& t, const Vars&) { return Vars{b.integer(t)}; }),
              HasSubstr("changes from f32[n] to i64[]"));
  EXPECT_THAT(refusal_of([&](const Dim& t, const Vars&) { return Vars{x, b.emit(ops::Iota{t})}; }),
              HasSubstr("changes between iterations"));
}

}  // namespace
}  // namespace supple::testing

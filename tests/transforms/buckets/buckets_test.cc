#include "transforms/buckets.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "ir/interpreter.h"
#include "ir/ops/core.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;
using ::testing::SizeIs;

const char* const layer = R"(fn main(x: f32[n, 3], y: f32[2*n], const_w: f32[3, 2]) {
  a = matmul(x, const_w)  b = reshape(y, shape=[n, 2])  c = add(a, b)  return c })";

Function model(const std::string& text) { return parse_with_constants(text, "const"); }

std::string error_at(const Function& function, const SymbolValues& sizes) {
  return error_of([&] { interpret(function, random_inputs(function, sizes)); });
}

std::vector<std::string> signature(const Function& function) {
  std::vector<std::string> types;
  for (const Var& param : function.body->params) types.push_back(to_string(param.type()));
  for (const Var& result : function.body->results) types.push_back(to_string(result.type()));
  return types;
}

TEST(BindSymbols, PutsTheSizesInTheSignature) {
  const Function function = model(layer);
  const Function bound = bind_symbols(function, {{"n", 5}});
  EXPECT_THAT(signature(bound), ElementsAre("f32[5, 3]", "f32[10]", "f32[5, 2]"));
  const Tensors inputs = random_inputs(bound, {});
  EXPECT_TRUE(all_close(interpret(bound, inputs), interpret(function, inputs)));
}

TEST(BindSymbols, SkipsALoopThatNeverRunsAtThoseSizes) {
  const Function function = model(R"(fn main(x: f32[n], h: f32[]) {
    last, all = loop t in n (s = h) { e = take(x, index=t)  next = add(s, e)  yield next, e }
    return last, all })");
  const Function bound = bind_symbols(function, {{"n", 0}});
  const Tensors inputs = random_inputs(bound, {});
  EXPECT_TRUE(all_close(interpret(bound, inputs), interpret(function, inputs)));
}

TEST(BindSymbols, ALoopThatCannotRunAtThoseSizesMayStillBeSkipped) {
  for (const char* loop :
       {"last = loop t in m (s = h) { e = take(x, index=2)  yield e }",
        "on = shape_value(values=[select(m >= 1, 1, 0)], dtype=bool)\n"
        "off = constant(value=bool[]{false})\n"
        "done, last = loop t while (go = on, s = h) { e = take(x, index=2)  yield off, e }"}) {
    const Function function =
        model(fmt::format("fn main(x: f32[n], h: f32[], y: f32[m]) {{ {}\n return last }}", loop));
    const Function bound = bind_symbols(function, {{"n", 2}});
    const Tensors inputs = random_inputs(bound, {{"m", 0}});
    EXPECT_TRUE(all_close(interpret(bound, inputs), {inputs[1]})) << loop;
    EXPECT_THAT(error_at(bound, {{"m", 1}}), HasSubstr("index 2")) << loop;
  }
}

TEST(Buckets, MayBeTheOnlySizesAtWhichALoopRuns) {
  const Function function = model(R"(fn main(x: f32[n]) {
    y = loop t in 2 (s = x) { check(condition=n == 1, message="one only")  e = exp(s)  yield e }
    return y })");
  const Function bucketed = add_buckets(function, {{{"n", {1}}}});
  const Tensors inputs = random_inputs(function, {{"n", 1}});
  EXPECT_TRUE(all_close(interpret(bucketed, inputs), interpret(function, inputs)));
  EXPECT_THAT(error_at(bucketed, {{"n", 2}}), HasSubstr("one only"));
}

TEST(BindSymbols, RefusesWhatCannotBe) {
  const Function function = model("fn main(x: f32[n, m]) { y = take(x, index=2)  return y }");
  const auto error = [&](const SymbolValues& sizes) {
    return error_of([&] { bind_symbols(function, sizes); });
  };
  EXPECT_EQ(error({{"k", 1}}), "no input has the symbol \"k\"; the inputs have n, m");
  EXPECT_THAT(error({{"n", -1}}), HasSubstr("never negative"));
  EXPECT_THAT(error({{"n", 2}}), AllOf(HasSubstr("can't run at n = 2"), HasSubstr("index 2")));
}

TEST(DeclareRanges, ChecksOnEntryAndSavesLaterChecks) {
  const Function function = model("fn main(x: f32[n]) { y = take(x, index=1)  return y }");
  const Function ranged = declare_ranges(function, {{"n", {2, 4}}});
  EXPECT_EQ(count_ops(ranged, "check"), 1);
  EXPECT_EQ(error_at(ranged, {{"n", 2}}), "no error");
  EXPECT_EQ(error_at(ranged, {{"n", 4}}), "no error");
  EXPECT_EQ(error_at(ranged, {{"n", 5}}), "input \"x\" has n = 5, outside its declared range 2..4");
  EXPECT_THAT(error_at(declare_ranges(function, {{"n", {.low = 3}}}), {{"n", 2}}),
              HasSubstr("range 3.."));

  const auto error = [&](const std::string& name, Interval range) {
    return error_of([&] { declare_ranges(function, {{name, range}}); });
  };
  EXPECT_THAT(error("m", {1, 2}), HasSubstr("no input has the symbol \"m\""));
  EXPECT_THAT(error("n", {3, 2}), HasSubstr("is empty"));
  EXPECT_THAT(error("n", {-1, 2}), HasSubstr("negative"));
  EXPECT_THAT(error("n", {0, 1}), HasSubstr("can't run within the declared ranges"));
}

/// The variants, in the order of their tests.
std::vector<const Block*> variants_of(const Block& block) {
  for (const Binding& binding : block.bindings) {
    if (binding.origin != "buckets" || !binding.op.is<ops::If>()) continue;
    std::vector<const Block*> variants = variants_of(*binding.blocks[1]);
    variants.insert(variants.begin(), binding.blocks[0].get());
    return variants;
  }
  return {};
}

TEST(AddBuckets, MakesAStaticVariantOfEachCombination) {
  const Function function = model(R"(fn main(x: f32[n, m, 3], const_w: f32[3, 2]) {
    a = matmul(x, const_w)  b = reshape(a, shape=[-1])  c = softmax(b)  return c, a })");
  const Buckets buckets{.sizes = {{"n", {3, 1, 3}}, {"m", {2, 3, 5}}}};
  EXPECT_TRUE(preserves_results(function, [&](auto& f) { return add_buckets(f, buckets); }));
  const Function dispatcher = add_buckets(function, buckets);
  EXPECT_EQ(signature(dispatcher), signature(function));
  EXPECT_EQ(count_ops(dispatcher, "constant"), 1);
  EXPECT_EQ(count_ops(dispatcher, "matmul"), 7);
  ASSERT_THAT(variants_of(*dispatcher.body), SizeIs(6));
  for (const Block* variant : variants_of(*dispatcher.body)) {
    for (const Binding& binding : variant->bindings) {
      EXPECT_TRUE(static_shape(binding.results[0].tensor().shape));
    }
  }
}

TEST(AddBuckets, KeepsTheSignatureOfAnyFunction) {
  for (const char* text : {
           layer,
           R"(fn main(x: f32[n, 2], past: f32[m, 2]) { y = concat(past, x)  return y, x })",
           R"(fn main(x: f32[n]) { y = slice(x, count=min(n, 2))  return y })",
           R"(fn main(x: f32[n], y: f32[m]) { z = add(x, y)  return z })",
           R"(fn main(x: f32[n]) {
                y = if n == 2 { a = exp(x)  yield a } else { b = sin(x)  yield b }  return y })",
           R"(fn main(x: f32[n, m]) {
                rest = slice(x, start=1, count=n - 1)
                y = loop t in n - 1 () { row = take(rest, index=t)  yield row }  return y })",
           R"(fn main(x: f32[n], w: f32[m]) {
                f = lambda (v: f32[k], self: fn(f32[_a0] to f32[n])) {
                  s = reduce_sum(v, axes=[0])  r = multiply(x, s)  yield r }
                y = invoke(f, w)  return y })",
       }) {
    SCOPED_TRACE(text);
    const Function function = model(text);
    const Pass pass = [](const Function& f) { return add_buckets(f, {{{"n", {1, 2, 5}}}}); };
    EXPECT_TRUE(preserves_results(function, pass));
    EXPECT_EQ(signature(pass(function)), signature(function));
  }
}

TEST(AddBuckets, KeepsTheSignatureWhereTheBucketsLeaveOneSize) {
  const Function function = declare_ranges(model(layer), {{"n", {1, 3}}});
  for (const bool pad : {false, true}) {
    const Pass pass = [&](const Function& f) { return add_buckets(f, {{{"n", {1, 2}}}, pad}); };
    EXPECT_TRUE(preserves_results(function, pass));
    EXPECT_EQ(signature(pass(function)), signature(function));
  }
}

TEST(AddBuckets, HandlesSizesThatComeFromData) {
  const Function function = model(R"(fn main(x: f32[n], count: i64[]) {
    $k = read_integer(count)  y = slice(x, count=$k)  return y })");
  EXPECT_TRUE(
      preserves_results(function, [](auto& f) { return add_buckets(f, {{{"n", {2, 5}}}}); }));
}

Tensors tensors_in(const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  return tensor != nullptr ? Tensors{*tensor} : std::get<Tensors>(datum);
}

TEST(AddBuckets, KeepsArraysAndTheirTypes) {
  const Function function = model(R"(fn main(x: f32[m, n]) {
    none = empty_array()
    rows = loop t in m (a = none) { row = take(x, index=t)  b = append(a, row)  yield b }
    absent = empty_array(form=optional)  some = append(absent, x)
    return rows, some })");
  for (const bool pad : {false, true}) {
    const Function dispatcher = add_buckets(function, {{{"n", {1, 4}}}, pad});
    verify(dispatcher);
    EXPECT_EQ(signature(dispatcher), signature(function));
    for (const int64_t n : {1, 3, 4, 5}) {
      const std::vector<Datum> inputs{random_tensor(DType::F32, {2, n})};
      const std::vector<Datum> got = interpret_data(dispatcher, inputs);
      const std::vector<Datum> expected = interpret_data(function, inputs);
      for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_TRUE(all_close(tensors_in(got[i]), tensors_in(expected[i])));
      }
    }
  }
}

TEST(AddBuckets, SkipsCombinationsThatTheModelRulesOut) {
  const Function function =
      model("fn main(x: f32[n, 1], y: f32[m, 2]) { z = concat(x, y, axis=1)  return z }");
  const Function dispatcher = add_buckets(function, {{{"n", {2, 3}}, {"m", {2, 3}}}});
  EXPECT_THAT(variants_of(*dispatcher.body), SizeIs(2));
  EXPECT_THAT(error_of([&] { add_buckets(function, {{{"n", {2}}, {"m", {3}}}}); }),
              HasSubstr("any combination"));
}

TEST(AddBuckets, RefusesBadOptions) {
  const Function function = declare_ranges(model(R"(
    fn main(x: f16[n, m], ids: u8[n], on: bool[n]) { y = reshape(x, shape=[n, -1, 2])  return y })"),
                                           {{"n", {1, 99}}});
  const auto error = [&](const Buckets& buckets) {
    return error_of([&] { add_buckets(function, buckets); });
  };
  const auto fill_error = [&](const std::string& input, double value) {
    return error({{{"n", {4}}}, true, {{input, value}}});
  };
  EXPECT_THAT(error({{{"k", {1}}}}), HasSubstr("no input has the symbol \"k\""));
  EXPECT_THAT(error({{{"n", std::vector<int64_t>()}}}), HasSubstr("is empty"));
  EXPECT_THAT(error({{{"n", {2, -1}}}}), HasSubstr("at least 1, but n has -1"));
  EXPECT_THAT(error({{{"n", {100}}}}), HasSubstr("n = 100, outside its declared range 1..99"));
  EXPECT_THAT(error({{{"m", {2, 3}}}}),
              AllOf(HasSubstr("can't run at m = 3"), HasSubstr("reshape")));
  const std::vector<int64_t> nine{2, 4, 6, 8, 10, 12, 14, 16, 18};
  EXPECT_THAT(error({{{"n", nine}, {"m", nine}}}), HasSubstr("81 variants, but at most 64"));
  EXPECT_THAT(error({.pad = true}), HasSubstr("needs buckets"));
  EXPECT_THAT(error({.sizes = {{"n", {2}}}, .trust_padding = true}), HasSubstr("needs --pad"));
  EXPECT_THAT(fill_error("z", 0), HasSubstr("\"z\", but no such input"));
  EXPECT_EQ(fill_error("ids", 256), "the pad value of input \"ids\": u8 can't hold 256");
  for (const double value : {-1.0, 0.5, std::nan("")}) {
    EXPECT_THAT(fill_error("ids", value), HasSubstr("can't hold"));
  }
  EXPECT_THAT(fill_error("on", 2), HasSubstr("bool can't hold"));
  EXPECT_THAT(fill_error("x", 1e6), HasSubstr("f16 can't hold"));
  EXPECT_EQ(fill_error("x", -INFINITY), "no error");
  EXPECT_EQ(fill_error("ids", 255), "no error");
}

TEST(ShapeLog, ParsesQuotesCommentsAndOtherSystemsLineEnds) {
  EXPECT_THAT(parse_shape_log("\xEF\xBB\xBF# seen\r\nbatch=4  seq=17\r\n\r\n"
                              "\"past + seq\"=0 \"a=\\\"b\\\\\\n\"=2"),
              ElementsAre(SymbolValues{{"batch", 4}, {"seq", 17}},
                          SymbolValues{{"past + seq", 0}, {"a=\"b\\\n", 2}}));
  for (const char* bad : {"n", "n=", "=1", "n=-1", "n=1x", "n=1 n=2", "\"n=1", "\"n\\", "\"\\t\"=1",
                          "n=99999999999999999999"}) {
    EXPECT_THAT(error_of([&] { parse_shape_log(fmt::format("n=1\n\n{}\n", bad)); }),
                HasSubstr("line 3: "))
        << bad;
  }
}

TEST(ChooseBuckets, TakesTheMostFrequentSizes) {
  const auto log = parse_shape_log("n=7 m=3\nn=1 m=3\nn=7 m=3\nn=0 m=3\nn=0 m=3\nn=9 m=3\nn=4 m=3");
  EXPECT_THAT(choose_buckets(log, 2, false),
              ElementsAre(Pair("m", ElementsAre(3)), Pair("n", ElementsAre(1, 7))));
  EXPECT_THAT(choose_buckets(log, 9, true), ElementsAre(Pair("n", ElementsAre(1, 4, 7, 9))));
  EXPECT_THAT(error_of([&] { choose_buckets(log, 0, false); }), HasSubstr("at least 1"));
  EXPECT_THAT(error_of([&] { choose_buckets({}, 4, false); }), HasSubstr("no size"));
}

TEST(ChooseBuckets, StaysWithinTheLimitOnVariants) {
  std::vector<SymbolValues> log;
  for (int64_t i = 1; i < 99; ++i) log.push_back({{"a", i}, {"b", i}, {"c", 1 + i % 2}});
  EXPECT_THAT(choose_buckets(log, 50, false),
              ElementsAre(Pair("a", SizeIs(6)), Pair("b", SizeIs(5)), Pair("c", SizeIs(2))));
}

TEST(ChooseBuckets, NoOtherChoicePadsLess) {
  constexpr int64_t largest = 10;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<SymbolValues> log{{{"n", largest}}};
    while (log.size() < 30) log.push_back({{"n", 1 + random() % (1 + random() % largest)}});
    const auto work = [&](const std::set<int64_t>& buckets) {
      int64_t total = 0;
      for (const SymbolValues& call : log) total += *buckets.lower_bound(call.at("n"));
      return total;
    };
    int64_t least = INT64_MAX;
    for (int64_t a = 1; a <= largest; ++a) {
      for (int64_t b = 1; b <= a; ++b) least = std::min(least, work({a, b, largest}));
    }
    const std::vector<int64_t> chosen = choose_buckets(log, 3, true).at("n");
    ASSERT_THAT(chosen, SizeIs(3));
    ASSERT_EQ(chosen.back(), largest);
    EXPECT_EQ(work({chosen.begin(), chosen.end()}), least) << seed;
  }
}

}  // namespace
}  // namespace supple::testing

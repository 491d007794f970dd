#include "ir/verifier.h"

#include <gmock/gmock.h>

#include "ir/ops.h"
#include "ir/text.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;
using Edit = std::function<void(Block&)>;

void edit_block(std::shared_ptr<const Block>& block, const Edit& edit) {
  Block copy = *block;
  edit(copy);
  block = std::make_shared<const Block>(std::move(copy));
}

/// What the verifier says of a sound function after `edit`.
std::string verdict(const std::string& text, const Edit& edit) {
  Function function = parse_function(text);
  verify(function);
  edit_block(function.body, edit);
  return error_of([&] { verify(function); });
}

Edit retyping(size_t binding, size_t result, const Type& type) {
  return [=](Block& body) { body.bindings.at(binding).results.at(result) = Var("", type); };
}

constexpr auto straight = R"(fn f(x: f32[n], m: f32[m]) {
  a = exp(x)
  b = take(a, index=2) @ "node b"
  return b
})";

TEST(Verifier, ValuesAreDefinedOnceAndBeforeUse) {
  EXPECT_EQ(verdict(straight, [](Block& body) { body.bindings.erase(body.bindings.begin()); }),
            "function f: binding 1 (take, from node b): argument 0 is not in scope");
  EXPECT_THAT(verdict(straight, [](Block& body) { body.bindings.push_back(body.bindings[0]); }),
              HasSubstr("defined twice"));
  EXPECT_THAT(verdict(straight, [](Block& body) { body.bindings.pop_back(); }),
              HasSubstr("result 0 is not in scope"));
  EXPECT_THAT(verdict(straight, [](Block& body) { body.results.push_back(body.params[0]); }),
              HasSubstr("1 result names instead of 2"));
}

TEST(Verifier, SymbolsAreBoundOnceAndBeforeUse) {
  EXPECT_THAT(verdict(straight, [](Block& body) { body.binds.pop_back(); }),
              HasSubstr("the symbol m is not in scope"));
  EXPECT_THAT(verdict(straight, [](Block& body) { body.binds.push_back(symbol("k")); }),
              HasSubstr("no size gives the symbol k its value"));
  EXPECT_THAT(verdict(straight, [](Block& body) { body.bindings[0].binds = {symbol("n")}; }),
              HasSubstr("the symbol n is bound twice"));
  EXPECT_THAT(
      verdict(straight, [](Block& body) { body.bindings[2].op = ops::Take{0, symbol("k")}; }),
      HasSubstr("the symbol k is not in scope"));
}

TEST(Verifier, TypesFollowFromTheOperators) {
  EXPECT_THAT(verdict(straight, retyping(0, 0, f32({symbol("m")}))),
              HasSubstr("result 0 is f32[n], not f32[m]"));
  EXPECT_THAT(verdict(straight, retyping(0, 0, i64({symbol("n")}))), HasSubstr("not i64[n]"));
  EXPECT_THAT(verdict(straight, [](Block& body) { body.bindings[0].op = ops::Not{}; }),
              HasSubstr("not does not take f32"));
}

TEST(Verifier, ARequirementNeedsItsCheckFirst) {
  EXPECT_THAT(verdict(straight, [](Block& body) { std::swap(body.bindings[1], body.bindings[2]); }),
              HasSubstr("nothing checks that n >= 3"));
}

TEST(Verifier, SomeFaultsCanBeWrittenDown) {
  auto verdict_on = [](const std::string& text) {
    return error_of([&] { verify(parse_function(text)); });
  };

  EXPECT_THAT(verdict_on("fn f(x: f32[]) { compute(x, values=[left0:f32]) return }"),
              HasSubstr("the variable left0 has no value"));
  EXPECT_THAT(verdict_on("kernel k() { let i = j } fn f() { launch(kernel=k) return }"),
              HasSubstr("kernel k: the symbol j is not in scope"));
}

TEST(Verifier, BranchesFitTheirBinding) {
  const std::string text = R"(fn f(x: f32[n]) {
    y = if n >= 3 { a = slice(x, count=3) yield a } else { yield x }
    return y
  })";
  EXPECT_THAT(verdict(text, [](Block& body) { std::ranges::reverse(body.bindings[0].blocks); }),
              HasSubstr("the first branch: result 0 is f32[n]"));
  EXPECT_THAT(verdict(text, [](Block& body) { body.bindings[0].op = ops::If{{}, Cond()}; }),
              HasSubstr("nothing checks that n >= 3"));
  EXPECT_THAT(verdict(text, retyping(0, 0, f32({3}))), HasSubstr("the second branch: result 0"));
  EXPECT_THAT(verdict(text, [](Block& body) { body.bindings[0].blocks.pop_back(); }),
              HasSubstr("1 blocks instead of 2"));
  EXPECT_THAT(
      verdict(text, [](Block& body) { body.results = body.bindings[0].blocks[0]->results; }),
      HasSubstr("result 0 is not in scope"));
}

TEST(Verifier, ALoopBodyFitsItsBinding) {
  const std::string text = R"(fn f(x: f32[n], fixed: f32[2]) {
    grown, same, stacked = loop t in n (a = x, b = fixed) {
      more = concat(a, fixed)
      element = take(x, index=t)
      yield more, b, element
    }
    return grown
  })";
  const Dim n = symbol("n");
  auto editing_loop = [](const std::function<void(ops::Loop&)>& edit) -> Edit {
    return [=](Block& body) {
      ops::Loop loop = *body.bindings[0].op.as<ops::Loop>();
      edit(loop);
      body.bindings[0].op = loop;
    };
  };
  EXPECT_THAT(verdict(text, retyping(0, 0, f32({2 * n}))), HasSubstr("is f32[3*n], not f32[2*n]"));
  EXPECT_THAT(verdict(text, retyping(0, 2, f32({n + 1}))), HasSubstr("it stacks n values"));
  EXPECT_THAT(verdict(text, retyping(0, 2, i64({n}))), HasSubstr("stacked value 2 is f32[]"));
  EXPECT_THAT(verdict(text, editing_loop([&](ops::Loop& loop) { loop.trips = n + 1; })),
              HasSubstr("the body: binding 1 (take): nothing checks"));
  EXPECT_THAT(verdict(text, editing_loop([](ops::Loop& loop) { loop.conditional = true; })),
              HasSubstr("3 results instead of 2"));
  EXPECT_THAT(verdict(text, [](Block& body) { body.bindings[0].args[1] = body.params[0]; }),
              HasSubstr("initial value 1 is f32[n], not f32[2]"));
  const Edit yield_another_size = [](Block& body) {
    edit_block(body.bindings[0].blocks[0], [](Block& loop) { loop.results[1] = loop.results[0]; });
  };
  EXPECT_THAT(verdict(text, yield_another_size), HasSubstr("next value 1"));
}

std::string kernel_text(const std::string& body) {
  return "kernel k(n) { input x: f32[n] output y: f32[n] local t: f32[4] window w: f32[4] " + body +
         "}";
}

TEST(Verifier, KernelsFollowTheRulesOfLoopIr) {
  const std::pair<const char*, const char*> cases[] = {
      {"parallel for i in n { parallel for j in 1 { y[i] = x[j] } }", "no error"},
      {"for i in n { var a = x[i] } for i in n { var a = i64(0) }", "no error"},
      {"for i in n {} let j = i", "the symbol i is not in scope"},
      {"for n in 2 {}", "the symbol n is bound twice"},
      {"if n > 1 { var a = f32(0) } a = f32(1)", "the variable a is not in scope"},
      {"t[0] = a:f32", "the variable a is not in scope"},
      {"var a = f32(0) var a = f32(0)", "declared twice"},
      {"var a = f32(0) a = i64(1)", "the variable a is f32, not i64"},
      {"t[0] = i64(1)", "t holds f32, not i64"},
      {"t[0] = x[0, 0]", "needs one offset"},
      {"x[0] = f32(1)", "x is read-only"},
      {"place w at x[0] w[0] = f32(1)", "w is read-only"},
      {"if n > 4 { place w at x[0] } t[0] = w[0]", "the window w is not placed"},
      {"place t at x[0]", "t is not a window"},
      {"lookup i in n = x[0]", "is read from f32"},
      {"t[0] = guard(n > 0, x[0], f32(0))", "a guard, a lookup or a reduction"},
      {"t[0] = reduce([i in n], add, x[i])", "a guard, a lookup or a reduction"},
      {"local big: f32[n]", "no error"},
      {"local big: f32[n] blocks(32) for i in n {}", "has no fixed size"},
      {"input late: f32[1]", "the inputs must come first"},
      {"unrolled for i in n {}", "has the extent n"},
      {"vector(0) for i in n {}", "has width 0"},
      {"vector(4) for i in n { let j = i + 1 for k in j {} }", "differs between lanes"},
      {"var a = f32(0) vector(4) for i in n { a = x[i] }", "which it does not declare"},
      {"var a = f32(0) parallel for i in n { a = x[i] }", "which it does not declare"},
      {"for i in n { y[i] = x[i] }", "no error"},
      {"parallel for i in n {} for i in n { y[i] = x[i] }", "outside every parallel loop"},
      {"parallel for i in n { let j = i parallel for k in n {} }", "can't join"},
  };
  for (const auto& [body, message] : cases) {
    const loops::KernelRef kernel = parse_kernel(kernel_text(body));
    EXPECT_THAT(error_of([&] { verify(*kernel); }), HasSubstr(message)) << body;
  }
}

TEST(Verifier, ALoadFitsItsBuffer) {
  loops::Kernel kernel = *parse_kernel(kernel_text(""));
  kernel.body = {loops::Assign{"a", load(DType::I64, 0, {0}), true}};
  EXPECT_EQ(error_of([&] { verify(kernel); }), "kernel k: x holds f32, not i64");
  kernel.body = {loops::Assign{"a", load(DType::F32, 9, {0}), true}};
  EXPECT_EQ(error_of([&] { verify(kernel); }), "kernel k: there is no buffer 9");
}

}  // namespace
}  // namespace supple::testing

#include "ir/text.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <random>

#include "ir/block_builder.h"
#include "ir/expr_rewrite.h"
#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/verifier.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::HasSubstr;

std::string reprinted(const std::string& text) {
  const Function function = parse_function(text);
  verify(function);
  return to_text(function);
}

/// The function that its own text gives, which must print the same.
Function read_back(const Function& function) {
  const std::string text = to_text(function);
  Function parsed = parse_function(text);
  EXPECT_EQ(to_text(parsed), text);
  return parsed;
}

std::string refusal(const std::string& text) {
  return error_of([&] { parse_function(text); });
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

constexpr auto graph = R"ir(fn main(x: f32[n, 4], "odd.name": i64[], v0: bool[]) {
  v1: f32[4, n] = transpose(x, order=[1, 0]) @ "node \"t\"\n"
  $0 = read_integer("odd.name")
  check(condition=$0 >= 0, message="{} is negative", values=[$0])
  v2: f32[_s0, 4] = if $0 <= n {
    v3: f32[_s1, 4], v4: f32[$0, 4] = loop _t0 in $0 (v5: f32[_s2, 4] = x) {
      v6: f32[2*_s2, 4] = concat(v5, v5)
      v7: f32[4] = take(x, index=_t0)
      yield v6, v7
    }
    yield v3
  } else {
    yield x
  }
  v8: array(none, 0) = empty_array()
  v9: bool[], v10: array(f32[_any], _s3) = loop _t1 while (v11: bool[] = v0, v12: array(f32[_any], _s4) = v8) {
    v13: i64[_t1] = iota(count=_t1)
    v14: f32[_t1] = cast(v13)
    v15: array(f32[_any], _s4 + 1) = append(v12, v14)
    v16: bool[] = not(v11)
    yield v16, v15
  }
  v17: f32[_s3, _s5] = stack(v10)
  return v1 as "a b", v2, v17 as last
}
)ir";

constexpr auto expressions = R"ir(fn main(x: f32[n, 4], at: i64[n]) {
  v0: f32[n], v1: i64[n] = compute(x, at, shape=[n], values=[
      #0 = lookup(_k0 in n, in1[_i0], in0[_k0, _k1])
      #1 = reduce([_k1 in 4], max, #0 * #0)
      #2 = less(left0:f32, right0:f32)
      guard(_i0 >= 1, (#1 + f32(-inf)) * (#1 - (f32(0.1) - exp(#1))), cast(f32, index(_i0%3))), reduce([_k2 in 4], values=[in0[_i0, _k2], index(_k2)], identities=[f32(-inf), i64(0)], combiners=[select(#2, right0:f32, left0:f32), select(#2, right1:i64, left1:i64)], component=1)])
  return v0, v1
}
)ir";

constexpr auto lowered = R"ir(kernel rows(n, $shift) schedule "by hand" work 8*n {
  input x: f32[n, 8]
  input for: i64[n]
  output "y.0": f32[n]
  local t: f32[8]
  window w: f32[8]
  parallel for i in n {
    lookup row in n = for[i]
    let $at = $shift + row
    place w at x[8*$at] where $at >= 0
    prefetch x[8*i + 64]
    vector(8) for lane in 8 {
      #0 = w[lane] + f32(1)
      t[lane] = #0 * #0
    }
    var if = f32(0)
    unrolled for j in 8 {
      if = max(if, t[j])
    }
    for k in 1 {
      if i == 0 {
        "y.0"[i] = if
      } else {
        "y.0"[i] = negate(if)
      }
    }
  }
}

fn main(x: f32[m, 8], at: i64[m]) {
  v0: u8[4*m] = arena(bytes=4*m)
  v1: f32[m] = view(v0, shape=[m])
  launch(x, at, v1, kernel=rows, symbols=[m, -1])
  v2: f32[m] = call_kernel(x, at, kernel=rows, symbols=[m, 0])
  return v1, v2
}
)ir";

TEST(Text, EveryLevelPrintsAsItWasRead) {
  for (const char* text : {graph, expressions, lowered}) EXPECT_EQ(reprinted(text), text);
  const std::string kernel(lowered, std::strstr(lowered, "\nfn main"));
  EXPECT_EQ(to_text(*parse_kernel(kernel)), kernel);
}

TEST(Text, InputMayBeBrief) {
  EXPECT_EQ(reprinted(R"(
    // Types are optional.
    fn main(x: f32[n, m]) {
      y = match_shape(x, [rows, 4])  // names one size and checks the other
      z = if !(rows < 0 || false) && (rows + 1) / 2 >= 0 {
        flat = reshape(y, shape=[4 * rows,],)
        yield flat
      } else {
        yield this is never (read)
      }
      return z
    })"),
            R"(fn main(x: f32[n, m]) {
  check(condition=m == 4, message="the shape does not match [n, 4]: axis 1 has size {}, not {}", values=[m, 4])
  v0: f32[4*n] = reshape(x, shape=[4*n])
  return v0
}
)");
}

TEST(Text, ALoopStartsFromTheTypesThatAreWritten) {
  // At the first sizes the sum can't be typed, but the first iteration never takes it.
  const Function tensors = parse_function(R"(fn main(x: f32[2], w: f32[4]) {
    y = loop t in 2 (s: f32[_s0] = x) {
      next = if t == 0 { twice = concat(s, s)  yield twice } else { sum = add(s, w)  yield sum }
      yield next
    }
    return y })");
  const Tensor x = Tensor::of({2}, std::vector<float>{1, 2});
  const Tensor w = Tensor::of({4}, std::vector<float>{10, 20, 30, 40});
  const Tensor sum = Tensor::of({4}, std::vector<float>{11, 22, 31, 42});
  EXPECT_TRUE(interpret(read_back(tensors), {x, w})[0].identical(sum));

  const Function arrays = parse_function(R"(fn main(x: f32[2], w: f32[4]) {
    none = empty_array()  first = append(none, x)
    all = loop t in 2 (so_far: array(f32[_any], _s0) = first) {
      s = read_array(so_far, index=t)
      next = if t == 0 { twice = concat(s, s)  yield twice } else { sum = add(s, w)  yield sum }
      longer = append(so_far, next)
      yield longer
    }
    y = read_array(all, index=2)
    return y })");
  EXPECT_TRUE(interpret(read_back(arrays), {x, w})[0].identical(sum));
}

TEST(Text, ANameOfOnesOwnDoesNotMakeACarriedSizeChange) {
  const Function function = parse_function(R"(fn main(x: f32[n]) {
    y = loop t in 3 (s: f32[k] = x) { next = exp(s)  yield next }
    return y })");
  EXPECT_THAT(to_text(function), ::testing::Not(HasSubstr("_s")));
}

TEST(Text, AnIntegerFromDataMayBeNegativeWhateverItsName) {
  EXPECT_THAT(
      reprinted("fn f(x: i64[]) { k = read_integer(x) y = iota(count=max(k, 0)) return y }"),
      HasSubstr("max("));
}

TEST(Text, AttributesOfEveryTypeReadBack) {
  const Function function = read_back(parse_function(R"(fn f(x: f64[1, 2, n], c: f64[2]) {
    a = batch_norm(x, c, c, c, c, epsilon=1.2345678901234568e-300)
    b = average_pool(a, window=[2], pad_before=[n % 2], ceil_mode=true, count_padding=true)
    d = slice(b, axis=-2, count=1, step=-9223372036854775807)
    e = cast(d, to=bf16)
    return e
  })"));
  const std::string text = to_text(function);
  for (const char* part : {"epsilon=1.2345678901234568e-300)", "to=bf16)",
                           "window=[2], pad_before=[n%2], ceil_mode=true, count_padding=true)",
                           "axis=-2, count=1, step=-9223372036854775807)"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
}

TEST(Text, ConstantsKeepEveryBit) {
  std::mt19937 bits(1);
  for (int number = 0; number <= static_cast<int>(DType::F64); ++number) {
    const auto dtype = static_cast<DType>(number);
    const Tensor value = Tensor::zeros(dtype, {2, 500});
    for (int64_t i = 0; i < value.bytes(); ++i) {
      value.data()[i] = static_cast<std::byte>(bits() % (dtype == DType::Bool ? 2 : 256));
    }
    for (int64_t i = 0; i < value.size(); ++i) {
      if (std::isnan(value.float_at(i))) value.set_float(i, NAN);  // payloads are not kept
    }
    int64_t next = 0;
    for (const double special : {-0.0, 5e-324, 1e-45, 1e300, -HUGE_VAL}) {
      value.set_float(next++, special);
    }
    BlockBuilder b;
    const Function parsed = read_back(b.finish({b.constant(value)}));
    EXPECT_EQ(parsed.body->bindings[0].op, Op(ops::Constant{value})) << name_of(dtype);
  }
}

TEST(Text, OddNamesAreQuoted) {
  BlockBuilder b("a \"model\"");
  const Var first = b.parameter("", f32({symbol("past + seq"), symbol("min"), symbol("a\\n\n")}));
  const Var second = b.parameter("return", f32({symbol("in")}));
  const Function parsed = read_back(b.finish({second, first}, {"as", "x:0"}));
  EXPECT_EQ(parsed.name, "a \"model\"");
  EXPECT_EQ(parsed.body->params[0].type(), first.type());
  EXPECT_THAT(parsed.result_names, ::testing::ElementsAre("as", "x:0"));
}

TEST(Text, OptionsLeaveOutWeightsAndOrigins) {
  const Function function =
      parse_function(R"(fn f() { w = constant(value=f32[3]{1, 2, 3}) @ "here" return w })");
  const std::string brief = to_text(function, {.most_elements = 2, .origins = false});
  EXPECT_THAT(brief, HasSubstr("constant(value=f32[3])\n"));
  EXPECT_THAT(refusal(brief), HasSubstr("elements were left out"));
}

TEST(Text, SharedAndDeepExpressionsStaySmall) {
  Expr shared = load(DType::F32, 0, {axis_symbol(0)});
  Expr deep = shared;
  for (int i = 0; i < 100; ++i) shared = shared * shared;
  for (int i = 0; i < 1000; ++i) deep = call(Fn::Sin, {deep});
  BlockBuilder b;
  const Op op = ops::Compute{{symbol("n")}, {shared, deep}};
  const Function function = b.finish(b.emit_all(op, {b.parameter("x", f32({symbol("n")}))}));
  EXPECT_LT(to_text(function).size(), 10000);
  EXPECT_EQ(read_back(function).body->bindings[0].op, op);
  EXPECT_THAT(to_text(shared), ::testing::StartsWith("#0 = in0[_i0]\n#1 = #0 * #0\n"));
}

TEST(Text, KernelsAndBuffersGetNamesOfTheirOwn) {
  BlockBuilder b;
  Vars results;
  for (const int64_t size : {1, 2}) {
    loops::Kernel kernel{.name = "fill"};
    kernel.buffers.assign(2, {"y", loops::Buffer::Role::Output, f32({size})});
    results.push_back(b.emit_all(ops::CallKernel{std::make_shared<loops::Kernel>(kernel)}, {})[0]);
  }
  const std::string text = to_text(read_back(b.finish(results)));
  EXPECT_THAT(text,
              HasSubstr("kernel fill_1() work 0 {\n  output y: f32[2]\n  output y_1: f32[2]"));
}

TEST(Text, AnErrorPointsAtItsCause) {
  EXPECT_EQ(refusal("fn f(x: f32[n]) {\n  y = exp(z)\n  return y\n}"),
            "line 2, column 11: there is no value z\n"
            "  y = exp(z)\n"
            "          ^");
}

TEST(Text, ErrorsNameTheirCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"y = nonsense(x)", "column 5: there is no operator nonsense"},
      {"y = exp(x, base=2)", "exp has no attribute base"},
      {"y = take(x, axis=0, axis=0)", "axis is given twice"},
      {"y = take(x, axis=1.5)", "1.5 is not a value of i64"},
      {"y = exp(x x)", "expected `,` or `)`, but found `x`"},
      {"y = exp(x) ~", "this character has no meaning"},
      {"y = exp(x) @ \"open", "this string is not closed"},
      {"y = iota(count=m)", "there is no symbol m"},
      {"y = iota(count=9223372036854775807 + 1)", "column 16: "},
      {"y = matmul(x, x)", "column 5: matmul: it takes matrices"},
      {"y: f32[n + 1] = exp(x)", "column 4: the type of y is f32[n]"},
      {"y: i32[n] = exp(x)", "the type of y is f32[n]"},
      {"y: array(none, 0) = exp(x)", "the type of y is f32[n]"},
      {"y, z = exp(x)", "2 names for 1 results"},
      {"x = exp(x)", "x is defined twice"},
      {"y = constant(value=i8[1]{128})", "128 is not a value of i8"},
      {"y = constant(value=f32[2]{1})", "f32[2] needs 2 elements"},
      {"y = constant(value=f32[1]{1, 2})", "f32[1] needs 1 elements"},
      {"y = constant(value=f32[-1]{})", "negative size"},
      {"y = compute(x, shape=[n], values=[in0[k]])", "there is no symbol k"},
      {"y = compute(x, shape=[n], values=[in1[0]])", "there is no tensor in1"},
      {"y = compute(x, values=[reduce([n in 2], add, in0[n])])", "the symbol n is in use"},
      {"y = compute(x, values=[in0[0] + i64(1)])", "column 31: the operands of add differ"},
      {"y = compute(values=[#3])", "#3 is not defined"},
      {"y = call_kernel(x, kernel=k)", "there is no kernel k"},
      {"y = if n { yield x } else { yield x }", "expected a comparison"},
      {"if n > 1 { z = exp(x) } else {} y = exp(z)", "there is no value z"},
      {"loop t in n () {} y = take(x, index=t)", "there is no symbol t"},
      {"y = loop t in n (z: f32[n] = x) { w = concat(z, z) yield w }", "the type of z is f32[_s"},
  };
  for (const auto& [statement, message] : cases) {
    EXPECT_THAT(refusal(std::string("fn f(x: f32[n]) {\n") + statement + "\nreturn y }"),
                HasSubstr(message));
  }
  EXPECT_THAT(refusal(""), HasSubstr("expected `fn`, but found the end of the text"));
  EXPECT_THAT(refusal("fn f() { return } more"), HasSubstr("expected the end of the text"));
}

TEST(Text, DeepNestingIsRefused) {
  const std::string head = "fn f(x: f32[n], y: f32[m]) { ";
  const int many = 20000;
  for (const std::string& text : {
           head + "iota(count=" + repeated("(", many),
           head + "iota(count=" + repeated("-", many),
           head + "iota(count=n" + repeated("/m", many),
           head + "check(condition=" + repeated("!", many),
           head + "compute(values=[" + repeated("exp(", many),
           head + "compute(values=[f32(1)" + repeated(" + f32(1)", many),
           head + repeated("if true {", 300) + repeated("} else {}", 300),
           "kernel k() {" + repeated("for i in 1 {", many),
       }) {
    EXPECT_THAT(refusal(text), HasSubstr("nested too deeply")) << text.substr(0, 60);
  }
}

TEST(Text, TextThatIsCutShortIsRefused) {
  for (const std::string text : {graph, expressions, lowered}) {
    for (size_t length = 0; length + 2 < text.size(); length += 5) {
      EXPECT_THAT(refusal(text.substr(0, length)), ::testing::StartsWith("line ")) << length;
    }
  }
}

}  // namespace
}  // namespace supple::testing

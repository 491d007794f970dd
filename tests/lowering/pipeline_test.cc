#include <gmock/gmock.h>

#include "ir/ops.h"
#include "ir/registry.h"
#include "ir/rewriter.h"
#include "lowering/schedule_rule.h"
#include "tests/lowering/compiled.h"
#include "transforms/analysis/costs.h"

namespace supple::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string layer = R"(fn main(x: f32[n, 8], const_w: f32[8, 20]) {
  a = matmul(x, const_w)  b = subtract(a, a)  c = subtract(b, a)  y = tanh(c)
  return y })";

const std::string recurrence =
    R"(fn main(x: f32[n, 4, h], const_w: f32[8, 4, 3], const_r: f32[8, 8],
                                          s0: f32[n, 8]) {
  c = conv(x, const_w, pad_before=[1], pad_after=[1])  none = empty_array()
  s, all = loop t in h (state = s0, so_far = none) {
    step = take(c, axis=2, index=t)  turned = matmul(state, const_r)  sum = add(step, turned)
    next = if t >= 2 { a = tanh(sum) yield a } else { b = softmax(sum) yield b }
    longer = append(so_far, next)  yield next, longer
  }
  y = stack(all)  both = concat(s, s0, axis=1)  z = log_softmax(both)
  return z, y })";

Function same(const Function& function) { return function; }

std::vector<std::string> names_in(const Pipeline& pipeline) {
  std::vector<std::string> names;
  for (const supple::Pass& pass : pipeline.passes()) names.push_back(pass.name);
  return names;
}

TEST(Pipeline, IsAValueToEdit) {
  const Pipeline first({{"a", same}, {"b", same}, {"a", same}, {"c", same}});
  Pipeline edited = first;
  edited.insert_before("a", {"x", same}).insert_after("a", first["c"]).replace("a", {"y", same});
  EXPECT_THAT(names_in(edited), ElementsAre("x", "y", "c", "b", "y", "c"));
  EXPECT_THAT(names_in(edited.remove("c").until("b")), ElementsAre("x", "y", "b"));
  EXPECT_THAT(names_in(first), ElementsAre("a", "b", "a", "c"));
  EXPECT_THAT(error_of([&] { edited.insert_after("a", {"z", same}); }),
              HasSubstr("no pass \"a\"\nnote: the passes are x, y, b"));
}

TEST(Pipeline, RunsAsEdited) {
  Pipeline pipeline = Pipeline::standard();
  int64_t kernels = 0;
  pipeline.replace("fuse", {"no-fusion", same});
  pipeline.insert_after("schedule", {"count", [&](const Function& f, const PassContext& context) {
                                       EXPECT_EQ(context.target.cpu, "x86-64");
                                       kernels = count_ops(f, "call_kernel");
                                       return f;
                                     }});
  compile(model(layer), {.cpu = "x86-64", .pipeline = pipeline});
  EXPECT_EQ(kernels, 4);
}

TEST(Pipeline, NamesWhatIsLeftUnlowered) {
  const CompileOptions options{.pipeline = Pipeline::standard().until("fuse")};
  EXPECT_THAT(error_of([&] { compile(model(layer), options); }),
              HasSubstr("compute was not lowered"));
}

TEST(Pipeline, GoesOnFromEveryLevel) {
  const Function function = model(recurrence);
  for (const std::string& target : runnable_targets()) {
    if (!target.empty() && target != "cuda") continue;
    CompileOptions options = options_for(target);
    std::string last;
    options.after_pass = [&](const std::string& pass, const Function& after, double) {
      if (std::exchange(last, to_text(after)) == last) return;
      VM vm(compile(parse_function(last), options_for(target)));
      const Runner run = [&](const Tensors& inputs) { return vm.run(inputs); };
      EXPECT_TRUE(agrees_with_interpreter(function, run, {{{"n", 3}, {"h", 5}}})) << pass;
      EXPECT_EQ(take_device_fault(), "") << pass;
    };
    optimize(function, options);
  }
}

TEST(Pipeline, RefusesWhatComesTooLate) {
  const Function planned = optimize(model(recurrence));
  EXPECT_THAT(error_of([&] { compile(planned, {.target = "cuda"}); }), HasSubstr("for a CPU"));
  EXPECT_THAT(error_of([&] { compile(optimize(model(layer), {.target = "cuda"})); }),
              HasSubstr("--target cuda"));
  EXPECT_THAT(error_of([&] { compile(planned, {.ranges = {{"n", {1, 4}}}}); }),
              HasSubstr("too far"));
  std::string text = to_text(planned);
  text.insert(text.rfind("  return"), "  late = exp(s0)\n");
  EXPECT_THAT(error_of([&] { compile(parse_function(text)); }), HasSubstr("exp can't be lowered"));
}

TEST(Pipeline, TakesABufferThatIsWrittenOnceAsAValue) {
  const std::string start = R"(
    kernel twice(n) { input x: f32[n]  output y: f32[n]  for i in n { y[i] = x[i] + x[i] } }
    fn main(x: f32[n]) {
      b = allocate(shape=[n])  launch(x, b, kernel=twice, symbols=[n])  c = exp(b))";
  const std::string end = " y = add(c, b)  return y }";
  const Function function = model(start + end);
  EXPECT_TRUE(runs_right_on("", function, size_grid(function)));
  const std::string again = start + " launch(c, b, kernel=twice, symbols=[n])" + end;
  EXPECT_THAT(error_of([&] { compile(model(again)); }), HasSubstr("among buffers that change"));
}

std::string verdict_on(const supple::Pass& pass, const std::string& place) {
  Pipeline pipeline = Pipeline::standard();
  pipeline.insert_after(place, pass);
  return error_of([&] { optimize(model(layer), {.pipeline = pipeline, .verify_each = true}); });
}

TEST(VerifyEach, AcceptsTheStandardPasses) {
  for (const std::string& target : runnable_targets()) {
    CompileOptions options = options_for(target);
    options.verify_each = true;
    options.ranges = {{"h", {2, 9}}};
    options.buckets.sizes = {{"n", {4}}};
    EXPECT_NO_THROW(optimize(model(recurrence), options)) << target;
  }
}

TEST(VerifyEach, NamesAPassThatChangesTheResults) {
  const auto swap_operands = [](const Function& function) {
    return rewrite<ops::Subtract>(function, [](BlockBuilder& b, const auto& op, const Vars& args) {
      return Replacement(Vars{b.emit(op, args[1], args[0])});
    });
  };
  EXPECT_THAT(verdict_on({"commute", swap_operands}, "simplify-graph"),
              AllOf(HasSubstr("pass \"commute\" (4 of"), HasSubstr("at n=2: output \"output\"")));
}

TEST(VerifyEach, NamesAPassThatIsWrongAtOneSizeOnly) {
  const auto assume_rows = [](const Function& function) {
    return rewrite<ops::Tanh>(function,
                              [](BlockBuilder& b, const auto&, const Vars&) -> Replacement {
                                b.check(ge(symbol("n"), 1), "no rows");
                                return unchanged;
                              });
  };
  EXPECT_THAT(verdict_on({"assume", assume_rows}, "simplify-graph"),
              AllOf(HasSubstr("pass \"assume\""), HasSubstr("at n=0")));
}

TEST(VerifyEach, DrawsInputsThatShowADifference) {
  const auto confuse = [](const Function& function) {
    return rewrite(function, [](Rewriter& rewriter, const Call& call) -> Replacement {
      if (!call.op.is<ops::Multiply>()) return unchanged;
      return rewriter.builder().emit_all(ops::Minimum{}, call.args);
    });
  };
  const CompileOptions options{.pipeline = Pipeline({{"confuse", confuse}}), .verify_each = true};
  for (const char* text : {"fn main(x: i64[n], z: i64[n]) { y = multiply(x, z)  return y }",
                           R"(fn main(x: f32[n, 64]) { l = log(x)  s = reduce_sum(l, axes=[1])
                                y = multiply(s, s)  return y })"}) {
    EXPECT_THAT(error_of([&] { optimize(model(text), options); }), HasSubstr("pass \"confuse\""));
  }
}

TEST(VerifyEach, NamesAPassThatBreaksARule) {
  const auto drop_first = [](Function function) {
    Block body = *function.body;
    body.bindings.erase(body.bindings.begin());
    function.body = std::make_shared<const Block>(std::move(body));
    return function;
  };
  EXPECT_THAT(verdict_on({"drop", drop_first}, "plan-memory"), HasSubstr("pass \"drop\""));
  const auto another = [](const Function&) { return model("fn main(z: f32[n]) { return z }"); };
  EXPECT_THAT(verdict_on({"other", another}, "fuse"),
              HasSubstr("the inputs were (x: f32 of rank 2)"));
}

struct RmsNorm {
  static constexpr auto name = "rms_norm";
  double epsilon = 1e-6;

  Attributes attributes() { return {{"epsilon", &epsilon}}; }
  Operand define(Definition& d, const Operand& x) const {
    return d.tabulate(x.shape, [&](const Index& at) {
      const Expr squares = d.sum({x.dim(-1)}, [&](const Index& k) {
        Index other = at;
        other.back() = k[0];
        return x(other) * x(other);
      });
      return x(at) / call(Fn::Sqrt, {squares + literal(x.dtype, epsilon)});
    });
  }
};

struct FalseAdd : ops::Binary<Fn::Multiply> {
  static constexpr auto name = "add";
};

TEST(OwnOperators, ParsePrintAndFuse) {
  register_operator(RmsNorm{});
  register_operator(RmsNorm{});
  const Function function =
      model("fn main(x: f32[n, m]) { b = rms_norm(x, epsilon=0.5)  y = tanh(b)  return y }");
  EXPECT_THAT(to_text(function), HasSubstr("rms_norm(x, epsilon=0.5)"));
  EXPECT_EQ(compile(function).program().kernels.size(), 1);
  EXPECT_TRUE(runs_right(function, size_grid(function, {0, 1, 5, 37})));
}

TEST(OwnOperators, AreNeverTakenForOthersOfTheirName) {
  EXPECT_THAT(error_of([] { register_operator(FalseAdd{}); }), HasSubstr("\"add\" is taken"));
  EXPECT_NE(Op(FalseAdd{}), Op(ops::Add{}));
}

TEST(ScheduleRules, PlainLoopsComputeEveryKindOfStage) {
  const Function function = model(R"(fn main(x: f32[n, 4, h], const_w: f32[8, 4, 3], ids: i64[n],
                                             const_table: f32[5, 8, 1]) {
    c = conv(x, const_w, pad_before=[1], pad_after=[1])  rows = gather(const_table, ids)
    sum = add(c, rows)  y = softmax(sum)  total = reduce_sum(y, axes=[0, 1, 2])
    return y, total })");
  for (const std::string& target : runnable_targets()) {
    CompileOptions options = options_for(target);
    options.pipeline = Pipeline::standard();
    options.pipeline->insert_after("fuse",
                                   schedule_rule("mine", [](const ScheduleRequest& request) {
                                     loops::Schedule s(request.plain_loops());
                                     if (!request.compute.shape.empty()) s.parallel("i0");
                                     return s.finish();
                                   }));
    const Executable executable = compile(function, options);
    if (target != "cuda") {
      for (const vm::KernelInfo& kernel : executable.program().kernels)
        EXPECT_EQ(kernel.schedule, "mine");
    }
    VM vm(executable);
    const Runner run = [&](const Tensors& inputs) { return vm.run(inputs); };
    EXPECT_TRUE(agrees_with_interpreter(function, run, size_grid(function, {0, 1, 5}))) << target;
  }
}

std::string counts(const std::string& text, const CompileOptions& options = {}) {
  const std::optional<loops::Cost> cost = cost_of(optimize(model(text), options));
  return cost ? fmt::format("{}; {}", cost->operations, cost->bytes) : "unknown";
}

std::string formulas(const std::string& operations, const std::string& bytes) {
  return fmt::format("{}; {}", parse_dim(operations), parse_dim(bytes));
}

TEST(Costs, AreFormulasInTheSymbols) {
  for (const std::string& target : runnable_targets()) {
    EXPECT_EQ(
        counts("fn main(x: f32[n, 8], const_w: f32[8, 64]) { y = matmul(x, const_w)  return y }",
               options_for(target)),
        formulas("2*n*8*64", "4*(n*8 + 8*64 + n*64)"));
  }
  EXPECT_EQ(counts("fn main(x: f32[n, m], b: f32[m]) { s = add(x, b)  y = relu(s)  return y }"),
            formulas("2*n*m", "4*(2*n*m + m)"));
  EXPECT_EQ(counts("fn main(i: i64[n], const_t: f32[99, 4]) { y = gather(const_t, i)  return y }"),
            formulas("0", "8*n + 16*min(n, 99) + 16*n"));
  EXPECT_EQ(counts("fn main(a: f32[n], b: f32[m], c: f32[k]) { y = concat(a, b, c)  return y }"),
            formulas("0", "8*(n + m + k)"));
}

TEST(Costs, SumOverLoopsAndChooseByBranches) {
  const auto operations = [](const std::string& text) {
    return counts(text).substr(0, counts(text).find(';'));
  };
  EXPECT_EQ(operations(R"(fn main(x: f32[t, 8], h: f32[8]) {
    y = loop i in t (s = h) { r = take(x, index=i)  a = add(r, s)  b = tanh(a)  yield b }
    return y })"),
            "16*t");
  EXPECT_EQ(operations(R"(fn main(x: f32[n]) {
    y = if n >= 4 { a = exp(x)  yield a } else { b = exp(x)  c = add(b, x)  yield c }
    return y })"),
            parse_dim("select(n >= 4, n, 2*n)").to_string());
  EXPECT_EQ(operations(R"(fn main(x: f32[n], k: i64[]) {
    $k = read_integer(k)  y = loop i in $k (s = x) { a = exp(s)  yield a }
    return y })"),
            "unknown");
}

TEST(Pipeline, FoldsALargeProductOfConstantsWithGeneratedCode) {
  const Function function = model(R"(
    fn main(x: f32[n, 512], const_a: f32[512, 130], const_b: f32[130, 512], const_w: f32[512, 512]) {
      d = matmul(const_a, const_b)  v = add(const_w, d)  y = matmul(x, v)  return y })");
  EXPECT_EQ(schedules(function), "contraction");
  EXPECT_TRUE(runs_right(function, {{{"n", 3}}}));
}

}  // namespace
}  // namespace supple::testing

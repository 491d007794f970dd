#include <random>

#include "ir/block_builder.h"
#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/text.h"
#include "tests/harness/harness.h"
#include "transforms/passes.h"

namespace supple::testing {
namespace {

std::string outline(const Block& block) {
  std::string text;
  for (const Binding& binding : block.bindings) {
    text += (text.empty() ? "" : " ") + std::string(binding.op.name());
    for (const auto& inner : binding.blocks) text += "{" + outline(*inner) + "}";
  }
  return text;
}

/// The operators and their nesting, such as "exp loop{add}", once `pass` has been checked.
std::string outline_after(const std::string& text, const Pass& pass) {
  const Function function = parse_function(text);
  EXPECT_TRUE(preserves_results(function, pass));
  return outline(*pass(function).body);
}

Function hoist_invariants(const Function& f) { return hoist_loop_invariants(f); }
Function hoist_products(const Function& f) { return hoist_sequence_products(f); }
Function stack_and_clean(const Function& f) { return eliminate_dead_code(stack_arrays(f)); }

TEST(StackArrays, TurnsFilledArraysIntoStackedResults) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[n, m], h0: f32[m]) {
    none = empty_array()
    rows, h, counts, inputs = loop t in n (a = none, g = h0, b: array(i64[], k) = none) {
      row = take(x, index=t)
      next = add(g, row)
      count = shape_value(values=[k], shape=[])
      a2 = append(a, next)
      b2 = append(b, count)
      yield a2, next, b2, row
    }
    y = stack(rows)
    z = stack(counts)
    return y, z, h, inputs })",
                          stack_arrays, R"(fn main(x: f32[n, m], h0: f32[m]) {
    h, inputs, y, z = loop t in n (g = h0) {
      row = take(x, index=t)
      next = add(g, row)
      count = shape_value(values=[t], shape=[])
      yield next, row, next, count
    }
    return y, z, h, inputs })"));
}

TEST(StackArrays, WorksInNestedLoopsAndTurnsReadsIntoTakes) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n], y: f32[m]) {
    none = empty_array()
    outer, grown = loop s in m (a = none, g = x) {
      inner = loop t in n (b = none) { e = take(x, index=t) b2 = append(b, e) yield b2 }
      row = stack(inner)
      a2 = append(a, row)
      g2 = concat(g, row)
      yield a2, g2
    }
    all = stack(outer)
    last = read_array(outer, index=m - 1)
    return all, last, grown })",
                          stack_and_clean),
            "loop{loop{take} concat} check take");
}

TEST(StackArrays, ExpandsTheStackOfAnyOtherArray) {
  auto model = [](const std::string& initial, const std::string& body) {
    return fmt::format(R"(fn main(x: f32[n]) {{
      none = empty_array()
      one = append(none, x)
      all = loop t in n (a = {}) {{ b = append(a, x) {} }}
      y = stack(all)
      return y }})",
                       initial, body);
  };
  EXPECT_EQ(outline_after(model("one", "yield b"), stack_and_clean),
            "empty_array append loop{append} loop{read_array}");
  EXPECT_EQ(outline_after(model("none", "c = append(b, x) yield c"), stack_and_clean),
            "empty_array loop{append append} loop{read_array}");
  EXPECT_EQ(outline_after(model("none", "c = if t > 1 { yield b } else { yield a } yield c"),
                          stack_and_clean),
            "empty_array loop{append if{}{}} loop{read_array}");
}

TEST(StackArrays, ExpandsTheStackAfterAConditionalLoop) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n], go: bool[]) {
    none = empty_array()
    stopped, all = loop t in n while (more = go, a = none) { b = append(a, x) yield more, b }
    y = stack(all)
    return y })",
                          stack_and_clean),
            "empty_array loop{append} loop{read_array}");
}

TEST(StackArrays, ChecksSizesThatMayVary) {
  const Function function = parse_function(R"(fn main(counts: i64[n]) {
    none = empty_array()
    all = loop t in n (a = none) {
      count = take(counts, index=t)
      $k = read_integer(count)
      e = iota(count=$k)
      b = append(a, e)
      yield b
    }
    y = stack(all)
    return y })");
  EXPECT_TRUE(preserves_results(function, stack_arrays));
  const Function expanded = stack_arrays(function);
  EXPECT_EQ(count_ops(expanded, "stack"), 0);
  auto run = [&](const std::vector<int64_t>& counts) {
    return interpret(expanded, {Tensor::of<int64_t>({std::ssize(counts)}, counts)});
  };
  EXPECT_TRUE(all_close(run({2, 2}), {Tensor::of<int64_t>({2, 2}, {0, 1, 0, 1})}));
  EXPECT_TRUE(all_close(run({}), {Tensor::zeros(DType::I64, {0, 0})}));
  EXPECT_NE(error_of([&] { run({2, 3}); }).find("differ in size (2 and 3)"), std::string::npos);
}

TEST(StackArrays, KeepsTheShapeOfNoIterationsDespiteACheckInTheBody) {
  EXPECT_TRUE(preserves_results(parse_function(R"(fn main(x: f32[n], y: f32[m]) {
    none = empty_array()
    all = loop t in n (a = none) {
      b = append(a, y)
      check(condition=m == 2, message="two")
      yield b
    }
    z = stack(all)
    return z })"),
                                stack_arrays));
}

TEST(HoistLoopInvariants, MovesEachBindingAsFarAsItCanGo) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n], y: f32[m]) {
    r = loop s in m (g = x) {
      inner = loop t in n (h = g) {
        a = exp(x)
        b = sin(a)
        c = multiply(b, g)
        d = take(y, index=s)
        e = add(h, c)
        f = subtract(e, d)
        yield f
      }
      yield inner
    }
    return r })",
                          hoist_invariants),
            "exp sin loop{multiply take loop{add subtract}}");
}

TEST(HoistLoopInvariants, TakesNothingOutOfABranch) {
  auto model = [](const std::string& trips, const std::string& condition) {
    return fmt::format(R"(fn main(x: f32[n]) {{
      r = loop t in {} (h = x) {{
        a = if {} {{ e = exp(x) yield e }} else {{ yield x }}
        b = add(h, a)
        yield b
      }}
      return r }})",
                       trips, condition);
  };
  EXPECT_EQ(outline_after(model("3", "t > 1"), hoist_invariants), "loop{if{exp}{} add}");
  EXPECT_EQ(outline_after(model("3", "n > 1"), hoist_invariants), "if{exp}{} loop{add}");
}

TEST(HoistLoopInvariants, MovesWhatMayFailOnlyIfTheLoopRuns) {
  auto model = [](const std::string& header) {
    return fmt::format(R"(fn main(x: f32[n], table: f32[m], at: i64[], go: bool[]) {{
      yes = constant(value=bool[]{{true}})
      flag, r = loop t in {}, h = x) {{
        a = gather(table, at)
        b = take(table, index=1)
        c = add(h, a)
        d = add(c, b)
        yield more, d
      }}
      return r }})",
                       header);
  };
  const std::string stays = "constant loop{gather check take add add}";
  const std::string leaves = "constant gather check take loop{add add}";
  EXPECT_EQ(outline_after(model("n (more = go"), hoist_invariants), stays);
  EXPECT_EQ(outline_after(model("n + 1 (more = go"), hoist_invariants), leaves);
  EXPECT_EQ(outline_after(model("2 while (more = go"), hoist_invariants), stays);
  EXPECT_EQ(outline_after(model("2 while (more = yes"), hoist_invariants), leaves);
}

TEST(HoistLoopInvariants, LeavesWhatNeedsAnIteration) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n], k: i64[]) {
    a, b = loop t in n () {
      first = take(x, index=0)
      $k = read_integer(k)
      value = shape_value(values=[$k * n], shape=[])
      yield first, value
    }
    return a, b })",
                          hoist_invariants),
            "read_integer shape_value loop{take}");
}

TEST(HoistLoopInvariants, LeavesCodeThatMayRestOnTheBodysFacts) {
  // `y` has an element in the body only because it is no shorter than `x`.
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n], y: f32[m], z: f32[k]) {
    check(condition=m >= n, message="short")
    a, b, c = loop t in n () {
      p = compute(x, shape=[], values=[in0[0]])
      q = compute(y, shape=[], values=[in0[0]])
      free = compute(z, shape=[k], values=[exp(in0[_i0])])
      yield p, q, free
    }
    return a, b, c })",
                          hoist_invariants),
            "check compute loop{compute compute}");
  // Outside, neither the view nor the exponential would have two elements.
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n], y: f32[m]) {
    a, b = loop t in n () {
      check(condition=m == 2, message="two")
      v = view(y, shape=[2])
      e = exp(y)
      second = compute(e, shape=[], values=[in0[1]])
      yield v, second
    }
    return a, b })",
                          hoist_invariants),
            "exp loop{check view compute}");
}

TEST(HoistLoopInvariants, KeepsTheShapeOfNoIterationsDespiteACheckInTheBody) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n], y: f32[m]) {
    a = loop t in n () {
      check(condition=m == 2, message="two")
      e = exp(y)
      yield e
    }
    return a })",
                          hoist_invariants),
            "exp loop{check}");
}

TEST(HoistLoopInvariants, MovesKernelsThatCheckNoIndex) {
  EXPECT_EQ(outline_after(R"(
  kernel twice() { input x: f32[2] output y: f32[2] parallel for i in 2 { y[i] = x[i] + x[i] } }
  kernel pick() {
    input x: f32[2] input at: i64[] output y: f32[1]
    parallel for i in 1 { lookup j in 2 = at[0] y[i] = x[j] }
  }
  fn main(x: f32[2], at: i64[], y: f32[n]) {
    r = loop t in n () {
      a = call_kernel(x, kernel=twice)
      b = call_kernel(a, at, kernel=pick)
      yield b
    }
    return r })",
                          hoist_invariants),
            "call_kernel loop{call_kernel}");
}

TEST(HoistLoopInvariants, LeavesALoopThatChangesMemory) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n]) {
    memory = allocate(shape=[n])
    copy(memory, x)
    loop t in 3 () { e = tanh(memory) copy(memory, e) }
    return memory })",
                          hoist_invariants),
            "allocate copy loop{tanh copy}");
}

Function hoist_both(const Function& function) {
  return eliminate_dead_code(hoist_sequence_products(hoist_loop_invariants(function)));
}

TEST(HoistSequenceProducts, FollowsAnyAxisAndDirection) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[b, n, 3], w: f32[3, 4], bias: f32[4]) {
    y = loop t in n () {
      step = take(x, axis=-2, index=n - 1 - t)
      p = matmul(step, w)
      q = add(p, bias)
      yield q
    }
    return y })",
                          hoist_products,
                          R"(fn main(x: f32[b, n, 3], w: f32[3, 4], bias: f32[4]) {
    steps = transpose(x, order=[1, 0, 2])
    all = matmul(steps, w)
    y = loop t in n () {
      p = take(all, index=n - 1 - t)
      q = add(p, bias)
      yield q
    }
    return y })"));
}

TEST(HoistSequenceProducts, LeavesAHandWrittenLstmOneProductInTheLoop) {
  EXPECT_EQ(
      outline_after(R"(fn main(x: f32[n, b, 3], h0: f32[b, 2], w: f32[8, 5], bias: f32[8]) {
    last, cell, y = loop t in n (h = h0, c = h0) {
      step = take(x, index=t)
      both = concat(step, h, axis=-1)
      wt = transpose(w, order=[1, 0])
      p = matmul(both, wt)
      gates = add(p, bias)
      i = slice(gates, axis=1, start=0, count=2)
      f = slice(gates, axis=1, start=2, count=2)
      g = slice(gates, axis=1, start=4, count=2)
      o = slice(gates, axis=1, start=6, count=2)
      kept = multiply(f, c)
      new = multiply(i, g)
      c2 = add(kept, new)
      squashed = tanh(c2)
      h2 = multiply(o, squashed)
      yield h2, c2, h2
    }
    return y })",
                    hoist_both),
      "transpose slice matmul slice "
      "loop{take matmul add add slice slice slice slice multiply multiply add tanh multiply}");
}

TEST(HoistSequenceProducts, MergesTheProductsOfSeparateGates) {
  EXPECT_EQ(outline_after(R"(
  fn main(x: f32[n, b, 3], h0: f32[b, 2], wz: f32[3, 2], wr: f32[3, 2], uz: f32[2, 2], ur: f32[2, 2]) {
    y = loop t in n (h = h0) {
      step = take(x, index=t)
      a = matmul(step, wz)
      c = matmul(h, uz)
      again = take(x, index=t)
      d = matmul(again, wr)
      e = matmul(h, ur)
      z = add(a, c)
      r = add(d, e)
      next = multiply(z, r)
      yield next
    }
    return y })",
                          hoist_both),
            "concat concat matmul loop{take slice matmul slice slice slice add add multiply}");
}

TEST(HoistSequenceProducts, LooksThroughEmbeddingsReshapesAndPointwiseOperators) {
  auto model = [](const std::string& trips) {
    return fmt::format(R"(fn main(ids: i64[n], table: f32[m, 3], gain: f32[3], w: f32[3, 3]) {{
      y = loop t in {} () {{
        id = take(ids, index=t)
        row = gather(table, id)
        scaled = multiply(gain, row)
        matrix = reshape(scaled, shape=[1, 3])
        p = matmul(matrix, w)
        q = tanh(p)
        r = matmul(q, w)
        yield r
      }}
      return y }})",
                       trips);
  };
  EXPECT_EQ(outline_after(model("n"), hoist_both),
            "gather multiply reshape matmul tanh matmul loop{take}");
  // The last id is never looked up, so it may be out of range.
  EXPECT_EQ(outline_after(model("n - 1"), hoist_both),
            "loop{take gather multiply reshape matmul tanh matmul}");
}

TEST(HoistSequenceProducts, TakesOnlyTheStepsThatACountedLoopUses) {
  auto model = [](const std::string& header) {
    return fmt::format(R"(fn main(x: f32[n, 2, 3], h0: f32[2, 3], w: f32[3, 3], go: bool[]) {{
      flag, y = loop t in {} (more = go, h = h0) {{
        step = take(x, index=t)
        p = matmul(step, w)
        next = add(h, p)
        yield more, next
      }}
      return y }})",
                       header);
  };
  EXPECT_EQ(outline_after(model("n - 1"), hoist_both), "matmul loop{take add}");
  EXPECT_EQ(outline_after(model("n / 2"), hoist_both), "compute matmul loop{take add}");
  EXPECT_EQ(outline_after(model("n while"), hoist_both), "loop{take matmul add}");
}

TEST(HoistSequenceProducts, AddsNoCheckThatAnEmptyLoopWouldFail) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n, 2, d], h: f32[2, 1], w: f32[k, 3], u: f32[j, 3]) {
    y, z = loop t in n () {
      step = take(x, index=t)
      both = concat(step, h, axis=1)
      p = matmul(both, w)
      q = matmul(both, u)
      yield p, q
    }
    return y, z })",
                          hoist_both),
            "loop{take concat check matmul check matmul}");
}

TEST(HoistSequenceProducts, JoinsStepsThatDifferAndLeavesWeightsThatChange) {
  EXPECT_EQ(outline_after(R"(fn main(x: f32[n, 3, 3], w: f32[3, 3]) {
    last, y = loop t in n (carried = w) {
      forward = take(x, index=t)
      backward = take(x, index=n - 1 - t)
      sum = add(forward, backward)
      p = matmul(sum, w)
      next = matmul(forward, carried)
      yield next, p
    }
    return last, y })",
                          hoist_both),
            "compute matmul loop{take take matmul}");
}

TEST(HoistSequenceProducts, FollowsAnyDefinitionFromTheSequenceToTheProduct) {
  const auto outline = [](const std::string& steps) {
    return outline_after(fmt::format(R"(fn main(x: f32[n, 2, 3], g: f32[3], w: f32[3, 4]) {{
      y = loop t in n () {{ {}  p = matmul(step, w)  yield p }}
      return y }})",
                                     steps),
                         hoist_both);
  };
  EXPECT_EQ(outline("step = slice(x, axis=0, start=t, count=1)"), "compute matmul loop{take}");
  EXPECT_EQ(outline("a = take(x, index=t)  step = softmax(a, axis=-1)"),
            "softmax matmul loop{take}");
  // Along its first axis, the operator would mean something else for all steps at once.
  EXPECT_EQ(outline("a = take(x, index=t)  step = softmax(a, axis=0)"),
            "compute compute compute matmul loop{take}");
  EXPECT_EQ(outline("a = take(x, index=t)  step = expand(a, shape=[50, 2, 3])"),
            "loop{take expand matmul}");
  // A convolution that adds channels would hold its larger result for all steps.
  EXPECT_EQ(outline(R"(a = take(x, index=t)  image = reshape(a, shape=[1, 1, 6])
                       filters = reshape(w, shape=[12, 1, 1])  c = conv(image, filters)
                       step = reshape(c, shape=[24, 3]))"),
            "reshape loop{take reshape conv reshape matmul}");
}

/// Seeded nests of loops and branches over f32[b, 2] values, some of which fail at some sizes.
class RandomProgram {
 public:
  explicit RandomProgram(uint64_t seed) : bits_(seed) {}

  Function build() {
    sequences_ = {b_.parameter("x", f32({n_, batch_, 2})), b_.parameter("y", f32({m_, batch_, 2}))};
    ids_ = b_.parameter("ids", i64({}));
    square_ = {b_.parameter("w", f32({2, 2})), b_.constant(random_tensor(DType::F32, {2, 2}))};
    tall_ = b_.parameter("u", f32({4, 2}));
    const Vars values = block({b_.parameter("h", f32({batch_, 2}))}, {}, 0);
    return b_.finish({values.back(), pick(values)});
  }

 private:
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[bits_() % choices.size()];
  }

  Vars block(Vars values, const Shape& indices, int depth) {
    for (int i = 0; i < 6 - depth; ++i) values.push_back(next(values, indices, depth));
    return values;
  }

  Var next(const Vars& values, const Shape& indices, int depth) {
    const Var a = pick(values);
    const Var& last = values.back();
    switch (bits_() % (depth < 2 ? 11 : 8)) {
      case 0: return b_.emit(ops::Tanh{}, a);
      case 1: return b_.emit(ops::Add{}, a, last);
      case 2: return b_.emit(ops::MatMul{}, last, pick(square_));
      case 3: return b_.emit(ops::MatMul{}, b_.emit(ops::Concat{1}, a, last), tall_);
      case 4: return bits_() % 4 == 0 ? b_.emit(ops::Gather{}, pick(sequences_), ids_) : a;
      case 5:
      case 6:
      case 7:
        if (indices.empty()) return a;
        return b_.emit(ops::Take{0, bits_() % 6 == 0 ? 0 : pick(indices)}, pick(sequences_));
      case 8: {
        auto branch = [&] { return Vars{block(values, indices, depth + 1).back()}; };
        return b_.if_else(gt(indices.empty() ? batch_ : pick(indices), 1), branch, branch)[0];
      }
      default: return loop(values, indices, depth);
    }
  }

  Var loop(const Vars& values, const Shape& indices, int depth) {
    const Dim trips = pick(Shape{n_, n_, m_, 2});
    const Vars initial{pick(values), b_.emit(ops::EmptyArray{})};
    const std::mt19937_64 start = bits_;
    const Vars results = b_.loop(trips, initial, [&](const Dim& index, const Vars& carried) {
      bits_ = start;  // Every trial must build the same body.
      Vars inner = values;
      inner.push_back(carried[0]);
      Shape all = indices;
      all.push_back(index);
      inner = block(inner, all, depth + 1);
      return Vars{inner.back(), b_.emit(ops::Append{}, carried[1], pick(inner))};
    });
    const Var total = b_.emit(ops::ReduceSum{{{{0}}}}, b_.emit(ops::Stack{}, results[1]));
    return pick(Vars{results[0], total, b_.emit(ops::Add{}, results[0], total)});
  }

  std::mt19937_64 bits_;
  BlockBuilder b_;
  Dim n_ = symbol("n");
  Dim m_ = symbol("m");
  Dim batch_ = symbol("b");
  Vars sequences_;
  Vars square_;
  Var ids_;
  Var tall_;
};

TEST(LoopPasses, TogetherPreserveRandomPrograms) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    // Dead code goes first, since a failure in it need not be kept.
    const Function function = eliminate_dead_code(RandomProgram(seed).build());
    EXPECT_TRUE(preserves_results(function,
                                  [](Function f) {
                                    for (const auto pass :
                                         {simplify_graph, fold_batch_norms, stack_arrays,
                                          hoist_invariants, hoist_products, fold_constants,
                                          eliminate_common_subexpressions, eliminate_dead_code}) {
                                      f = pass(f);
                                    }
                                    return f;
                                  }))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace supple::testing

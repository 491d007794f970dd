#include <cmath>

#include "ir/interpreter.h"
#include "ir/ops.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "tests/harness/harness.h"
#include "transforms/passes.h"

namespace supple::testing {
namespace {

Function tabulate(const Function& function) { return tabulate_products(function, evaluate); }

::testing::AssertionResult leaves_alone(const std::string& text, const Pass& pass) {
  return rewrites_to(text, pass, text);
}

Function with_constants(const std::string& text) { return parse_with_constants(text, "c_"); }

/// The names of the operators other than constants, in order, once `pass` has been checked.
std::string operators_after(const Function& function, const Pass& pass) {
  EXPECT_TRUE(preserves_results(function, pass));
  std::string names;
  for_each_binding(*pass(function).body, [&](const Binding& binding) {
    if (binding.op.is<ops::Constant>()) return;
    names += (names.empty() ? "" : " ") + std::string(binding.op.name());
  });
  return names;
}

TEST(FoldConstants, FoldsAChainAndKeepsOnlyItsEnd) {
  const Function function = with_constants(R"(fn main(x: f32[n, 12], c_w: f32[20, 12]) {
    a = transpose(c_w, order=[1, 0])
    b = tanh(a)
    y = matmul(x, b)
    return y })");
  EXPECT_EQ(operators_after(function, fold_constants), "matmul");
  EXPECT_EQ(count_ops(fold_constants(function), "constant"), 1);
}

TEST(FoldConstants, FoldsWithinLoopsAndBranchesButNotWithSymbols) {
  const Function function = with_constants(R"(fn main(x: f32[n, 40], c_w: f32[8, 40]) {
    y = loop t in n (h = x) {
      w = negate(c_w)
      row = take(w, index=t)
      next = if t > 1 {
        first = take(w, index=0)
        sum = add(h, first)
        yield sum
      } else {
        sum = add(h, row)
        yield sum
      }
      yield next
    }
    return y })");
  EXPECT_EQ(operators_after(function, fold_constants), "loop check take if add add");
}

TEST(FoldConstants, LeavesWhatWouldBloat) {
  const Function function = with_constants(R"(fn main(c_w: f32[100]) {
    small = expand(c_w, shape=[40, 100])
    large = expand(c_w, shape=[50, 100])
    twice = concat(small, small)
    return large, twice })");
  EXPECT_EQ(operators_after(function, fold_constants), "expand");
}

TEST(FoldConstants, StoresWhatIsCostlyAndEvaluatesWhatItNeeds) {
  const auto left_of = [](const std::string& body) {
    return operators_after(
        with_constants(fmt::format(
            "fn main(c_a: f32[90, 4], c_b: f32[4, 90], c_v: f32[90], c_w: f32[90, 90]) {{ {} }}",
            body)),
        fold_constants);
  };
  EXPECT_EQ(left_of("d = matmul(c_a, c_b)  return d"), "");
  EXPECT_EQ(left_of("e = expand(c_v, shape=[90, 90])  y = add(c_w, e)  return y"), "");
  EXPECT_EQ(left_of("e = expand(c_v, shape=[90, 90])  y = add(c_w, e)  return y, e"), "expand");
  EXPECT_EQ(left_of("e = expand(c_v, shape=[90, 90])  y = negate(e)  return y"), "expand negate");
  EXPECT_EQ(left_of("e = expand(c_v, shape=[90, 90])  y = exp(e)  return y"), "");
  EXPECT_EQ(left_of("e = expand(c_v, shape=[9000, 90])  y = exp(e)  return y"), "expand exp");
}

TEST(FoldConstants, SharesTheElementsOfReshapesAndViews) {
  const Function function = with_constants(R"(fn main(c_w: f32[100]) {
    a = reshape(c_w, shape=[-1, 4])
    b = view(a, dtype=f32, shape=[2, 50])
    return b })");
  auto first_constant = [](const Function& f) {
    return f.body->bindings.at(0).op.as<ops::Constant>()->value;
  };
  EXPECT_EQ(operators_after(function, fold_constants), "");
  EXPECT_EQ(first_constant(fold_constants(function)).data(), first_constant(function).data());
}

TEST(FoldConstants, LeavesABadIndexForRunTime) {
  const Function function = with_constants(R"(fn main(x: f32[n], c_w: f32[100]) {
    y = if n > 2 {
      at = constant(value=i64[]{100})
      bad = gather(c_w, at)
      sum = add(x, bad)
      yield sum
    } else { yield x }
    return y })");
  EXPECT_EQ(operators_after(function, fold_constants), "if gather add");
}

TEST(FoldConstants, GoesOnPastABranchThatItSettles) {
  const Function function = with_constants(R"(fn main(c_a: f32[100], c_b: f32[100]) {
    at = arg_extreme(c_a)
    $k = read_integer(at)
    chosen = if $k >= 0 { yield c_a } else { yield c_b }
    y = exp(chosen)
    return y })");
  EXPECT_EQ(operators_after(function, fold_constants), "");
}

TEST(CommonSubexpressions, MergesChainsAndEqualConstants) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[n]) {
    two = constant(value=f32[]{2})
    a = multiply(x, two)
    again = constant(value=f32[]{2})
    b = multiply(x, again)
    y = subtract(a, b)
    return y })",
                          eliminate_common_subexpressions, R"(fn main(x: f32[n]) {
    two = constant(value=f32[]{2})
    a = multiply(x, two)
    y = subtract(a, a)
    return y })"));
}

TEST(CommonSubexpressions, TellsAttributesAndSignsOfZeroApart) {
  EXPECT_TRUE(leaves_alone(R"(fn main(x: f32[2, 2]) {
    a = take(x, axis=0, index=1)
    b = take(x, axis=1, index=1)
    plus = constant(value=f32[]{0})
    minus = constant(value=f32[]{-0})
    return a, b, plus, minus })",
                           eliminate_common_subexpressions));
}

TEST(CommonSubexpressions, ReachesIntoBlocksButNotOutOrAcross) {
  const Function function = parse_function(R"(fn main(x: f32[n]) {
    a = exp(x)
    y = loop t in n (h = x) {
      b = exp(x)
      c = if t > 0 { d = tanh(b) yield d } else { d = tanh(a) yield d }
      e = tanh(a)
      next = concat(h, c, e)
      yield next
    }
    z = tanh(a)
    return y, z })");
  EXPECT_EQ(operators_after(function, eliminate_common_subexpressions),
            "exp loop if tanh tanh tanh concat tanh");
}

TEST(CommonSubexpressions, MergesTheSymbolsThatRepeatsBind) {
  const Function function = parse_function(R"(fn main(k: i64[]) {
    $a = read_integer(k)
    $b = read_integer(k)
    x = iota(count=$a)
    y = iota(count=$b)
    return x, y })");
  EXPECT_EQ(operators_after(function, eliminate_common_subexpressions), "read_integer check iota");
}

TEST(CommonSubexpressions, DoesNotMergeAcrossAChangeInPlace) {
  const Function function = parse_function(R"(fn main(x: f32[n], y: f32[n]) {
    memory = allocate(shape=[n])
    copy(memory, x)
    a = exp(memory)
    copy(memory, y)
    b = exp(memory)
    return a, b })");
  EXPECT_EQ(operators_after(function, eliminate_common_subexpressions),
            "allocate copy exp copy exp");
}

TEST(DeadCode, KeepsChecksAndWhatTheirSymbolsComeFrom) {
  const Function function = parse_function(R"(fn main(x: f32[n], k: i64[], unused: i64[]) {
    a = negate(k)
    $a = read_integer(a)
    $b = read_integer(unused)
    dead = take(x, index=-$a)
    also = exp(dead)
    return x })");
  EXPECT_EQ(operators_after(function, eliminate_dead_code), "negate read_integer check");
}

TEST(DeadCode, KeepsBlocksForTheirEffectsAlone) {
  const Function function = parse_function(R"(fn main(x: f32[n], y: f32[m]) {
    start = take(x, index=0)
    a = loop t in n (h = start) {
      b = if t > 1 { e = take(y, index=t) yield e } else { yield h }
      yield b
    }
    c = loop t in n (h = x) { e = exp(h) yield e }
    memory = allocate(shape=[n])
    if n > 0 { copy(memory, x) } else { copy(memory, x) }
    return memory })");
  EXPECT_EQ(operators_after(function, eliminate_dead_code), "check loop if check allocate copy");
}

TEST(DeadCode, DropsCarriedAndStackedValuesByAFixpoint) {
  const Function function = parse_function(R"(fn main(x: f32[n]) {
    a, b, c, d, all_c, all_a = loop t in n (p = x, q = x, r = x, s = x) {
      p2 = add(p, q)
      q2, r2 = if t > 0 { e = tanh(q) f = sin(s) yield e, f } else { yield q, r }
      s2 = cos(r)
      yield p2, q2, r2, s2, r2, p2
    }
    return all_a })");
  EXPECT_EQ(operators_after(function, eliminate_dead_code), "loop add if tanh");
  const Function pruned = eliminate_dead_code(function);
  EXPECT_EQ(pruned.body->bindings.at(0).results.size(), 3);
}

TEST(DeadCode, KeepsACarriedValueForItsSize) {
  const Function function = parse_function(R"(fn main(x: f32[n]) {
    a: f32[last], b, sizes = loop t in 3 (grown: f32[k] = x, other = x) {
      next = concat(grown, grown)
      dead = exp(other)
      size = shape_value(values=[k], shape=[])
      yield next, dead, size
    }
    count = iota(count=last)
    return sizes, count })");
  EXPECT_EQ(operators_after(function, eliminate_dead_code), "loop concat shape_value iota");
}

TEST(DeadCode, KeepsTheConditionOfALiveLoopOnly) {
  const Function function = parse_function(R"(fn main(x: f32[n], go: bool[]) {
    a, y, b = loop t in 5 while (more = go, h = x, g = x) {
      stop = not(more)
      next = tanh(h)
      dead = exp(g)
      yield stop, next, dead
    }
    c = loop t in 5 while (more = go) { stop = not(more) yield stop }
    return y })");
  EXPECT_EQ(operators_after(function, eliminate_dead_code), "loop not tanh");
}

TEST(SimplifyGraph, MergesTransposesAndReshapes) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[n, 4, m]) {
    a = transpose(x, order=[1, 2, 0])
    b = transpose(a, order=[0, 2, 1])
    c = transpose(a, order=[2, 0, 1])
    d = reshape(c, shape=[4 * n, m])
    e = reshape(d, shape=[-1, 2])
    return b, e })",
                          simplify_graph, R"(fn main(x: f32[n, 4, m]) {
    b = transpose(x, order=[1, 0, 2])
    e = reshape(x, shape=[-1, 2])
    return b, e })"));
}

TEST(SimplifyGraph, MergesSlicesOfOneAxis) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[n, 12]) {
    a = slice(x, axis=1, start=11, count=6, step=-2)
    b = slice(a, axis=-1, start=1, count=2, step=3)
    c = take(a, axis=1, index=2)
    d = slice(a, axis=0, start=n - 1, count=n, step=-1)
    return b, c, d })",
                          simplify_graph, R"(fn main(x: f32[n, 12]) {
    a = slice(x, axis=1, start=11, count=6, step=-2)
    b = slice(x, axis=1, start=9, count=2, step=-6)
    c = take(x, axis=1, index=7)
    d = slice(a, axis=0, start=n - 1, count=n, step=-1)
    return b, c, d })"));
}

TEST(SimplifyGraph, SelectsFromOnePartOfAConcat) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[n, 2], y: f32[3, 2]) {
    all = concat(x, y)
    a = slice(all, start=0, count=n)
    b = take(all, index=n + 1)
    either = take(all, index=1)
    both = slice(all, start=0, count=n + 1)
    column = take(all, axis=1, index=0)
    return a, b, either, both, column })",
                          simplify_graph, R"(fn main(x: f32[n, 2], y: f32[3, 2]) {
    all = concat(x, y)
    b = take(y, index=1)
    either = take(all, index=1)
    both = slice(all, start=0, count=n + 1)
    column = take(all, axis=1, index=0)
    return x, b, either, both, column })"));
}

TEST(SimplifyGraph, SelectsBeforeExpanding) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[1, 4], y: f32[n]) {
    all = expand(x, shape=[2, n + 3, 4])
    a = take(all, index=1)
    b = take(all, axis=1, index=n)
    c = slice(all, axis=1, start=1, count=n)
    d = slice(all, axis=2, start=1, count=2)
    return a, b, c, d })",
                          simplify_graph, R"(fn main(x: f32[1, 4], y: f32[n]) {
    a = expand(x, shape=[n + 3, 4])
    row = take(x, index=0)
    b = expand(row, shape=[2, 4])
    c = expand(x, shape=[2, n, 4])
    part = slice(x, axis=1, start=1, count=2)
    d = expand(part, shape=[2, n + 3, 2])
    return a, b, c, d })"));
}

TEST(SimplifyGraph, TakesAPositionThatIsKnownToExist) {
  const Function function = parse_function(R"(fn main(x: f32[n, 2]) {
    a, b = loop t in n () {
      at = shape_value(values=[t], shape=[])
      back = negate(at)
      row = gather(x, at)
      other = gather(x, back)
      yield row, other
    }
    return a, b })");
  EXPECT_EQ(operators_after(function, simplify_graph), "loop shape_value shape_value take gather");
}

TEST(SimplifyGraph, MergesCastsOnlyWhereNoValueChanges) {
  const std::vector<double> values{0,   -0.0, 1,     -1,    0.1,   127,      -129,
                                   255, 257,  2049,  32767, 65535, 16777217, -3e9,
                                   4e9, 1e19, 1e300, 1e-30, NAN,   INFINITY, 2147483647};
  const Tensor doubles = Tensor::of<double>({std::ssize(values)}, values);
  int64_t merged = 0;
  for (int code = 0; code < 13 * 13 * 13; ++code) {
    const auto from = DType(code % 13);
    const Tensor input = evaluate(ops::Cast{from}, {doubles})[0];
    BlockBuilder b;
    const Var between = b.emit(ops::Cast{DType(code / 13 % 13)}, b.parameter("x", type_of(input)));
    const Function function = b.finish({b.emit(ops::Cast{DType(code / 169)}, between)});
    const Function simplified = eliminate_dead_code(simplify_graph(function));
    if (count_ops(simplified, "cast") == count_ops(function, "cast")) continue;
    ++merged;
    EXPECT_TRUE(all_close(interpret(simplified, {input}), interpret(function, {input}), 0))
        << to_text(function);
  }
  EXPECT_GT(merged, 300);
}

TEST(SimplifyGraph, DropsNeutralOperands) {
  EXPECT_TRUE(rewrites_to(R"(fn main(x: f32[n, 2], k: i32[n]) {
    ones = constant(value=f32[2]{1, 1})
    minus_zero = constant(value=f32[]{-0})
    plus_zero = constant(value=f32[]{0})
    zero = constant(value=i32[]{0})
    a = multiply(ones, x)
    b = divide(a, ones)
    c = add(b, minus_zero)
    d = subtract(c, plus_zero)
    e = add(zero, k)
    return d, e })",
                          simplify_graph, "fn main(x: f32[n, 2], k: i32[n]) { return x, k }"));
  EXPECT_TRUE(leaves_alone(R"(fn main(x: f32[n, 1]) {
    zero = constant(value=f32[]{0})
    one = constant(value=f32[]{1})
    ones = constant(value=f32[2]{1, 1})
    a = add(x, zero)
    b = subtract(zero, x)
    c = divide(one, x)
    d = multiply(x, ones)
    return a, b, c, d })",
                           simplify_graph));
}

Function fold_all(const Function& function) {
  return eliminate_dead_code(fold_constants(fold_batch_norms(function)));
}

TEST(SimplifyGraph, ScalesQueriesInsteadOfKeys) {
  constexpr auto text = R"(fn main(q: f32[s, 8], k: f32[8, t]) {{
    scale = constant(value=f32[]{{{}}})  keys = multiply(k, scale)  y = matmul(q, keys)  return y }})";
  EXPECT_TRUE(rewrites_to(fmt::format(text, 0.25), simplify_graph, R"(
    fn main(q: f32[s, 8], k: f32[8, t]) {
      scale = constant(value=f32[]{0.25})  queries = multiply(q, scale)  y = matmul(queries, k)
      return y })"));
  for (const double extreme : {1e30, 1e-30})
    EXPECT_TRUE(leaves_alone(fmt::format(text, extreme), simplify_graph));
}

TEST(SimplifyGraph, MovesAScaleToWhereItFoldsIntoWeights) {
  const Function function = with_constants(R"(
    fn main(x: f32[n, 6], c_w: f32[6, 8], c_b: f32[8], c_scale: f32[1]) {
      p = matmul(x, c_w)  q = add(p, c_b)  heads = reshape(q, shape=[n, 2, 4])
      t = transpose(heads, order=[1, 0, 2])  y = multiply(t, c_scale)  return y })");
  const Pass both = [](const Function& f) {
    return fold_constants(fold_batch_norms(eliminate_dead_code(simplify_graph(f))));
  };
  EXPECT_EQ(operators_after(function, both), "matmul add reshape transpose");
}

Function merged_siblings(const Function& function) {
  return eliminate_dead_code(fold_constants(merge_sibling_products(function)));
}

TEST(SiblingProducts, JoinTheirWeightsAndBiases) {
  const Function function = with_constants(R"(
    fn main(x: f32[n, 6], c_q: f32[6, 8], c_k: f32[6, 3], c_a: f32[8], c_b: f32[3]) {
      p = matmul(x, c_q)  q = add(c_a, p)  e = exp(q)  r = matmul(x, c_k)  k = add(r, c_b)
      return e, k })");
  EXPECT_EQ(operators_after(function, merged_siblings), "matmul add slice exp slice");
}

TEST(SiblingProducts, KeepBiasesApartUnlessAllHaveOne) {
  const Function function = with_constants(R"(
    fn main(x: f32[n, 6], w: f32[6, 2], c_q: f32[6, 8], c_k: f32[6, 3], c_a: f32[8], c_b: f32[3]) {
      p = matmul(x, c_q)  q = add(p, c_a)  r = matmul(x, c_k)  k = add(r, c_b)  other = matmul(x, w)
      return q, k, r, other })");
  EXPECT_EQ(operators_after(function, merged_siblings), "matmul slice add slice add matmul");
}

TEST(SiblingProducts, MergeInALoopWhoseCarriedValueGrows) {
  const Function function = with_constants(R"(
    fn main(x: f32[n, 1, 6], start: f32[1, 3], c_q: f32[6, 3], c_k: f32[6, 3]) {
      all = loop t in n (cache = start) {
        step = take(x, index=t)  q = matmul(step, c_q)  k = matmul(step, c_k)
        longer = concat(cache, q, k)
        yield longer
      }
      return all })");
  EXPECT_EQ(count_ops(merge_products_in_loops(function), "matmul"), 1);
  EXPECT_EQ(count_ops(merge_sibling_products(function), "matmul"), 1);
}

TEST(TabulateProducts, AllTablesShareOneAllowance) {
  const Function function = with_constants(R"(
    fn main(ids: i64[n], c_table: f32[3000, 32], c_a: f32[32, 1024], c_b: f32[32, 1000]) {
      rows = gather(c_table, ids, axis=0)  a = matmul(rows, c_a)  b = matmul(rows, c_b)
      return a, b })");
  EXPECT_EQ(count_ops(tabulate(function), "matmul"), 1);
}

TEST(TabulateProducts, LooksUpRowsOfTheProduct) {
  const Function function = with_constants(R"(
    fn main(ids: i64[n, s], c_table: f32[5, 40], c_w: f32[40, 19]) {
      rows = gather(c_table, ids, axis=0)  steps = transpose(rows, order=[1, 0, 2])
      y = matmul(steps, c_w)  return y })");
  EXPECT_EQ(operators_after(function, tabulate), "gather transpose");
}

TEST(TabulateProducts, LeavesLargeTablesAndRowsThatAreMixed) {
  for (const char* text : {
           R"(fn main(ids: i64[n], c_table: f32[4100, 32], c_w: f32[32, 1024]) {
             rows = gather(c_table, ids, axis=0)  y = matmul(rows, c_w)  return y })",
           R"(fn main(ids: i64[40], c_table: f32[5, 40], c_w: f32[40, 19]) {
             rows = gather(c_table, ids, axis=0)  t = transpose(rows, order=[1, 0])
             y = matmul(t, c_w)  return y })",
           R"(fn main(ids: i64[40], c_table: f32[5, 40], c_w: f32[40, 19]) {
             columns = gather(c_table, ids, axis=1)  y = matmul(columns, c_w)  return y })",
       }) {
    EXPECT_EQ(count_ops(tabulate(with_constants(text)), "matmul"), 1) << text;
  }
}

TEST(FoldBatchNorms, MovesIntoAGroupedConvolutionAndItsBias) {
  const Function function = with_constants(R"(
  fn main(x: f32[n, 4, 5, 5], c_w: f32[6, 2, 3, 3], c_b: f32[6], c_g: f32[6], c_m: f32[6]) {
    a = conv(x, c_w, groups=2)
    bias = reshape(c_b, shape=[6, 1, 1])
    b = add(a, bias)
    variance = exp(c_m)
    c = batch_norm(b, c_g, c_b, c_m, variance)
    d = multiply(bias, c)
    e = add(bias, d)
    return e })");
  EXPECT_EQ(operators_after(function, fold_all), "conv add");
}

TEST(FoldBatchNorms, MovesIntoTransposedWeightsOnlyAlongTheirColumns) {
  auto model = [](const std::string& shape) {
    return with_constants("fn main(x: f32" + shape + R"(, c_w: f32[6, 20], c_g: f32[6]) {
      w = transpose(c_w, order=[1, 0])
      a = matmul(x, w)
      variance = exp(c_g)
      b = batch_norm(a, c_g, c_g, c_g, variance)
      return b })");
  };
  EXPECT_EQ(operators_after(model("[n, 20]"), fold_all), "matmul add");
  EXPECT_EQ(operators_after(model("[n, 6, 20]"), fold_all), "matmul multiply add");
}

TEST(FoldBatchNorms, LeavesProductsAndWeightsThatOthersUse) {
  const Function function = with_constants(R"(
  fn main(x: f32[n, 4], v: f32[4, 4], c_u: f32[4, 4], c_w: f32[4, 4], c_g: f32[4]) {
    a = matmul(x, c_u)
    b = multiply(a, c_g)
    c = matmul(b, c_w)
    d = multiply(c, c_g)
    e = matmul(d, c_w)
    f = matmul(e, v)
    g = multiply(f, c_g)
    return a, g })");
  EXPECT_EQ(operators_after(function, fold_all),
            "matmul multiply matmul multiply matmul matmul multiply");
}

TEST(FoldBatchNorms, LeavesWhatIsNotFiniteOrNotConstant) {
  const Function function = with_constants(R"(fn main(x: f32[n, 4], s: f32[2], c_w: f32[4, 2]) {
    a = matmul(x, c_w)
    infinite = constant(value=f32[2]{1, inf})
    b = multiply(a, infinite)
    zeros = constant(value=f32[2]{0, 0})
    ones = constant(value=f32[2]{1, 1})
    c = batch_norm(b, ones, ones, ones, zeros, epsilon=0)
    d = batch_norm(c, s, ones, ones, ones)
    return d })");
  EXPECT_EQ(operators_after(function, fold_all), "matmul multiply batch_norm batch_norm");
}

TEST(FoldBatchNorms, MergesAddsUnlessTheirSumGrows) {
  const Function function = with_constants(R"(fn main(x: f32[3, 4], c_r: f32[4], c_c: f32[3, 1]) {
    a = add(x, c_r)
    b = add(a, c_r)
    c = add(b, c_c)
    return c })");
  EXPECT_EQ(operators_after(function, fold_all), "add add");
}

}  // namespace
}  // namespace supple::testing

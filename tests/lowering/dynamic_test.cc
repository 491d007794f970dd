// What only the run decides: functions, growing tensors, arrays at the edge, and ordered
// primitives.

#include <gmock/gmock.h>

#include <numeric>

#include "ir/interpreter.h"
#include "ir/ops.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <class T>
std::vector<T> values(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

TEST(Functions, RecurseOnSmallerTensorsAndCaptureValues) {
  expect_right_at_every_level(R"(fn main(x: f32[n, d], scale: f32[d]) {
    gain = tanh(scale)
    total = lambda (rows: f32[k, d], self: fn(f32[_a0, d] to f32[d])) {
      y = if k <= 1 { s = reduce_sum(rows, axes=[0])  yield s } else {
        front = slice(rows, count=k/2)  back = slice(rows, start=k/2, count=k - k/2)
        a = invoke(self, front)  b = invoke(self, back)
        scaled = multiply(a, gain)  sum = add(scaled, b)  yield sum
      }
      yield y
    }
    spare = softmax(x, axis=0)  y = invoke(total, spare)
    return y })",
                              {0, 1, 2, 3, 11});
}

TEST(Functions, AResultMayHaveASizeOfItsOwn) {
  expect_right_at_every_level(R"(fn main(x: f32[n]) {
    twice = lambda (v: f32[k], self: fn(f32[_a0] to f32[_any])) { w = concat(v, v)  yield w }
    a = invoke(twice, x)  b = invoke(twice, a)  y = exp(b)
    return y, a })",
                              {0, 1, 5});
}

TEST(Functions, AClosureKeepsTheIterationThatMadeIt) {
  expect_right_at_every_level(R"(fn main(x: f32[n], steps: f32[m]) {
    same = lambda (v: f32[n], self: fn(f32[n] to f32[n])) { yield v }
    last, chain = loop t in m (state = x, earlier = same) {
      next = sin(state)
      longer = lambda (u: f32[n], again: fn(f32[n] to f32[n])) {
        before = invoke(earlier, u)  mixed = add(before, next)  more = add(mixed, state)
        number = shape_value(values=[t], shape=[])  real = cast(number, to=f32)
        result = subtract(more, real)  yield result
      }
      yield next, longer
    }
    y = invoke(chain, last)
    return y })",
                              {0, 1, 5, 4});
}

TEST(Functions, TakeFunctionsAndCheckTheirArguments) {
  BlockBuilder b;
  const Var x = b.parameter("x", f32({symbol("n")}));
  const Var y = b.parameter("y", f32({symbol("m")}));
  const Type vector = f32({symbol("k")});
  const Var add = b.lambda({vector, vector}, {vector}, [&](const Var&, const Vars& v) {
    return Vars{b.emit(ops::Add{}, v[0], v[1])};
  });
  const Var twice =
      b.lambda({b.function_type({vector, vector}, {vector}), vector}, {vector},
               [&](const Var&, const Vars& v) { return b.invoke(v[0], {v[1], v[1]}); });
  EXPECT_THAT(error_of([&] { b.invoke(twice, {x, x}); }), HasSubstr("argument 0 is f32[n]"));
  VM vm(compile(b.finish(b.invoke(twice, {add, b.invoke(add, {x, y})[0]}))));
  const Tensor pair = Tensor::of<float>({2}, {1, 2});
  EXPECT_THAT(values<float>(vm.run({pair, pair})[0]), ElementsAre(4, 8));
  EXPECT_THAT(error_of([&] { vm.run({pair, Tensor::zeros(DType::F32, {3})}); }),
              HasSubstr("argument 1 is f32[m], not f32[n]"));
}

TEST(Functions, EndlessRecursionIsAnError) {
  const Function function = model(R"(fn main(x: f32[1]) {
    f = lambda (v: f32[1], self: fn(f32[1] to f32[1])) { w = invoke(self, v)  yield w }
    y = invoke(f, x)  return y })");
  const Tensor x = Tensor::zeros(DType::F32, {1});
  EXPECT_THAT(error_of([&] { VM(compile(function)).run(x); }), HasSubstr("nested"));
  EXPECT_THAT(error_of([&] { interpret(function, {x}); }), HasSubstr("nested"));
}

int64_t count_extensions(const std::string& text) {
  const Executable executable = compile(model(text));
  return count_opcodes(executable, vm::Opcode::Extend) +
         count_opcodes(executable, vm::Opcode::ExtendLast);
}

TEST(Growth, ACarriedConcatExtendsInPlaceAlongAnyAxis) {
  const std::string text = R"(fn main(x: f32[b, n, 2], step: f32[b, 1, 2], steps: f32[m]) {
    all, previous = loop t in m (so_far = x, before = x) {
      total = reduce_sum(so_far, axes=[1], keep_axes=true)  sum = add(total, step)  next = tanh(sum)
      longer = concat(so_far, next, step, axis=1)
      yield longer, so_far
    }
    return all, previous })";
  expect_right_at_every_level(text, {0, 1, 9, 3});
  EXPECT_EQ(count_extensions(text), 2);
}

TEST(Growth, FollowsSeveralConcatsAndBranches) {
  const std::string text = R"(fn main(x: f32[b, n], step: f32[b, 1], steps: f32[m]) {
    all = loop t in m (so_far = x) {
      once = concat(so_far, step, axis=1)
      kept = if t % 3 == 0 { more = exp(step)  twice = concat(once, more, axis=1)  yield twice } else { yield once }
      yield kept
    }
    return all })";
  expect_right_at_every_level(text, {0, 1, 9, 3});
  EXPECT_EQ(count_extensions(text), 2);
}

TEST(Growth, TwoExtensionsOfOneTensorStayApart) {
  EXPECT_TRUE(runs_right(R"(fn main(x: f32[n], a: f32[1], b: f32[1]) {
    base = extend(x, a)  first = extend(base, a)  second = extend(base, b)
    return first, second, base })"));
}

TEST(Arrays, CrossTheEdge) {
  const Function function = parse_function(R"(
    fn main(list: array(f32[_any], n), maybe: optional(f32[2], k), x: f32[]) {
      none = empty_array()
      tail = append_range(none, list, start=1, count=n - 1)
      mixed = append(tail, x)
      absent = empty_array(form=optional_list)
      wrapped = if k >= 1 { some = append(absent, list)  yield some } else { yield absent }
      return mixed, maybe, wrapped })");
  EXPECT_EQ(to_text(parse_function(to_text(function))), to_text(function));
  VM vm(compile(function));
  const Tensor one = Tensor::of<float>({1}, {1});
  const Tensor two = Tensor::of<float>({2}, {2, 3});
  const Tensor x = Tensor::scalar(7.0F);
  using Data = std::vector<Datum>;
  for (const bool compiled : {false, true}) {
    auto run = [&](const Data& in) {
      return compiled ? vm.run_data(in) : interpret_data(function, in);
    };
    const Data full = run({Tensors{one, two}, two, x});
    EXPECT_TRUE(all_close(std::get<Tensors>(full[0]), {two, x}));
    EXPECT_TRUE(std::get<Tensor>(full[1]).identical(two));
    EXPECT_TRUE(all_close(std::get<Tensors>(full[2]), {one, two}));
    const Data bare = run({Tensors{one}, {}, x});
    EXPECT_EQ(bare[1].index() + bare[2].index(), 0);
    EXPECT_THAT(error_of([&] { run({Tensors{}, {}, x}); }), HasSubstr("out of range"));
    EXPECT_THAT(error_of([&] { run({one, {}, x}); }), HasSubstr("input \"list\" must be"));
  }
  EXPECT_THAT(error_of([&] { vm.run_data(Data{Tensors{x}, {}, x}); }),
              HasSubstr("holds f32[], but the model takes list of f32[?]"));
  EXPECT_THAT(error_of([&] { vm.run({one, two, x}); }), HasSubstr("run_data"));
}

TEST(Ordered, ScanAndScatter) {
  expect_right_at_every_level(R"(fn main(x: f32[a, b, c], base: f32[4], at: i64[a, b, c]) {
    down = scan(x, axis=1)  along = scan(x, axis=-1, combiner="max")
    one = constant(value=i64[]{1})  places = subtract(at, one)
    summed = scatter(base, places, x, combiner="add")  replaced = scatter(base, places, x)
    return down, along, summed, replaced })",
                              {0, 1, 19, 3});
  const Tensors known = interpret(parse_function(R"(fn main(x: i64[3]) {
    totals = scan(x)  at = constant(value=i64[3]{2, -1, 2})  y = scatter(x, at, totals)
    return totals, y })"),
                                  {Tensor::of<int64_t>({3}, {1, 2, 3})});
  EXPECT_THAT(values<int64_t>(known[0]), ElementsAre(1, 3, 6));
  EXPECT_THAT(values<int64_t>(known[1]), ElementsAre(1, 2, 6));
}

TEST(Ordered, SortingIsStableAndPutsNanHighest) {
  VM vm(compile(parse_function(R"(fn main(x: f32[1, n, 1]) {
    up = sort_rows(x, count=n)  top = sort_rows(x, count=3, descending=true)  return up, top })")));
  const Tensors order = vm.run(Tensor::of<float>({1, 6, 1}, {2, NAN, 0.0F, -1, -0.0F, 2}));
  EXPECT_THAT(values<int64_t>(order[0]), ElementsAre(3, 2, 4, 0, 5, 1));
  EXPECT_THAT(values<int64_t>(order[1]), ElementsAre(1, 0, 5));
}

TEST(Ordered, DrawsAreNeitherMergedNorHoisted) {
  const Executable executable = compile(parse_function(R"(fn main() {
    a = draw_uniform(shape=[1000], seeded=true, seed=3)  b = draw_uniform(shape=[1000], seeded=true, seed=3)
    steps = loop t in 2 () { c = draw_uniform(shape=[])  yield c }
    return a, b, steps })"));
  const Tensors drawn = VM(executable).run({});
  const std::vector<double> numbers = values<double>(drawn[0]);
  EXPECT_NEAR(std::accumulate(numbers.begin(), numbers.end(), 0.0), 500, 40);
  EXPECT_FALSE(drawn[0].identical(drawn[1]));
  EXPECT_NE(drawn[2].float_at(0), drawn[2].float_at(1));
  EXPECT_TRUE(VM(executable).run({})[0].identical(drawn[0]));
}

}  // namespace
}  // namespace supple::testing

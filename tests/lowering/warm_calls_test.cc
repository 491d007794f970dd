// What compiled models allocate once they are warm.

#include <random>

#include "tests/lowering/compiled.h"
#include "tests/vm/allocations.h"

namespace supple::testing {
namespace {

struct Case {
  const char* name;
  const char* text;
};

constexpr Case cases[] = {
    {"Perceptron", R"(fn main(x: f32[n, 40], const_a: f32[40, 64], const_b: f32[64, 10]) {
      p = matmul(x, const_a)  h = relu(p)  scores = matmul(h, const_b)  y = log_softmax(scores)
      return y, y, x })"},
    {"Recurrent", R"(fn main(x: f32[m, n, 5], h0: f32[n, 8], const_w: f32[13, 16]) {
      none = empty_array()
      last, cell, steps = loop t in m (h = h0, c = h0, so_far = none) {
        step = take(x, index=t)  both = concat(step, h, axis=1)  gates = matmul(both, const_w)
        raw = slice(gates, axis=1, count=8)  forget = sigmoid(raw)  kept = multiply(forget, c)
        new = slice(gates, axis=1, start=8, count=8)  c2 = add(kept, new)  h2 = tanh(c2)
        longer = append(so_far, h2)
        yield h2, c2, longer
      }
      y = stack(steps)
      return y, last, cell })"},
    {"WhileLoopWithArrays", R"(fn main(x: f32[n], steps: f32[m]) {
      none = empty_array()  first = append(none, x)  on = constant(value=bool[]{true})
      still, all = loop t in m while (going = on, so_far = first) {
        earlier = read_array(so_far, index=t/2)  next = sin(earlier)  longer = append(so_far, next)
        now = shape_value(values=[t], shape=[])  end = constant(value=i64[]{20})
        more = less(now, end)
        yield more, longer
      }
      y = stack(all)
      return y })"},
    {"GrowingConcat", R"(fn main(x: f32[n, 2], steps: f32[m]) {
      all = loop t in m (so_far = x) {
        total = reduce_sum(so_far, axes=[0], keep_axes=true)  next = sin(total)
        longer = concat(so_far, next, axis=0)
        yield longer
      }
      return all })"},
    {"Closure", R"(fn main(x: f32[n, m], scale: f32[m]) {
      gain = tanh(scale)
      total = lambda (rows: f32[k, m], self: fn(f32[_a0, m] to f32[m])) {
        y = if k <= 1 { s = reduce_sum(rows, axes=[0])  yield s } else {
          front = slice(rows, count=k/2)  back = slice(rows, start=k/2, count=k - k/2)
          a = invoke(self, front)  b = invoke(self, back)  scaled = multiply(a, gain)
          sum = add(scaled, b)  yield sum
        }
        yield y
      }
      y = invoke(total, x)
      return y })"},
    {"Builtins", R"(fn main(boxes: f32[1, n, 4], scores: f32[1, m, n], rows: f32[m, n, 1]) {
      top = sort_rows(rows, count=min(n, 3), descending=true)
      limit = constant(value=f32[]{0.25})
      chosen, count = suppress_boxes(boxes, scores, limit, limit, most=5)
      noise = draw_uniform(shape=[n])  zero = subtract(noise, noise)
      return top, count, zero })"},
};

class WarmCalls : public ::testing::TestWithParam<Case> {
 protected:
  Tensors inputs_for(int64_t n, int64_t m) const {
    return random_inputs(function, {{"n", n}, {"m", m}});
  }

  Function function = model(GetParam().text);
  VM vm{compile(function), {.threads = 2}};
};

TEST_P(WarmCalls, AllocateOnlyTheirOutputs) {
  for (const auto& [n, m] : {std::pair(300, 37), std::pair(3, 2), std::pair(0, 1)}) {
    const Tensors inputs = inputs_for(n, m);
    const Tensors expected = interpret(function, inputs);
    Tensors outputs;
    for (const Tensor& each : expected)
      outputs.push_back(Tensor::zeros(each.dtype(), each.shape()));
    vm.run_into(inputs, outputs);
    EXPECT_EQ(allocations_of(vm, [&] { vm.run_into(inputs, outputs); }), 0);
    EXPECT_TRUE(all_close(outputs, expected, 1e-3));
    vm.run(inputs);
    // The list, and for each output a shape and an owner.
    EXPECT_LE(allocations_of(vm, [&] { vm.run(inputs); }), 1 + 2 * outputs.size());
  }
}

TEST_P(WarmCalls, KeepMemoryFlatOverRandomShapes) {
  std::vector<Tensors> inputs;
  std::mt19937 random;
  while (inputs.size() < 100) inputs.push_back(inputs_for(random() % 24, 1 + random() % 12));
  for (const Tensors& each : inputs) vm.run(each);
  const int64_t held = vm.memory_usage().held_bytes;
  const int64_t live = allocations - deallocations;
  for (int call = 0; call < 10000; ++call) vm.run(inputs[random() % inputs.size()]);
  EXPECT_EQ(vm.memory_usage().held_bytes, held);
  EXPECT_EQ(allocations - deallocations, live);
}

INSTANTIATE_TEST_SUITE_P(Models, WarmCalls, ::testing::ValuesIn(cases),
                         [](const auto& each) { return each.param.name; });

TEST(Outputs, ALargeOneIsReusedOnlyAfterItsHolderLetsGo) {
  VM vm(compile(model("fn main(x: f32[n]) { y = negate(x)  return y }")));
  const Tensor x = random_tensor(DType::F32, {100000});
  const Tensor kept = vm.run(x)[0];
  const std::byte* dropped = vm.run(kept)[0].data();
  EXPECT_GE(vm.memory_usage().held_bytes, x.bytes());
  for (int i = 0; i < 4; ++i) {
    const Tensor y = vm.run(kept)[0];
    EXPECT_EQ(y.data(), dropped);
    EXPECT_TRUE(y.identical(x));
  }
  vm.release_memory();
  EXPECT_EQ(vm.memory_usage().held_bytes, 0);
  EXPECT_EQ(kept.float_at(7), -x.float_at(7));
}

}  // namespace
}  // namespace supple::testing

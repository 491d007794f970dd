// State that stays in place from call to call, on the CPU and on the simulated GPU.

#include <gmock/gmock.h>

#include <future>
#include <set>
#include <thread>

#include "tests/lowering/modules/models.h"
#include "tests/vm/allocations.h"
#ifdef SUPPLE_GPU_SIM
#include "tests/gpu_sim/simulator.h"
#endif

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// It appends to a log and sums into a total, and then fails on a bad index, or loops `spin` times.
constexpr auto fallible = R"(
  state log = longer  state total = sum
  fn main(x: f32[n, 2], index: i64[], keep: i64[], spin: i64[], log: f32[t, 2], total: f32[2]) {
    kept = read_integer(keep, part_of=t)  front = slice(log, count=kept)
    longer = concat(front, x)  added = reduce_sum(longer, axes=[0])  sum = add(total, added)
    trips = read_integer(spin, part_of=1000000000000)
    spun = loop i in trips (so_far = sum) { next = sin(so_far)  yield next }
    row = gather(longer, index)  y = add(row, spun)
    return y as y, longer as longer, sum as sum })";

Tensors fallible_inputs(int64_t rows, int64_t index, int64_t keep, int64_t spin = 0) {
  return {random_tensor(DType::F32, {rows, 2}, rows + keep), Tensor::scalar(index),
          Tensor::scalar(keep), Tensor::scalar(spin)};
}

class States : public ::testing::TestWithParam<std::string> {
 protected:
  void TearDown() override { EXPECT_EQ(take_device_fault(), ""); }

  static VM machine(const Module& module, const VMOptions& options = {.threads = 2}) {
    const Executable executable = compile(module, options_for(GetParam()));
    EXPECT_TRUE(passes_ptxas(executable));
    return VM(executable, options);
  }

  static void expect_steps_equal_one_call(const Function& function, double tolerance = 2e-5) {
    VM vm = machine(stateful(function));
    const Tensor all = random_tensor(function.body->params[0].tensor().dtype, {2, 41, 32});
    const Tensors expected = in_one_call(function, all);
    State state = vm.new_state();
    int64_t start = 0;
    for (const int64_t count : {5, 1, 1, 0, 2, 19, 1, 4, 7, 1}) {
      EXPECT_TRUE(all_close(vm(tokens(all, start, count), state),
                            {tokens(expected[0], start, count)}, tolerance))
          << "at " << start;
      start += count;
    }
    EXPECT_TRUE(all_close(read_all(state), {expected[1], expected[2]}, tolerance));
  }

  const Tensor x = random_tensor(DType::F32, {3, 12, 32});
};

TEST_P(States, StepsOfADecoderEqualOneLongCall) { expect_steps_equal_one_call(decoder()); }

TEST_P(States, StepsOfAnLstmEqualOneLongCall) { expect_steps_equal_one_call(lstm()); }

// The steps read keys that were rounded for the cache.
TEST_P(States, ACacheOfHalvesGrowsInPlaceToo) {
  expect_steps_equal_one_call(decoder("f16"), 2e-2);
  EXPECT_EQ(machine(stateful(decoder("f16"))).new_state().length(), 0);
}

TEST_P(States, OneVmServesSeveralAndAnyVmServesOne) {
  for (const Function& function : {decoder(), lstm()}) {
    VM vm = machine(stateful(function));
    const Tensor other = random_tensor(DType::F32, {1, 12, 32}, 7);
    State first = vm.new_state();
    State second = VM(vm.executable()).new_state();
    for (int64_t i = 0; i < 11; ++i) {
      vm(tokens(x, i, 1), first);
      vm(tokens(other, i, 1), second);
    }
    EXPECT_TRUE(all_close(VM(vm.executable())(tokens(x, 11, 1), first),
                          {tokens(in_one_call(function, x)[0], 11, 1)}));
    EXPECT_TRUE(all_close(vm(tokens(other, 11, 1), second),
                          {tokens(in_one_call(function, other)[0], 11, 1)}));
  }
}

TEST_P(States, StartFromTheirInitialValuesAgainAfterAReset) {
  for (const Function& function : {decoder(), lstm()}) {
    VM vm = machine(stateful(function));
    const Tensors inputs = random_inputs(function, {{"b", 3}, {"s", 2}, {"t", 5}});
    const Tensors expected = interpret(function, inputs);
    const std::vector<std::string> names = vm.new_state().names();
    State state = vm.new_state({{names[0], inputs[1]}, {names[1], inputs[2]}});
    for (int round = 0; round < 2; ++round, state.reset()) {
      EXPECT_TRUE(all_close(read_all(state), {inputs[1], inputs[2]}, 0));
      EXPECT_TRUE(all_close(vm(inputs[0], state), {expected[0]}));
      EXPECT_TRUE(all_close(read_all(state), {expected[1], expected[2]}));
    }
  }
}

TEST_P(States, ACopyGoesOnByItself) {
  for (const Function& function : {decoder(), lstm()}) {
    VM vm = machine(stateful(function));
    State state = vm.new_state();
    vm(tokens(x, 0, 7), state);
    State twin = state.copy();
    vm(tokens(x, 1, 3), state);
    EXPECT_TRUE(all_close(vm(tokens(x, 7, 5), twin), {tokens(in_one_call(function, x)[0], 7, 5)}));
  }
}

TEST_P(States, CuttingBackForgetsTheDraft) {
  VM vm = machine(stateful(decoder()));
  State state = vm.new_state();
  vm(tokens(x, 0, 6), state);
  vm(tokens(x, 2, 4), state);
  EXPECT_EQ(state.length(), 10);
  EXPECT_THAT(error_of([&] { state.truncate(11); }), HasSubstr("can't be cut back to 11"));
  state.truncate(6);
  EXPECT_TRUE(all_close(vm(tokens(x, 6, 6), state), {tokens(in_one_call(decoder(), x)[0], 6, 6)}));
}

TEST_P(States, AreNotCutBackPastWhatARecurrentTensorHolds) {
  VM vm = machine(parse_module(fallible));
  State state = vm.new_state();
  vm.run(fallible_inputs(3, 0, 0), state);
  state.truncate(3);
  EXPECT_THAT(error_of([&] { state.copy().truncate(2); }), HasSubstr("\"total\" does not grow"));
  State given = vm.new_state({{"log", state.read("log")}, {"total", state.read("total")}});
  EXPECT_THAT(error_of([&] { given.truncate(2); }), HasSubstr("\"total\" does not grow"));
  EXPECT_THAT(error_of([&] { machine(stateful(lstm())).new_state().truncate(0); }),
              HasSubstr("has no length"));
}

TEST_P(States, RowsAreReorderedRepeatedAndDropped) {
  for (const Function& function : {decoder(), lstm()}) {
    VM vm = machine(stateful(function));
    for (const std::vector<int64_t>& rows : {std::vector<int64_t>{2, 0, 0}, {1}, {0, 2, 1, 2, 2}}) {
      Tensor beams = Tensor::zeros(DType::F32, {std::ssize(rows), 12, 32});
      for (int64_t i = 0; i < std::ssize(rows) * 384; ++i)
        beams.set_float(i, x.float_at(rows[i / 384] * 384 + i % 384));
      State state = vm.new_state();
      vm(tokens(x, 0, 9), state);
      EXPECT_THAT(error_of([&] { state.reorder({0, 3}); }), HasSubstr("row 3 is out of range"));
      state.reorder(rows);
      EXPECT_TRUE(all_close(vm(tokens(beams, 9, 3), state),
                            {tokens(in_one_call(function, beams)[0], 9, 3)}));
    }
  }
}

TEST_P(States, AFailedCallLeavesThemAsTheyWere) {
  VM vm = machine(parse_module(fallible));
  State state = vm.new_state();
  vm.run(fallible_inputs(5, 0, 0), state);
  const Tensors before = read_all(state);
  const int64_t bytes = vm.memory_usage().state_bytes;
  // These append, outgrow the buffer, overwrite, and do both.
  for (const auto& [rows, keep] : {std::pair(1, 5), {900, 5}, {2, 1}, {2000, 2}}) {
    EXPECT_THROW(vm.run(fallible_inputs(rows, 5000, keep), state), Error);
    EXPECT_TRUE(all_close(read_all(state), before, 0)) << rows;
    EXPECT_LE(vm.memory_usage().state_bytes, bytes);
  }
  vm.set_time_limit(0.02);
  EXPECT_THAT(error_of([&] { vm.run(fallible_inputs(2, 0, 1, 1LL << 39), state); }),
              HasSubstr("time limit"));
  EXPECT_TRUE(all_close(read_all(state), before, 0));

  vm.set_time_limit(0);
  Tensors inputs = fallible_inputs(2, 3, 2);
  const Tensors got = vm.run(inputs, state);
  inputs.insert(inputs.end(), before.begin(), before.end());
  const Tensors expected = interpret(parse_module(fallible).functions[0], inputs);
  EXPECT_TRUE(all_close({got[0], state.read("log"), state.read("total")}, expected));
}

TEST_P(States, ASecondThreadIsRefusedAndACancelledCallLeavesNoTrace) {
  VM vm = machine(parse_module(fallible));
  State state = vm.new_state();
  vm.run(fallible_inputs(5, 0, 0), state);
  const Tensors before = read_all(state);
  const std::string in_use = "the state is in use by another thread";
  auto call = std::async(std::launch::async, [&] {
    // The other thread's look at the state may come first.
    std::string error = in_use;
    while (error == in_use)
      error = error_of([&] { vm.run(fallible_inputs(2, 0, 1, 1LL << 39), state); });
    return error;
  });
  while (error_of([&] { state.length(); }) != in_use) std::this_thread::yield();
  EXPECT_EQ(error_of([&] { VM(vm.executable()).run(fallible_inputs(1, 0, 5), state); }), in_use);
  do {
    vm.cancel();
  } while (call.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready);
  EXPECT_THAT(call.get(), HasSubstr("cancelled"));
  EXPECT_TRUE(all_close(read_all(state), before, 0));
}

TEST_P(States, MisuseIsNamed) {
  VM vm = machine(stateful(lstm()));
  State state = vm.new_state();
  EXPECT_THAT(error_of([&] { vm(x); }), HasSubstr("needs a state"));
  EXPECT_EQ(error_of([&] { machine(stateful(lstm()))(x, state); }),
            "the state belongs to another executable");
  EXPECT_THAT(error_of([&] { vm.new_state({{"h", x}}); }), HasSubstr("no tensor \"h\""));
  EXPECT_THAT(error_of([&] { vm.new_state({{"past_h", x}}); }), HasSubstr("takes f32[b, 8]"));
  vm(x, state);
  EXPECT_THAT(error_of([&] { vm(random_tensor(DType::F32, {2, 1, 32}), state); }),
              HasSubstr("past_h"));
}

TEST_P(States, CountTowardsTheMemoryLimit) {
  VM vm = machine(parse_module(fallible), {.memory_limit = 1 << 20});
  State state = vm.new_state();
  vm.run(fallible_inputs(40'000, 0, 0), state);
  EXPECT_GE(vm.memory_usage().state_bytes, 320'000);
  std::vector<State> copies;
  const auto fill = [&] {
    while (copies.size() < 4) copies.push_back(state.copy());
  };
  EXPECT_THAT(error_of(fill), HasSubstr("limit"));
  EXPECT_THAT(error_of([&] { vm.run(fallible_inputs(40'000, 0, 40'000), state); }),
              HasSubstr("limit"));
  EXPECT_EQ(state.length(), 40'000);
  copies.clear();
  vm.run(fallible_inputs(10'000, 0, 40'000), state);
  EXPECT_EQ(state.length(), 50'000);
  state.reset();
  EXPECT_EQ(vm.memory_usage().state_bytes, 0);
}

TEST_P(States, OneFunctionFillsWhatAnotherReads) {
  VM vm = machine(parse_module(R"(
    state memory = encoded  state log = longer
    fn encode(x: f32[n, 2]) { y = negate(x)  none = slice(x, count=0)
                              return y as encoded, none as longer }
    fn decode(q: f32[1, 2], memory: f32[m, 2], log: f32[t, 2]) {
      total = reduce_sum(memory, axes=[0])  y = add(q, total)  longer = concat(log, y)
      return y as y, memory as encoded, longer as longer })"));
  State state = vm.new_state();
  const Tensor q = Tensor::of<float>({1, 2}, {10, 20});
  EXPECT_THAT(error_of([&] { vm["decode"](q, state); }), HasSubstr("has no value yet"));
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(vm["encode"](Tensor::of<float>({2, 2}, {1, 2, 3, 4}), state).empty());
    for (int step = 0; step < 3; ++step)
      EXPECT_THAT(vm["decode"](q, state)[0].values<float>(), ElementsAre(6, 14));
    state.truncate(1);
    EXPECT_THAT(state.read("log").values<float>(), ElementsAre(6, 14));
  }
}

TEST_P(States, MayTradePlacesOrBeOutputsToo) {
  VM vm = machine(parse_module(R"(
    state a = next_a  state b = next_b  state log = longer
    fn main(a: f32[1], b: f32[1], log: f32[t]) {
      sum = add(a, b)  longer = concat(log, sum)  fork = concat(log, a)
      return b as next_a, sum as next_b, longer as longer, longer as all, fork as fork })"));
  State state = vm.new_state({{"b", Tensor::of<float>({1}, {1})}});
  const Tensors first = vm(state);
  for (int step = 0; step < 3; ++step) vm(state);
  const Tensors last = vm(state);
  EXPECT_THAT(first[0].values<float>(), ElementsAre(1));
  EXPECT_THAT(last[0].values<float>(), ElementsAre(1, 2, 3, 5, 8));
  EXPECT_THAT(last[1].values<float>(), ElementsAre(1, 2, 3, 5, 3));
  EXPECT_THAT(state.read("log").values<float>(), ElementsAre(1, 2, 3, 5, 8));
}

INSTANTIATE_TEST_SUITE_P(On, States, ::testing::ValuesIn(devices()), device_name);

TEST(WarmSteps, AllocateOnlyTheirOutputs) {
  for (const Function& function : {decoder(), lstm()}) {
    VM vm(compile(stateful(function)), {.threads = 2});
    State state = vm.new_state();
    vm(random_tensor(DType::F32, {2, 100, 32}), state);
    const Tensors inputs{random_tensor(DType::F32, {2, 1, 32})};
    const Tensors outputs = vm.run(inputs, state);
    // The scores grow with the cache, so the arena is warm only up to a length that it has seen.
    State longer = state.copy();
    for (int step = 0; step < 41; ++step) vm.run_into(inputs, outputs, longer);
    vm.run(inputs, state);
    const int64_t bytes = vm.memory_usage().state_bytes;
    for (int step = 0; step < 20; ++step) {
      EXPECT_EQ(allocations_of(vm, [&] { vm.run_into(inputs, outputs, state); }), 0);
      // The list, and the output's shape and owner.
      EXPECT_LE(allocations_of(vm, [&] { vm.run(inputs, state); }), 3);
    }
    EXPECT_EQ(vm.memory_usage().state_bytes, bytes);
  }
}

TEST(WarmSteps, MoveACacheOnlyAsOftenAsItGrowsByHalf) {
  VM vm(compile(stateful(decoder())));
  State state = vm.new_state();
  const Tensor token = random_tensor(DType::F32, {1, 1, 32});
  std::set<int64_t> capacities;
  std::set<int64_t> arenas;
  for (int step = 0; step < 2000; ++step) {
    vm(token, state);
    capacities.insert(vm.memory_usage().state_bytes);
    arenas.insert(vm.memory_usage().held_bytes);
  }
  EXPECT_LE(capacities.size(), 20);
  EXPECT_LE(arenas.size(), 30);
  // There is no second copy: not in the state, the arena or the heap.
  const int64_t cache_bytes = int64_t{2000} * 32 * 4;
  EXPECT_LE(vm.memory_usage().state_bytes, cache_bytes * 3 / 2 + 128);
  EXPECT_LT(vm.memory_usage().arena_bytes + vm.memory_usage().heap_bytes, cache_bytes / 2);
}

#ifdef SUPPLE_GPU_SIM
TEST(WarmSteps, KeepTheirStateOnTheDevice) {
  for (const Function& function : {decoder(), lstm()}) {
    VM vm(compile(stateful(function), options_for("cuda")));
    State state = vm.new_state();
    vm(random_tensor(DType::F32, {1, 20, 32}), state);
    const Tensor token = random_tensor(DType::F32, {1, 1, 32});
    for (int step = 0; step < 2; ++step) vm(token, state);
    sim_reset_counters();
    vm(token, state);
    EXPECT_EQ(sim_counters().allocations, 0);
    EXPECT_EQ(sim_counters().uploaded_bytes, token.bytes());
    EXPECT_EQ(sim_counters().downloads, 1);
  }
}
#endif

}  // namespace
}  // namespace supple::testing

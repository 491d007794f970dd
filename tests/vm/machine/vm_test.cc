#include <atomic>
#include <mutex>
#include <thread>

#include "support/interrupt.h"
#include "tests/support/child.h"
#include "tests/vm/allocations.h"
#include "tests/vm/programs.h"

namespace supple::vm {
namespace {

using enum Opcode;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::StartsWith;

VM machine_for(Program program, int threads = 1) {
  return VM(Executable(std::move(program)), {.threads = threads});
}

/// Runs `code` with two integers in a and b, and returns what it leaves in c.
int64_t evaluate(std::vector<Instruction> code, int64_t left, int64_t right) {
  // A size is the only integer that an output shows, so c is split into two that aren't negative.
  code.insert(code.end(), {{Less, {flag, c, 0}},
                           {Subtract, {i, 0, 1}},
                           {Subtract, {i, i, c}},
                           {Select, {c, flag, i, c}}});
  Program program = program_of({}, {{"c", DType::U8, {{0}, {-1, "", flag}, {-1, "", c}}, 0}}, code);
  program.registers[a] = left;
  program.registers[b] = right;
  program.messages = {"{x} needs {} < {}, not {}"};
  std::vector<int64_t> shape = machine_for(program).run({})[0].shape();
  return shape[1] ? -1 - shape[2] : shape[2];
}

int64_t apply(Opcode opcode, int64_t left, int64_t right) {
  return evaluate({{opcode, {a, a, b}}, {Move, {c, a}}}, left, right);
}

TEST(Bytecode, ComputesIntegers) {
  EXPECT_EQ(apply(Add, 7, -9), -2);
  EXPECT_EQ(apply(Subtract, 7, -9), 16);
  EXPECT_EQ(apply(Multiply, 7, -9), -63);
  EXPECT_EQ(apply(Min, 7, -9), -9);
  EXPECT_EQ(apply(Max, 7, -9), 7);
  EXPECT_EQ(apply(Less, 7, 7), 0);
  EXPECT_EQ(apply(Less, -9, 7), 1);
  EXPECT_EQ(apply(Equal, 7, 7), 1);
  EXPECT_EQ(apply(Equal, 7, 8), 0);
}

TEST(Bytecode, DividesTowardsMinusInfinity) {
  for (auto [left, right, quotient, rest] : std::vector<std::array<int64_t, 4>>{{7, 2, 3, 1},
                                                                                {-7, 2, -4, 1},
                                                                                {7, -2, -4, -1},
                                                                                {-7, -2, 3, -1},
                                                                                {-6, 2, -3, 0},
                                                                                {7, 0, 0, 7}}) {
    EXPECT_EQ(apply(FloorDiv, left, right), quotient) << left << " / " << right;
    EXPECT_EQ(apply(Mod, left, right), rest) << left << " % " << right;
  }
  EXPECT_EQ(apply(Mod, INT64_MIN, -1), 0);
}

TEST(Bytecode, RefusesOverflow) {
  EXPECT_THAT(message_of([] { apply(Add, INT64_MAX, 1); }), HasSubstr("overflows"));
  EXPECT_THROW(apply(Subtract, INT64_MIN, 1), Error);
  EXPECT_THROW(apply(Multiply, 1LL << 32, 1LL << 31), Error);
  EXPECT_THROW(apply(FloorDiv, INT64_MIN, -1), Error);
}

TEST(Bytecode, Loops) {
  std::vector<Instruction> triangle{
      {Move, {c, 0}}, {JumpIfZero, {a, 5}}, {Add, {c, c, a}}, {Subtract, {a, a, 1}}, {Jump, {1}}};
  EXPECT_EQ(evaluate(triangle, 0, 0), 0);
  EXPECT_EQ(evaluate(triangle, 100, 0), 5050);
}

TEST(Bytecode, ChecksFillInTheirMessage) {
  std::vector<Instruction> code{{Less, {c, a, b}}, {Check, {c, 0, a, b}}};
  EXPECT_EQ(evaluate(code, 1, 2), 1);
  EXPECT_EQ(message_of([&] { evaluate(code, 3, -2); }), "{x} needs 3 < -2, not {}");
}

TEST(Bytecode, LoadsIntegersOfEachType) {
  int64_t ones = -1;
  auto load = [&](DType dtype) {
    return evaluate({{LoadInteger, {c, a, static_cast<int>(dtype)}}},
                    reinterpret_cast<int64_t>(&ones), 0);
  };
  EXPECT_EQ(load(DType::Bool), 1);
  EXPECT_EQ(load(DType::I8), -1);
  EXPECT_EQ(load(DType::U16), 0xffff);
  EXPECT_EQ(load(DType::U32), 0xffff'ffff);
  EXPECT_EQ(load(DType::I64), -1);
}

TEST(Outputs, ShareMemoryWithNothingElse) {
  Program program =
      program_of({vector_port("x", x)},
                 {vector_port("input", x), vector_port("weight", a), vector_port("arena", b),
                  vector_port("placed", y), vector_port("view", z)},
                 {{Weight, {a, 0}},
                  {Arena, {b, 8, 0}},
                  {Copy, {b, a, 8}},
                  {Copy, {b, b, 8}},
                  {Copy, {0, 0, 0}},
                  {Output, {y, 8, 3}},
                  {Copy, {y, x, 8}},
                  {View, {z, y, 0}}});
  program.weights = {floats({3, 4})};
  VM vm = machine_for(program);
  Tensor input = floats({1, 2});
  std::vector<Tensor> first = vm.run(input);
  std::vector<Tensor> second = vm.run(input);
  for (const Tensor& output : first) {
    EXPECT_EQ(output.owner().use_count(), 1);
    output.set_float(0, output.float_at(0) + 10);
  }
  EXPECT_THAT(input.values<float>(), ElementsAre(1, 2));
  for (size_t k = 0; k < first.size(); ++k) {
    float expected = k == 1 || k == 2 ? 3 : 1;
    EXPECT_THAT(first[k].values<float>(), ElementsAre(expected + 10, expected + 1)) << k;
    EXPECT_THAT(second[k].values<float>(), ElementsAre(expected, expected + 1)) << k;
  }
}

TEST(Outputs, OwnersTravelWithTheirTensors) {
  VM vm = machine_for(program_of({vector_port("x", x)}, {vector_port("y", y, 1)},
                                 {{Allocate, {a, 8}},
                                  {Copy, {a, x, 8}},
                                  {View, {a, a, 4}},
                                  {Select, {b, 0, x, a}},
                                  {Move, {y, b}},
                                  {Release, {a, b}},
                                  {Allocate, {a, 8}},
                                  {View, {b, a, 4}},
                                  {Copy, {b, x, 4}}}));
  EXPECT_THAT(vm.run(floats({1, 2}))[0].values<float>(), ElementsAre(2));
}

TEST(Arena, GrowsAndSurvivesAFailedAllocation) {
  Program program =
      program_of({vector_port("x", x)}, {vector_port("y", y)},
                 {{Multiply, {bytes, n, 4}}, {Arena, {y, bytes, 0}}, {Copy, {y, x, bytes}}});
  VM vm = machine_for(program);
  for (int64_t size : {0, 3, 1 << 20, 5}) {
    Tensor input = floats(std::vector<float>(size, static_cast<float>(size)));
    EXPECT_TRUE(vm.run(input)[0].identical(input));
    EXPECT_THAT(message_of([&] { vm.run(Tensor(DType::F32, {1LL << 58}, nullptr)); }),
                HasSubstr("out of memory"));
  }
}

/// Appends each prefix of x to an array, and returns the one at `index`.
VM prefixes_machine() {
  return machine_for(program_of({vector_port("x", x), {"index", DType::I64, {}, z}},
                                {vector_port("y", a, m)},
                                {{ArrayEmpty, {a}},
                                 {Move, {i, 0}},
                                 {Less, {flag, i, n}},
                                 {JumpIfZero, {flag, 7}},
                                 {Add, {i, i, 1}},
                                 {ArrayAppend, {a, a, x, i}},
                                 {Jump, {2}},
                                 {LoadInteger, {i, z, static_cast<int>(DType::I64)}},
                                 {ArrayRead, {a, a, i, m}}}));
}

TEST(Arrays, HoldTensorsOfDifferentSizes) {
  VM vm = prefixes_machine();
  auto read = [&](int64_t index) { return vm.run({floats({5, 6, 7}), Tensor::scalar(index)})[0]; };
  EXPECT_TRUE(read(0).identical(floats({5})));
  EXPECT_EQ(message_of([&] { read(3); }), "index 3 is out of range for an array of length 3");
  EXPECT_THROW(read(-1), Error);
  EXPECT_TRUE(read(2).identical(floats({5, 6, 7})));
  EXPECT_THROW(vm.run({floats({}), Tensor::scalar<int64_t>(0)}), Error);
}

TEST(Arrays, AreFreedAfterAnError) {
  VM vm = prefixes_machine();
  std::vector<Tensor> inputs{floats({5, 6, 7}), Tensor::scalar<int64_t>(9)};
  int64_t live = allocations - deallocations;
  EXPECT_THROW(vm.run(inputs), Error);
  vm.release_memory();
  EXPECT_EQ(allocations - deallocations, live);
}

TEST(Arrays, AppendingLeavesTheOldArrayUnchanged) {
  VM vm = machine_for(program_of({vector_port("x", x)},
                                 {vector_port("y", y, 1), vector_port("z", z, 1)},
                                 {{ArrayEmpty, {a}},
                                  {ArrayAppend, {a, a, x}},
                                  {View, {y, x, 4}},
                                  {ArrayAppend, {b, a, y}},
                                  {View, {y, x, 8}},
                                  {ArrayAppend, {c, a, y}},
                                  {ArrayRead, {y, b, 1}},
                                  {ArrayRead, {z, c, 1}}}));
  std::vector<Tensor> outputs = vm.run(floats({1, 2, 3}));
  EXPECT_THAT(outputs[0].values<float>(), ElementsAre(2));
  EXPECT_THAT(outputs[1].values<float>(), ElementsAre(3));
}

class Inputs : public testing::Test {
 protected:
  static Port port(std::string name, Register location) {
    return {std::move(name), DType::I64, {{-1, "batch", n}, {-1, "seq", m}, {2, "2"}}, location};
  }
  static Tensor ints(std::vector<int64_t> shape) {
    return Tensor::zeros(DType::I64, std::move(shape));
  }
  std::string complaint(const std::map<std::string, Tensor>& inputs) {
    return message_of([&] { vm.run_named(inputs); });
  }

  VM vm = machine_for(program_of({port("ids", x), port("mask", y)}, {port("out", y)}, {}));
  Tensor good = ints({1, 12, 2});
};

TEST_F(Inputs, AreMatchedByName) {
  Tensor mask = Tensor::of<int64_t>({1, 1, 2}, {4, 5});
  EXPECT_TRUE(vm.run_named({{"mask", mask}, {"ids", ints({1, 1, 2})}})[0].identical(mask));
  EXPECT_EQ(complaint({{"ids", good}}),
            "missing input \"mask\"\nnote: the model takes \"ids\" (i64[batch, seq, 2]), \"mask\" "
            "(i64[batch, seq, 2])");
  EXPECT_THAT(complaint({{"ids", good}, {"mast", good}}), StartsWith("unknown input \"mast\""));
  EXPECT_THAT(message_of([&] { vm.run(good); }), StartsWith("got 1 input instead of 2"));
}

TEST_F(Inputs, MustHaveTheirTypes) {
  EXPECT_EQ(complaint({{"ids", good}, {"mask", Tensor::zeros(DType::F32, {1, 12, 2})}}),
            "input \"mask\" is f32[1, 12, 2], but the model takes i64[batch, seq, 2]: the element "
            "type differs");
  EXPECT_THAT(complaint({{"ids", ints({12})}, {"mask", good}}),
              HasSubstr("the rank is 1 instead of 3"));
  EXPECT_THAT(complaint({{"ids", ints({1, 12, 77})}, {"mask", good}}),
              HasSubstr("axis 2 has size 77 instead of 2"));
}

TEST_F(Inputs, GiveEachSymbolOneSize) {
  EXPECT_EQ(complaint({{"ids", good}, {"mask", ints({1, 9, 2})}}),
            "input \"mask\" has seq = 9, but input \"ids\" has seq = 12\n"
            "note: if these sizes are independent, compile with --shape mask=batch,mask_seq,2");
  VM square = machine_for(program_of({{"x", DType::I64, {{-1, "n", n}, {-1, "n", n}}, x}}, {}, {}));
  EXPECT_THAT(message_of([&] { square.run(ints({0, 3})); }),
              StartsWith("input \"x\" has n = 3 on axis 1, but input \"x\" has n = 0 on axis 0"));
}

TEST(Launch, RunsKernelsAndReportsTheirFirstFault) {
  for (int threads : {1, 2, 5}) {
    VM vm = machine_for(cube_root_program(), threads);
    EXPECT_EQ(message_of([&] { vm.run(floats({1, -2, 3, -4})); }),
              "element 1 is negative: -2\nnote: while computing root");
    Tensor roots = vm.run(floats({1, 8, 27}))[0];
    EXPECT_THAT(roots.values<float>(), ElementsAre(FloatEq(1), FloatEq(2), FloatEq(3)));
  }
}

TEST(Launch, IsProfiledOnRequestAndSkippedWithoutWork) {
  VM vm = machine_for(cube_root_program());
  vm.run(floats({1}));
  EXPECT_TRUE(vm.profile().empty());
  vm.set_profiling(true);
  for (const Tensor& input : {floats({1}), floats({}), floats({2})}) vm.run(input);
  ASSERT_EQ(vm.profile().size(), 1);
  EXPECT_EQ(vm.profile()[0].calls, 2);
  EXPECT_GT(vm.profile()[0].seconds, 0);
}

TEST(VM, WarmCallsAllocateOnlyTheirOutputs) {
  Program program = cube_root_program();
  program.code.insert(program.code.begin(), {Arena, {z, 64, 0}});
  VM vm = machine_for(program, 2);
  Tensor input = floats({1, 8, 27});
  vm.run(input);
  // The list of outputs, one shape and one owner.
  EXPECT_EQ(allocations_of(vm, [&] { vm.run(input); }), 3);
}

TEST(VM, CanBeCancelledInAnEndlessLoop) {
  VM vm = machine_for(program_of({vector_port("x", x)}, {vector_port("y", x)},
                                 {{Move, {i, 0}},
                                  {JumpIfZero, {n, 1}},
                                  {Add, {i, i, 1}},
                                  {Equal, {flag, i, 9}},
                                  {JumpIfZero, {flag, 2}}}));
  std::atomic<bool> ended = false;
  std::thread canceller([&] {
    while (!ended) vm.cancel();
  });
  EXPECT_EQ(message_of([&] { vm.run(floats({})); }), "the call was cancelled");
  ended = true;
  canceller.join();
  EXPECT_EQ(vm.run(floats({4}))[0].float_at(0), 4);
}

TEST(VM, ATimeLimitHoldsForEachCall) {
  VM vm = machine_for(program_of({vector_port("x", x)}, {vector_port("y", x)},
                                 {{Move, {i, 0}}, {JumpIfZero, {n, 1}}}));
  vm.set_time_limit(0.02);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(message_of([&] { vm.run(floats({})); }),
              "the call exceeded its time limit of 0.02 s");
    EXPECT_EQ(vm.run(floats({4}))[0].float_at(0), 4);
  }
  EXPECT_THROW(vm.set_time_limit(-1), Error);
  EXPECT_THROW(vm.set_time_limit(NAN), Error);
}

TEST(VM, ATimeLimitAlsoStopsCodeWithoutLoops) {
  VM vm = machine_for(cube_root_program());
  vm.set_time_limit(1e-12);
  EXPECT_THAT(message_of([&] { vm.run(floats({8})); }), ::testing::HasSubstr("time limit"));
  vm.set_time_limit(0);
  EXPECT_FLOAT_EQ(vm.run(floats({8}))[0].float_at(0), 2);
}

TEST(VM, ServesAChildAfterAnotherThreadsCallMetAFork) {
  // Without input it loops for ever, and takes blocks from the pool and returns them.
  auto make = [] {
    return std::make_unique<VM>(machine_for(program_of(
        {vector_port("x", x)}, {vector_port("y", x)},
        {{Allocate, {a, 99}}, {Allocate, {b, 9}}, {Release, {a, b}}, {JumpIfZero, {n, 0}}})));
  };
  std::array vms{make(), make()};
  std::atomic<int> running = 0;
  auto run_until_cancelled = [&](VM* vm) {
    std::once_flag once;
    const InterruptScope scope([&] { std::call_once(once, [&] { ++running; }); });
    EXPECT_THROW(vm->run(floats({})), Error);
  };
  const std::jthread first(run_until_cancelled, vms[0].get());
  const std::jthread second(run_until_cancelled, vms[1].get());
  while (running < 2) std::this_thread::yield();
  for (int round = 0; round < 20; ++round) {
    EXPECT_TRUE(holds_in_a_child([&] {
      vms[1].reset();
      const bool is_right = vms[0]->run(floats({4}))[0].float_at(0) == 4;
      vms[0]->release_memory();
      return is_right && vms[0]->memory_usage().held_bytes == 0;
    }));
  }
  for (const auto& vm : vms) vm->cancel();
}

TEST(VM, ManyShareOneExecutable) {
  Executable executable(cube_root_program());
  std::vector<std::jthread> threads;
  for (float root : {1.F, 2.F, 3.F, 4.F, 5.F, 6.F, 7.F, 8.F}) {
    threads.emplace_back([&, root] {
      VM vm(executable, {.threads = 2});
      Tensor input = floats(std::vector<float>(64, root * root * root));
      for (int call = 0; call < 200; ++call) ASSERT_FLOAT_EQ(vm.run(input)[0].float_at(63), root);
    });
  }
}

TEST(VM, ChecksItsThreadCount) {
  EXPECT_GE(machine_for(cube_root_program(), 0).threads(), 1);
  EXPECT_THROW(machine_for(cube_root_program(), -1), Error);
}

}  // namespace
}  // namespace supple::vm

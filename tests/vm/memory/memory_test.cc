#include "vm/memory/memory.h"

#include <map>
#include <random>
#include <thread>

#include "tests/vm/allocations.h"
#include "tests/vm/programs.h"

namespace supple::vm {
namespace {

using enum Opcode;
using testing::ElementsAre;
using testing::HasSubstr;

using Tensors = std::vector<Tensor>;

Tensor counting(int64_t length) {
  Tensor tensor = Tensor::uninitialized(DType::F32, {length});
  for (int64_t at = 0; at < length; ++at) tensor.set_integer(at, at);
  return tensor;
}

/// `code` finds the size of x in `bytes`, and leaves a tensor of that size in y.
VM machine_running(std::vector<Instruction> code, VMOptions options = {}) {
  code.insert(code.begin(), {Multiply, {bytes, n, 4}});
  options.threads = 1;
  return VM(Executable(program_of({vector_port("x", x)}, {vector_port("y", y)}, code)), options);
}

/// Copies x through an arena and the heap to the output.
const std::vector<Instruction> relay{{Arena, {a, bytes, 0}},  {Copy, {a, x, bytes}},
                                     {Allocate, {b, bytes}},  {Copy, {b, a, bytes}},
                                     {Output, {y, bytes, 0}}, {Copy, {y, b, bytes}}};

/// Runs `body` n times, with the index in i, between `before` and `after`.
std::vector<Instruction> looping(std::vector<Instruction> code,
                                 const std::vector<Instruction>& body,
                                 const std::vector<Instruction>& after) {
  code.push_back({Move, {i, 0}});
  const auto head = static_cast<int32_t>(code.size()) + 1;
  code.insert(code.end(), {{Less, {flag, i, n}},
                           {JumpIfZero, {flag, head + static_cast<int32_t>(body.size()) + 4}}});
  code.insert(code.end(), body.begin(), body.end());
  code.insert(code.end(), {{Add, {i, i, 1}}, {Jump, {head}}});
  code.insert(code.end(), after.begin(), after.end());
  return code;
}

/// Rebuilds x in y, an element at a time, and keeps each step in an array.
const std::vector<Instruction> growing = looping({{Move, {y, x}}, {ArrayEmpty, {c}}},
                                                 {{Multiply, {m, i, 4}},
                                                  {View, {a, x, m}},
                                                  {Extend, {y, y, m, a, 4}},
                                                  {ArrayAppend, {c, c, a, i}}},
                                                 {});

TEST(Memory, SlotsAreSharedAndReportTheirLargestRequest) {
  VM vm = machine_running({{Arena, {a, 8, 0}},
                           {Arena, {b, 96, 1}},
                           {Arena, {y, bytes, 0}},
                           {Copy, {y, x, bytes}},
                           {Arena, {b, 64, 1}}});
  for (const int64_t length : {1000, 5, 0}) {
    EXPECT_TRUE(vm.run(counting(length))[0].identical(counting(length)));
    EXPECT_EQ(vm.memory_usage().arena_bytes, std::max<int64_t>(4 * length, 8) + 96);
    EXPECT_EQ(vm.memory_usage().held_bytes, 4096);
  }
}

TEST(Memory, TheHeapsPeakFollowsReleases) {
  VM vm = machine_running({{Allocate, {a, bytes}},
                           {View, {c, a, 0}},
                           {Release, {a}},
                           {Allocate, {b, 1}},
                           {Release, {b, c}},
                           {Allocate, {z, bytes}},
                           {Output, {y, bytes, 0}}});
  vm.run(counting(100));
  EXPECT_EQ(vm.memory_usage().heap_bytes, 448 + 64);
  EXPECT_EQ(vm.memory_usage().needed_bytes, 448 + 400);
}

TEST(Memory, RepeatedCallsAllocateNothing) {
  for (const auto& code : {relay, growing}) {
    const ScratchFolder folder;
    VM vm = machine_running(code, {.memory_limit = 1 << 30, .shape_log = folder / "log"});
    const Tensors inputs{counting(3000)};
    const Tensors outputs{Tensor::zeros(DType::F32, {3000})};
    EXPECT_GT(allocations_of(vm, [&] { vm.run_into(inputs, outputs); }), 0);
    EXPECT_EQ(allocations_of(vm, [&] { vm.run_into(inputs, outputs); }), 0);
    EXPECT_TRUE(outputs[0].identical(inputs[0]));
  }
}

TEST(Memory, ALoopHoldsNoMoreForMoreTrips) {
  VM vm = machine_running(looping({{Move, {y, x}}}, {{Allocate, {a, 99}}, {Move, {b, a}}}, {}));
  vm.run(counting(2));
  const int64_t held = vm.memory_usage().held_bytes;
  vm.run(counting(10000));
  EXPECT_EQ(vm.memory_usage().held_bytes, held);
}

TEST(Memory, StaysFlatOverRandomShapes) {
  // Each call has 2 MiB in blocks of one size, so keeping those of every size would take 30 MiB.
  VM vm = machine_running(looping({{Move, {y, x}},
                                   {Multiply, {m, 64, 64}},
                                   {Multiply, {m, m, 64}},
                                   {Multiply, {m, m, 8}},
                                   {FloorDiv, {m, m, n}},
                                   {ArrayEmpty, {c}}},
                                  {{Allocate, {a, m}}, {ArrayAppend, {c, c, a}}}, {}));
  std::mt19937 random;
  for (int call = 0; call < 10000; ++call) {
    vm.run(counting(1 + random() % 100 / (call % 500 == 0 ? 1 : 20)));
    ASSERT_LT(vm.memory_usage().held_bytes, 8 << 20) << call;
  }
}

TEST(Memory, ALongChainOfClosuresIsFreedWithoutRecursion) {
  VM vm = machine_running(looping({{Jump, {4}}, {Enter, {z, z, z, z}}, {Leave}, {Move, {y, x}}},
                                  {{Closure, {c, 2, c}}}, {}));
  vm.run(counting(200000));
  vm.release_memory();
  EXPECT_EQ(vm.memory_usage().held_bytes, 0);
}

TEST(Memory, ComesFromItsAllocatorAndGoesBack) {
  std::map<void*, int64_t> live;
  const Allocator host = host_allocator();
  const Budget unlimited;
  Memory memory(1, unlimited,
                {[&](int64_t size) { return live.emplace(host.allocate(size), size).first->first; },
                 [&](void* block, int64_t size) {
                   EXPECT_EQ(live.extract(block).mapped(), size);
                   host.free(block, size);
                 }});
  memory.begin_call(false);
  for (const int64_t size : {1, 200 << 10, (3 << 20) + 1}) {
    const Owner block = memory.allocate(Use::Temporary, size);
    for (std::byte* data : {memory.arena(0, size), block->data}) {
      EXPECT_GE(live.at(data), size);
      EXPECT_EQ(as_address(data) % tensor_alignment, 0);
      data[size - 1] = data[0] = {};
    }
  }
  memory.end_call();
  memory.release();
  EXPECT_TRUE(live.empty());
}

TEST(MemoryLimit, RefusesExactlyTheCallsThatNeedMore) {
  VM vm = machine_running(relay, {.memory_limit = 3 * 4160});
  EXPECT_EQ(message_of([&] { vm.run(counting(1056)); }),
            "the call needs at least 12672 bytes, but the memory limit is 12480");
  // Neither the arena's headroom, nor rounding up, nor the blocks of other sizes count.
  for (const int64_t length : {7, 1000, 1040, 500, 1040}) {
    EXPECT_TRUE(vm.run(counting(length))[0].identical(counting(length)));
    EXPECT_LE(vm.memory_usage().held_bytes + 4 * length, 3 * 4160);
  }
  const Tensors output{counting(1500)};
  vm.run_into(Tensors{counting(1500)}, output);
  EXPECT_TRUE(vm.run(counting(1040))[0].identical(counting(1040)));
  EXPECT_THAT(message_of([&] { machine_running(relay, {.memory_limit = -1}); }),
              HasSubstr("negative"));
}

TEST(MemoryLimit, StopsWhatKeepsGrowing) {
  VM vm = machine_running(growing, {.memory_limit = 100000});
  EXPECT_THAT(message_of([&] { vm.run(counting(5000)); }), HasSubstr("limit is 100000"));
  EXPECT_TRUE(vm.run(counting(900))[0].identical(counting(900)));
}

TEST(Memory, IsReleasedOnRequestButOutputsStay) {
  Tensor output;
  {
    VM vm = machine_running(growing);
    output = vm.run(counting(50))[0];
    vm.release_memory();
    EXPECT_EQ(vm.memory_usage().held_bytes, 0);
    EXPECT_TRUE(vm.run(counting(9))[0].identical(counting(9)));
  }
  EXPECT_TRUE(output.identical(counting(50)));
}

class SuppliedOutputs : public testing::Test {
 protected:
  std::string complaint(const Tensors& outputs) {
    return message_of([&] { vm.run_into(inputs, outputs); });
  }

  /// Each output is computed in the other's memory: y is x, and z is its first element twice.
  VM vm{Executable(program_of({vector_port("x", x)}, {vector_port("y", y), vector_port("z", z)},
                              {{Output, {z, 8, 0}},
                               {Output, {y, 8, 1}},
                               {Copy, {y, x, 8}},
                               {Copy, {z, x, 4}},
                               {View, {a, z, 4}},
                               {Copy, {a, x, 4}}}))};
  Tensors inputs{floats({1, 2})};
};

TEST_F(SuppliedOutputs, AreRightWhereverTheResultsEndUp) {
  const Tensors supplied{counting(2), counting(2)};
  vm.run_into(inputs, supplied);
  for (const Tensors& outputs : {supplied, vm.run(inputs)}) {
    EXPECT_THAT(outputs[0].values<float>(), ElementsAre(1, 2));
    EXPECT_THAT(outputs[1].values<float>(), ElementsAre(1, 1));
  }
}

TEST_F(SuppliedOutputs, MustFit) {
  const Tensor good = counting(2);
  EXPECT_EQ(complaint({good}), "got memory for 1 output instead of 2");
  EXPECT_EQ(complaint({good, Tensor::zeros(DType::I32, {2})}),
            "the memory for output \"z\" is i32[2], but the model gives f32[n]");
  EXPECT_EQ(complaint({good, counting(3)}),
            "the memory for output \"z\" is f32[3], but the model gives f32[2]");
  EXPECT_EQ(complaint({good, inputs[0]}), "the memory for output \"z\" overlaps input \"x\"");
  const Tensor whole = counting(3);
  const Tensor back(DType::F32, {2}, whole.data() + 4);
  EXPECT_EQ(complaint({back, Tensor(DType::F32, {2}, whole.data())}),
            "the memory for output \"z\" overlaps output \"y\"");
  EXPECT_THAT(complaint({Tensor(DType::F32, {1}, whole.data()), good}),
              HasSubstr("is f32[1], but"));
  EXPECT_EQ(whole.float_at(1), 1);
}

TEST(ShapeLog, GetsOneWholeLinePerCall) {
  const ScratchFolder folder;
  const Port port{
      "x", DType::U8, {{-1, "n", n}, {-1, "a \"b\"\\\n", m}, {-1, "n + 1", i, true}}, x};
  const Executable executable(program_of({port, port}, {}, {}));
  {
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        VM vm(executable, {.shape_log = folder / "log"});
        const Tensor input = Tensor::zeros(DType::U8, {4, 17, 5});
        for (int call = 0; call < 100; ++call) vm.run({input, input});
        EXPECT_THROW(vm.run(input), Error);
      });
    }
  }
  std::string expected;
  for (int call = 0; call < 300; ++call)
    expected += R"(n=4 "a \"b\"\\\n"=17)"
                "\n";
  EXPECT_EQ(read_file(folder / "log"), expected);
  EXPECT_THAT(message_of([&] { VM(executable, {.shape_log = folder / "absent/log"}); }),
              HasSubstr("cannot write the shape log"));
}

}  // namespace
}  // namespace supple::vm

// Running on a device: launches, copies, waits, memory and errors.
#ifdef SUPPLE_GPU_SIM

#include <thread>

#include "tests/vm/cuda/programs.h"

namespace supple::vm {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using enum Opcode;

using Cuda = SimulatedTest;

TEST_F(Cuda, VMsShareTheWeightsAndKernelsThatTheyUse) {
  const Executable executable(quadrupling());
  std::vector<VM> vms;
  const SimCounters loading = count([&] {
    for (int made = 0; made < 2; ++made) vms.emplace_back(executable);
  });
  EXPECT_EQ(loading.uploaded_bytes, 4);
  EXPECT_EQ(loading.module_loads, 0);
  const SimCounters running = count([&] {
    std::vector<std::jthread> threads;
    threads.reserve(vms.size());
    for (VM& vm : vms) {
      threads.emplace_back([&] { EXPECT_TRUE(vm.run(ramp(5, 1))[0].identical(ramp(5, 4))); });
    }
  });
  EXPECT_EQ(running.module_loads, 1);
}

TEST_F(Cuda, ACallWaitsOnceAndThenAllocatesNothing) {
  VM vm{Executable(quadrupling())};
  for (const int64_t size : {1, 7, 3000}) {  // the last has more blocks than the grid
    auto call = [&] { EXPECT_TRUE(vm.run(ramp(size, 1))[0].identical(ramp(size, 4))); };
    EXPECT_EQ(count(call).waits, 1);
    const SimCounters warm = count(call);
    EXPECT_EQ(warm.waits, 1);
    EXPECT_EQ(warm.allocations, 0);
  }
  const SimCounters empty = count([&] { EXPECT_EQ(vm.run(Tensor())[0].size(), 0); });
  EXPECT_EQ(empty.launches + empty.uploads + empty.downloads + empty.waits, 0);
}

TEST_F(Cuda, OnlyAValueFromTheDeviceForcesAWait) {
  // Doubles x, and does so again unless the second element of `source` is 0.
  auto branching = [](Register source) {
    return VM(Executable(device_program({place_y,
                                         launch(scale, y, x),
                                         {View, {a, source, 4}},
                                         {ToHost, {a, a, 4}},
                                         {LoadInteger, {flag, a, static_cast<int>(DType::I32)}},
                                         {JumpIfZero, {flag, 9}},
                                         launch(scale, y, y)})));
  };
  for (const Register source : {x, y}) {
    VM vm = branching(source);
    EXPECT_TRUE(vm.run(floats({1, 0}))[0].identical(floats({2, 0})));
    auto call = [&] { EXPECT_TRUE(vm.run(floats({0, 1}))[0].identical(floats({0, 4}))); };
    EXPECT_EQ(count(call).waits, source == x ? 1 : 2);
    EXPECT_TRUE(vm.run(on_device(floats({3, 0})))[0].identical(floats({6, 0})));
  }
}

TEST_F(Cuda, TheSourceOfAnUploadMayChangeAtOnce) {
  // A host kernel takes the cube root twice in one block. The first result is the output.
  Program program = device_program({{ToHost, {z, x, bytes}},
                                    {AllocateHost, {a, bytes}},
                                    {Launch, {2, 1, a, z, n}},
                                    place_y,
                                    {ToDevice, {y, a, bytes}},
                                    {Launch, {2, 1, a, a, n}}});
  const Program host = cube_root_program();
  program.kernels.push_back(host.kernels[0]);
  program.native_code = host.native_code;
  VM vm{Executable(program)};
  auto call = [&] { EXPECT_TRUE(vm.run(floats({8, 64}))[0].identical(floats({2, 4}))); };
  EXPECT_EQ(count(call).waits, 1);
}

TEST_F(Cuda, LargeTensorsCrossInPieces) {
  Program program = device_program({{Move, {y, x}}});
  const Tensor input = ramp(700001, 1);
  EXPECT_TRUE(VM(Executable(program)).run(input)[0].identical(input));
}

TEST_F(Cuda, CopiesMayOverlapAndTensorsGrow) {
  VM vm(Executable(device_program(
      {{Extend, {a, x, bytes, x, bytes}}, {View, {y, a, 4}}, {Copy, {y, a, bytes}}})));
  EXPECT_TRUE(vm.run(ramp(5, 1))[0].identical(ramp(5, 1)));
}

TEST_F(Cuda, AFaultIsReportedAndThenForgotten) {
  Program program =
      device_program({place_y, launch(root, y, x), {Less, {flag, n, 3}}, {Check, {flag, 0}}});
  program.messages = {"too long"};
  VM vm{Executable(program)};
  auto error = [&](const std::vector<float>& input) {
    return message_of([&] { vm.run(floats(input)); });
  };
  EXPECT_EQ(error({4, -1}), "element 1 of 2 is negative\nnote: while computing the root");
  EXPECT_EQ(error({1, 1, 1}), "too long");
  EXPECT_THAT(error({1, 1, -1}), HasSubstr("element 2 of 3 is negative"));
  auto call = [&] { EXPECT_TRUE(vm.run(floats({4, 9}))[0].identical(floats({2, 3}))); };
  EXPECT_EQ(count(call).waits, 1);
}

TEST_F(Cuda, ProfilingTimesEachLaunch) {
  VM vm{Executable(quadrupling())};
  vm.set_profiling(true);
  const SimCounters counters = count([&] {
    for (int call = 0; call < 3; ++call) EXPECT_TRUE(vm.run(ramp(5, 1))[0].identical(ramp(5, 4)));
  });
  EXPECT_EQ(counters.graph_instantiations, 0);
  EXPECT_EQ(vm.profile()[scale].calls, 6);
  EXPECT_GT(vm.profile()[scale].seconds, 0);
  EXPECT_EQ(vm.profile()[root].calls, 0);
}

TEST_F(Cuda, AnEndlessLoopOfLaunchesCanBeCancelled) {
  VM vm(Executable(device_program({place_y, launch(scale, y, x), {JumpIfZero, {0, 3}}})));
  const std::jthread canceller([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) vm.cancel();
  });
  EXPECT_EQ(message_of([&] { vm.run(ramp(1, 1)); }), "the call was cancelled");
}

TEST_F(Cuda, MemoryIsLimitedAndReleased) {
  VM vm(Executable(quadrupling()), {.memory_limit = 4096});
  const int64_t idle = sim_live_bytes();
  EXPECT_THAT(message_of([&] { vm.run(ramp(257, 1)); }), HasSubstr("the memory limit is 4096"));
  EXPECT_TRUE(vm.run(ramp(256, 1))[0].identical(ramp(256, 4)));
  EXPECT_EQ(sim_live_bytes() - idle, vm.memory_usage().held_bytes);
  EXPECT_EQ(vm.memory_usage().arena_bytes, 1024);
  vm.release_memory();
  EXPECT_EQ(sim_live_bytes(), idle);
  EXPECT_TRUE(vm.run(ramp(3, 1))[0].identical(ramp(3, 4)));
}

TEST_F(Cuda, CachedBlocksGoBeforeMemoryRunsOut) {
  VM vm(Executable(device_program({{Allocate, {y, bytes}}, launch(scale, y, x)})));
  set("SUPPLE_SIM_MEMORY", sim_live_bytes() + 9000);
  for (const int64_t size : {700, 1100}) {
    EXPECT_TRUE(vm.run(ramp(size, 1))[0].identical(ramp(size, 2)));
  }
  EXPECT_THAT(message_of([&] { vm.run(ramp(1200, 1)); }),
              HasSubstr("out of device memory: cannot allocate 4800 bytes"));
  EXPECT_TRUE(vm.run(ramp(3, 1))[0].identical(ramp(3, 2)));
}

TEST_F(Cuda, AnUnfitDeviceIsRefused) {
  const Executable executable(quadrupling());
  auto refusal = [&](int device) {
    return message_of([&] { VM(executable, {.device = device}); });
  };
  EXPECT_EQ(refusal(1), "there is no CUDA device 1: the last one is 0");
  set("SUPPLE_SIM_MEMORY", 1);
  EXPECT_EQ(refusal(0), "out of device memory: cannot allocate 4 bytes for the weights");
  set("SUPPLE_SIM_ARCH", 75);
  EXPECT_EQ(refusal(0), "the model is compiled for sm_80 or later, but CUDA device 0 is sm_75");
  set("SUPPLE_SIM_DEVICES", 0);
  EXPECT_THAT(refusal(0), HasSubstr("there is no CUDA device"));
}

TEST_F(Cuda, EachDeviceGetsTheWeights) {
  set("SUPPLE_SIM_DEVICES", 2);
  const Executable executable(quadrupling());
  const VM first(executable);
  EXPECT_EQ(count([&] { VM(executable, {.device = 1}); }).uploaded_bytes, 4);
  EXPECT_TRUE(VM(executable, {.device = 1}).run(ramp(2, 1))[0].identical(ramp(2, 4)));
}

TEST_F(Cuda, RejectedCodeComesWithTheDriversLog) {
  Program program = quadrupling();
  program.device_modules[scale] = pointwise_ptx("scale", "frobnicate %value;");
  EXPECT_THAT(message_of([&] { VM(Executable(program)).run(ramp(2, 1)); }),
              AllOf(HasSubstr("cannot load kernel scale"), HasSubstr("frobnicate")));
  sim_clear_fault();
}

TEST_F(Cuda, AProgramSurvivesItsFile) {
  const ScratchFolder folder;
  Executable(quadrupling()).save(folder / "model");
  EXPECT_TRUE(VM(Executable::load(folder / "model")).run(ramp(2, 1))[0].identical(ramp(2, 4)));
}

TEST_F(Cuda, AnInconsistentProgramIsRefused) {
  auto refusal = [](auto change) {
    Program program = quadrupling();
    change(program);
    return message_of([&] { Executable{program}; });
  };
  EXPECT_THAT(refusal([](Program& p) { p.device_architecture = ""; }), HasSubstr("needs a device"));
  EXPECT_THAT(refusal([](Program& p) { p.device_architecture = "sm_8x"; }),
              HasSubstr("not a CUDA"));
  EXPECT_THAT(refusal([](Program& p) { p.device_modules.pop_back(); }), HasSubstr("module 1"));
  EXPECT_THAT(refusal([](Program& p) { p.kernels[0].threads = 0; }), HasSubstr("0 threads"));
  EXPECT_THAT(refusal([](Program& p) { p.kernels[0].module = -1; }), HasSubstr("for the host"));
}

}  // namespace
}  // namespace supple::vm

#endif

// The driver's rules: contexts, when work runs, capture, and graphs.
#include <dlfcn.h>

#include <thread>

#include "tests/gpu_sim/tests/fixture.h"

namespace gpu_sim {
namespace {

class Driver : public Simulator {
 protected:
  CUfunction increment() { return load(ptx("red.add.u32 [%mine], 1;")); }

  static uint32_t* pinned_word(uint32_t value) {
    void* pointer = nullptr;
    EXPECT_OK(cuMemAllocHost(&pointer, 4));
    return new (pointer) uint32_t(value);
  }

  void begin_capture(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) {
    EXPECT_OK(cuStreamBeginCapture(stream, mode));
  }

  CUgraphExec end_capture() {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    EXPECT_OK(cuStreamEndCapture(stream, &graph));
    EXPECT_OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    EXPECT_OK(cuGraphDestroy(graph));
    return executable;
  }
};

TEST_F(Driver, IsWhatDlopenFinds) {
  EXPECT_EQ(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2"),
            reinterpret_cast<void*>(cuMemAlloc));
}

TEST_F(Driver, NeedsAContextInEachThread) {
  CUcontext context;
  EXPECT_OK(cuCtxGetCurrent(&context));
  auto work = [&] {
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_OK(cuCtxPushCurrent(context));
    for (int i = 0; i < 200; ++i) EXPECT_OK(cuMemFree(allocate(64)));
    EXPECT_OK(cuCtxPopCurrent(nullptr));
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
  };
  std::thread first(work), second(work);
  first.join();
  second.join();
  EXPECT_EQ(sim_counters().allocations, 400);
}

TEST_F(Driver, FollowsTheEnvironment) {
  setenv("SUPPLE_SIM_DEVICES", "0", 1);
  EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
  unsetenv("SUPPLE_SIM_DEVICES");

  setenv("SUPPLE_SIM_DRIVER_VERSION", "11070", 1);
  EXPECT_EQ(cuModuleLoadData(&module, ptx("").c_str()), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  unsetenv("SUPPLE_SIM_DRIVER_VERSION");

  int64_t live = sim_live_bytes();
  setenv("SUPPLE_SIM_MEMORY", std::to_string(live + 100).c_str(), 1);
  EXPECT_EQ(cuMemAlloc(&data, 101), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuMemAlloc(&data, 100));
  EXPECT_EQ(sim_live_bytes(), live + 100);
  unsetenv("SUPPLE_SIM_MEMORY");
}

TEST_F(Driver, DescribesPointers) {
  CUdeviceptr base;
  size_t size;
  EXPECT_OK(cuMemGetAddressRange(&base, &size, data + 9));
  EXPECT_EQ(std::pair(base, size), std::pair(data, 4 * words));
  unsigned type = 0;
  EXPECT_OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, data));
  EXPECT_EQ(type, CU_MEMORYTYPE_DEVICE);
  EXPECT_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                  reinterpret_cast<CUdeviceptr>(&type)),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, CopiesPinnedMemoryLateAndPageableMemoryAtOnce) {
  uint32_t *source = pinned_word(1), *target = pinned_word(0), pageable = 1;
  EXPECT_OK(cuMemcpyHtoDAsync(data, source, 4, stream));
  EXPECT_OK(cuMemcpyHtoDAsync(data + 4, &pageable, 4, stream));
  EXPECT_OK(cuMemcpyDtoHAsync(target, data, 4, stream));
  *source = pageable = 2;
  EXPECT_EQ(*target, 0);
  EXPECT_THAT(read(2), ElementsAre(2, 1));
  EXPECT_EQ(*target, 2);
  SimCounters counters = sim_counters();
  EXPECT_THAT(
      (std::vector{counters.uploads, counters.uploaded_bytes, counters.downloads, counters.waits}),
      ElementsAre(2, 8, 2, 1));
}

TEST_F(Driver, OrdersStreamsOnlyAsTold) {
  fill(1);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_OK(cuMemsetD32(data, 2, 1));
  EXPECT_THAT(read(1), ElementsAre(1));

  CUevent event;
  EXPECT_OK(cuEventCreate(&event, 0));
  EXPECT_OK(cuEventRecord(event, nullptr));
  EXPECT_OK(cuMemsetD32(data, 3, 1));
  EXPECT_OK(cuStreamWaitEvent(stream, event, 0));
  EXPECT_THAT(read(1), ElementsAre(2));

  EXPECT_OK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  EXPECT_THAT(read(1), ElementsAre(3));
}

TEST_F(Driver, MakesProgressWhenPolledOrFreeing) {
  CUfunction function = increment();
  fill(0);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuStreamQuery(stream));
  EXPECT_OK(launch(function));
  EXPECT_EQ(sim_counters().launches, 0);
  EXPECT_OK(cuMemFree(data));
  EXPECT_EQ(sim_counters().launches, 1);
}

TEST_F(Driver, ReplaysGraphsWithTheirOwnParameters) {
  CUfunction function = increment();
  fill(0);
  begin_capture();
  EXPECT_OK(launch(function));
  data += 4;
  EXPECT_OK(launch(function));
  data -= 4;
  CUgraphExec graph = end_capture();
  EXPECT_THAT(read(2), ElementsAre(0, 0));
  for (int i = 0; i < 3; ++i) EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(cuGraphExecDestroy(graph));
  EXPECT_THAT(read(2), ElementsAre(3, 6));
  EXPECT_EQ(sim_counters().launches, 6);
  EXPECT_EQ(sim_counters().graph_launches, 3);
  EXPECT_EQ(sim_counters().graph_instantiations, 1);
  EXPECT_EQ(cuGraphLaunch(graph, stream), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, CatchesGraphsThatOutliveWhatTheyUse) {
  CUfunction function = increment();
  begin_capture();
  EXPECT_OK(launch(function));
  CUgraphExec graph = end_capture();
  auto replay = [&] {
    sim_clear_fault();
    EXPECT_OK(cuGraphLaunch(graph, stream));
    EXPECT_NE(cuStreamSynchronize(stream), CUDA_SUCCESS);
    return std::string(sim_fault());
  };
  EXPECT_OK(cuMemFree(data));
  EXPECT_THAT(replay(), HasSubstr("freed memory"));
  sim_clear_fault();
  EXPECT_OK(cuModuleUnload(module));
  EXPECT_THAT(replay(), HasSubstr("unloaded module"));
}

TEST_F(Driver, ForbidsWaitingAndAllocatingWhileCapturing) {
  std::function<CUresult()> forbidden[] = {
      [&] { return cuStreamSynchronize(stream); }, [&] { return cuStreamQuery(stream); },
      [&] { return cuMemAlloc(&data, 4); }, [&] { return cuMemFree(data); }, cuCtxSynchronize};
  for (const auto& call : forbidden) {
    begin_capture();
    EXPECT_EQ(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(cuMemsetD8Async(data, 0, 1, stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CUgraph graph;
    EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
  begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED);
  allocate(4);
  end_capture();
  EXPECT_EQ(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

TEST_F(Driver, RunsTheCallbacksOfLibraries) {
  static int destroyed;
  destroyed = 0;
  auto twice = [](void* argument) {
    CUdeviceptr address = *static_cast<CUdeviceptr*>(argument);
    uint32_t value = *static_cast<const uint32_t*>(sim_readable(address, 4));
    *static_cast<uint32_t*>(sim_writable(address, 4)) = 2 * value;
  };
  begin_capture();
  EXPECT_OK(sim_enqueue(stream, twice, &data, [](void*) { ++destroyed; }));
  CUgraphExec graph = end_capture();
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_THAT(sim_fault(), HasSubstr("unwritten"));
  sim_clear_fault();

  fill(21);
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_THAT(read(1), ElementsAre(42));
  EXPECT_EQ(destroyed, 0);
  EXPECT_OK(cuGraphExecDestroy(graph));
  EXPECT_EQ(destroyed, 1);
}

}  // namespace
}  // namespace gpu_sim

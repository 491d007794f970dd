#pragma once

#include <cstdlib>
#include <vector>

#include "support/tensor.h"
#include "tests/gpu_sim/simulator.h"
#include "tests/support/helpers.h"
#include "vm/cuda/context.h"

namespace supple {

/// For tests on the simulated GPU. None may leak its memory, or do anything that it forbids.
class SimulatedTest : public ::testing::Test {
 protected:
  void TearDown() override {
    for (const char* name : settings_) unsetenv(name);
    EXPECT_STREQ(sim_fault(), "");
    sim_clear_fault();
    EXPECT_EQ(sim_live_bytes(), bytes_before_);
    CUcontext current = nullptr;
    cuCtxGetCurrent(&current);
    EXPECT_EQ(current, nullptr);
  }

  void set(const char* name, int64_t value) {
    settings_.push_back(name);
    setenv(name, std::to_string(value).c_str(), 1);
  }

  template <class Action>
  static SimCounters count(const Action& action) {
    sim_reset_counters();
    action();
    return sim_counters();
  }

  /// Runs `action` with the context current, and expects it to give success.
  template <class Action>
  void with_driver(const Action& action) const {
    const vm::cuda::Context::Scope scope(context_);
    EXPECT_EQ(action(), CUDA_SUCCESS);
  }

  /// A copy that starts `offset` bytes into an allocation.
  Tensor on_device(const Tensor& tensor, int64_t offset = 0) const {
    const vm::cuda::Context::Scope scope(context_);
    auto memory = std::make_shared<vm::cuda::Owned<CUdeviceptr>>(
        vm::cuda::allocate(context_, offset + tensor.bytes(), "a test"));
    const CUdeviceptr address = memory->get() + offset;
    with_driver([&] { return cuMemcpyHtoD(address, tensor.data(), tensor.bytes()); });
    with_driver(cuCtxSynchronize);
    return Tensor::at_device_address(tensor.dtype(), tensor.shape(),
                                     reinterpret_cast<void*>(address), memory);
  }

  /// A copy of what `tensor` holds after the work on `stream`.
  Tensor on_host(const Tensor& tensor, CUstream stream = nullptr) const {
    Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape());
    const auto address = reinterpret_cast<CUdeviceptr>(tensor.address());
    with_driver([&] { return cuMemcpyDtoHAsync(copy.data(), address, copy.bytes(), stream); });
    with_driver([&] { return cuStreamSynchronize(stream); });
    return copy;
  }

  vm::cuda::Owned<CUstream> new_stream() const {
    const vm::cuda::Context::Scope scope(context_);
    return vm::cuda::create_stream(context_, CU_STREAM_NON_BLOCKING);
  }

 private:
  vm::cuda::Context context_{0, "sm_80"};
  int64_t bytes_before_ = sim_live_bytes();
  std::vector<const char*> settings_;
};

}  // namespace supple

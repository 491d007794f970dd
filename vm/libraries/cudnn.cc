#include "support/error.h"
#include "vm/libraries/open.h"

#ifdef SUPPLE_HAS_CUDNN

#include <algorithm>
#include <array>

#include "vm/libraries/cudnn_descriptors.h"
#include "vm/libraries/nvidia.h"

namespace supple::vm::libraries {
namespace cudnn {
namespace {

constexpr size_t most_workspace_bytes = 256 << 20;
constexpr float one = 1;
constexpr float zero = 0;

struct Algorithm {
  /// The default takes every convolution, with no workspace, at the alignment of an element.
  cudnnConvolutionFwdAlgo_t kind = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
  size_t workspace_bytes = 0;
};

/// Fourier transforms and Winograd's tiles spread a NaN, or the rounding error of a large value, to
/// results whose windows don't hold it.
bool is_accurate(cudnnConvolutionFwdAlgo_t kind) {
  return kind != CUDNN_CONVOLUTION_FWD_ALGO_FFT && kind != CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING &&
         kind != CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD &&
         kind != CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED;
}

/// The first that suits of those that cuDNN's heuristics rank. Nothing is timed.
Algorithm choose_algorithm(const Api& api, cudnnHandle_t handle, const Descriptors& call) {
  // Each may be listed with tensor cores and without. The descriptor's math type holds for either.
  std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
  int count = 0;
  api.check(
      api.rank_algorithms(handle, call.image.get(), call.weights.get(), call.convolution.get(),
                          call.result.get(), ranked.size(), &count, ranked.data()),
      "cudnnGetConvolutionForwardAlgorithm_v7");
  for (const cudnnConvolutionFwdAlgoPerf_t& entry : std::span(ranked).first(count)) {
    if (entry.status != CUDNN_STATUS_SUCCESS || !is_accurate(entry.algo)) continue;
    size_t bytes = 0;
    const cudnnStatus_t status =
        api.get_workspace_size(handle, call.image.get(), call.weights.get(), call.convolution.get(),
                               call.result.get(), entry.algo, &bytes);
    if (status == CUDNN_STATUS_SUCCESS && bytes <= most_workspace_bytes) return {entry.algo, bytes};
  }
  return {};
}

/// The faster algorithms load 16 bytes at once, and were ranked without seeing the addresses.
bool are_aligned(std::span<void* const> tensors) {
  return std::ranges::all_of(tensors,
                             [](void* at) { return reinterpret_cast<uintptr_t>(at) % 16 == 0; });
}

class ConvolutionPlan : public LibraryPlan {
 public:
  ConvolutionPlan(const Api& api, cudnnHandle_t handle, Descriptors call)
      : api_(api),
        handle_(handle),
        call_(std::move(call)),
        best_(choose_algorithm(api, handle, call_)) {}

  int64_t workspace_bytes() const override {
    return best_.workspace_bytes == 0 ? 0 : best_.workspace_bytes + workspace_alignment;
  }

  void run(std::span<void* const> tensors, void* workspace, void* stream) override {
    api_.check(api_.set_stream(handle_, static_cast<cudaStream_t>(stream)), "cudnnSetStream");
    const Algorithm algorithm = are_aligned(tensors) ? best_ : Algorithm();
    workspace = algorithm.workspace_bytes == 0 ? nullptr : aligned_workspace(workspace);
    if (!convolve_with_bias(algorithm, tensors, workspace)) {
      convolve_then_add(algorithm, tensors, workspace);
    }
    // Fused, it would have to be a Relu that turns NaN into 0.
    if (call_.relu) {
      api_.check(api_.activate(handle_, call_.relu.get(), &one, call_.result.get(), tensors.back(),
                               &zero, call_.result.get(), tensors.back()),
                 "cudnnActivationForward");
    }
  }

 private:
  /// Gives false, having done nothing, if cuDNN can't do both in one call.
  bool convolve_with_bias(const Algorithm& algorithm, std::span<void* const> tensors,
                          void* workspace) const {
    if (!call_.bias || algorithm.kind != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM) {
      return false;
    }
    // The result stands in for the residual, which is scaled by zero and so is not read.
    const cudnnStatus_t status = api_.convolve_with_bias(
        handle_, &one, call_.image.get(), tensors[0], call_.weights.get(), tensors[1],
        call_.convolution.get(), algorithm.kind, workspace, algorithm.workspace_bytes, &zero,
        call_.result.get(), tensors.back(), call_.bias.get(), tensors[2], call_.identity.get(),
        call_.result.get(), tensors.back());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
    api_.check(status, "cudnnConvolutionBiasActivationForward");
    return true;
  }

  void convolve_then_add(const Algorithm& algorithm, std::span<void* const> tensors,
                         void* workspace) const {
    api_.check(api_.convolve(handle_, &one, call_.image.get(), tensors[0], call_.weights.get(),
                             tensors[1], call_.convolution.get(), algorithm.kind, workspace,
                             algorithm.workspace_bytes, &zero, call_.result.get(), tensors.back()),
               "cudnnConvolutionForward");
    if (!call_.bias) return;
    api_.check(api_.add(handle_, &one, call_.bias.get(), tensors[2], &one, call_.result.get(),
                        tensors.back()),
               "cudnnAddTensor");
  }

  const Api& api_;
  cudnnHandle_t handle_;
  Descriptors call_;
  Algorithm best_;
};

class Cudnn : public Library {
 public:
  explicit Cudnn(const LibraryOptions& options) : tf32_(options.tf32) {
    cudnnHandle_t handle = nullptr;
    api_.check(api_.create(&handle), "cudnnCreate");
    handle_.reset(handle);
  }

  std::unique_ptr<LibraryPlan> plan(const LibraryCall& call) override {
    return std::make_unique<ConvolutionPlan>(api_, handle_.get(), describe(api_, call, tf32_));
  }

 private:
  bool tf32_;
  Api api_;
  Owned<cudnnContext> handle_{nullptr, api_.destroy};
};

}  // namespace
}  // namespace cudnn

std::unique_ptr<Library> open_cudnn(const LibraryOptions& options) {
  return std::make_unique<cudnn::Cudnn>(options);
}

}  // namespace supple::vm::libraries

#else

std::unique_ptr<supple::Library> supple::vm::libraries::open_cudnn(const LibraryOptions&) {
  fail("this runtime was built without the headers of cuDNN 9");
}

#endif

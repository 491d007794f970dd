#include "support/error.h"
#include "vm/libraries/open.h"

#ifdef SUPPLE_HAS_CUBLAS

#include <cublas_v2.h>

#include <algorithm>

#include "vm/host/shared_object.h"
#include "vm/libraries/functions.h"
#include "vm/libraries/nvidia.h"

namespace supple::vm::libraries {
namespace {

/// What NVIDIA recommends for Hopper, and more than earlier GPUs use.
constexpr int64_t workspace_size = 32 << 20;

struct Api {
  void check(cublasStatus_t status, const char* function) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("{} failed: {}", function, status_name(status));
  }

  /// These functions are the same in all three.
  SharedObject object{"libcublas.so.13", "libcublas.so.12", "libcublas.so.11"};
#define SUPPLE_MEMBER(member, function) decltype(&function) member = SUPPLE_FIND(object, function)
  SUPPLE_MEMBER(status_name, cublasGetStatusName);
  SUPPLE_MEMBER(create, cublasCreate_v2);
  SUPPLE_MEMBER(destroy, cublasDestroy_v2);
  SUPPLE_MEMBER(set_math_mode, cublasSetMathMode);
  SUPPLE_MEMBER(set_stream, cublasSetStream_v2);
  SUPPLE_MEMBER(set_workspace, cublasSetWorkspace_v2);
  SUPPLE_MEMBER(multiply, cublasSgemm_v2);
  SUPPLE_MEMBER(multiply_batch, cublasSgemmStridedBatched);
#undef SUPPLE_MEMBER
};

/// A leading axis of the result, with the elements that a step along it skips in each tensor.
struct BatchAxis {
  int64_t size = 1;
  int64_t a = 0;
  int64_t b = 0;
  int64_t result = 0;
};

/// The size of the axis that is `place` from the end, where the last is 1.
int64_t size_from_end(const LibraryTensor& tensor, size_t place) {
  return place <= tensor.shape.size() ? tensor.shape[tensor.shape.size() - place] : 1;
}

void check_call(const LibraryCall& call) {
  const auto is_matrix = [](const LibraryTensor& tensor) {
    return tensor.dtype == DType::F32 && tensor.shape.size() >= 2;
  };
  if (call.function != matmul || call.inputs.size() != 2 || call.outputs.size() != 1 ||
      !std::ranges::all_of(call.inputs, is_matrix) || !is_matrix(call.outputs[0]) ||
      call.integers != std::vector{static_cast<int64_t>(Activation::None)}) {
    fail("cuBLAS takes only a matmul of f32 matrices, without a bias or an activation");
  }
  const LibraryTensor &a = call.inputs[0], &b = call.inputs[1], &result = call.outputs[0];
  bool fits = size_from_end(a, 1) == size_from_end(b, 2) &&
              size_from_end(a, 2) == size_from_end(result, 2) &&
              size_from_end(b, 1) == size_from_end(result, 1);
  for (const LibraryTensor& factor : call.inputs) {
    for (size_t place = 3; place <= factor.shape.size(); ++place) {
      const int64_t size = size_from_end(factor, place);
      fits &= size == 1 || size == size_from_end(result, place);
    }
  }
  if (!fits) fail("the shapes of a matmul do not fit each other");
}

/// Innermost first, and as few as possible: neighbours that broadcast alike become one.
std::vector<BatchAxis> batch_axes(const LibraryCall& call) {
  const LibraryTensor &a = call.inputs[0], &b = call.inputs[1], &result = call.outputs[0];
  const auto matrix_size = [](const LibraryTensor& tensor) {
    return size_from_end(tensor, 1) * size_from_end(tensor, 2);
  };
  BatchAxis inner{.a = matrix_size(a), .b = matrix_size(b), .result = matrix_size(result)};
  std::vector<BatchAxis> axes;
  for (size_t place = 3; place <= result.shape.size(); ++place) {
    const BatchAxis axis{size_from_end(result, place), size_from_end(a, place) == 1 ? 0 : inner.a,
                         size_from_end(b, place) == 1 ? 0 : inner.b, inner.result};
    if (axis.size == 1) continue;
    if (!axes.empty() && axis.a == axes.back().a * axes.back().size &&
        axis.b == axes.back().b * axes.back().size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
    inner.a *= size_from_end(a, place);
    inner.b *= size_from_end(b, place);
    inner.result *= axis.size;
  }
  return axes;
}

class GemmPlan : public LibraryPlan {
 public:
  GemmPlan(const Api& api, cublasHandle_t handle, const LibraryCall& call)
      : api_(api),
        handle_(handle),
        depth_(to_int(size_from_end(call.inputs[0], 1), "a matmul's inner size")),
        columns_(to_int(size_from_end(call.outputs[0], 1), "the number of a matmul's columns")),
        loops_(batch_axes(call)) {
    int64_t rows = size_from_end(call.outputs[0], 2);
    // Neighbouring matrices that meet the same right factor are one taller matrix.
    if (!loops_.empty() && loops_.front().b == 0) {
      rows *= loops_.front().size;
      loops_.erase(loops_.begin());
    }
    rows_ = to_int(rows, "the number of a matmul's rows");
    if (loops_.empty()) return;
    const auto longest = std::ranges::max_element(loops_, {}, &BatchAxis::size);
    batch_ = *longest;
    to_int(batch_.size, "a matmul's batch size");
    loops_.erase(longest);
  }

  int64_t workspace_bytes() const override { return workspace_size + workspace_alignment; }

  void run(std::span<void* const> tensors, void* workspace, void* stream) override {
    // In this order, since setting the stream forgets the workspace.
    api_.check(api_.set_stream(handle_, static_cast<cudaStream_t>(stream)), "cublasSetStream");
    api_.check(api_.set_workspace(handle_, aligned_workspace(workspace), workspace_size),
               "cublasSetWorkspace");
    loop(loops_, static_cast<const float*>(tensors[0]), static_cast<const float*>(tensors[1]),
         static_cast<float*>(tensors[2]));
  }

 private:
  void loop(std::span<const BatchAxis> axes, const float* a, const float* b, float* result) const {
    if (axes.empty()) return multiply(a, b, result);
    const BatchAxis& axis = axes.front();
    for (int64_t i = 0; i < axis.size; ++i) {
      loop(axes.subspan(1), a + i * axis.a, b + i * axis.b, result + i * axis.result);
    }
  }

  /// cuBLAS is column-major, so it sees each matrix transposed, and the factors change places.
  void multiply(const float* a, const float* b, float* result) const {
    const float one = 1, zero = 0;
    if (batch_.size == 1) {
      api_.check(api_.multiply(handle_, CUBLAS_OP_N, CUBLAS_OP_N, columns_, rows_, depth_, &one, b,
                               columns_, a, depth_, &zero, result, columns_),
                 "cublasSgemm");
      return;
    }
    api_.check(api_.multiply_batch(handle_, CUBLAS_OP_N, CUBLAS_OP_N, columns_, rows_, depth_, &one,
                                   b, columns_, batch_.b, a, depth_, batch_.a, &zero, result,
                                   columns_, batch_.result, static_cast<int>(batch_.size)),
               "cublasSgemmStridedBatched");
  }

  const Api& api_;
  cublasHandle_t handle_;
  int rows_ = 0;
  int depth_;
  int columns_;
  BatchAxis batch_;               ///< the one that cuBLAS walks
  std::vector<BatchAxis> loops_;  ///< the others
};

class Cublas : public Library {
 public:
  explicit Cublas(const LibraryOptions& options) {
    cublasHandle_t handle = nullptr;
    api_.check(api_.create(&handle), "cublasCreate");
    handle_.reset(handle);
    const cublasMath_t mode = options.tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH;
    api_.check(api_.set_math_mode(handle, mode), "cublasSetMathMode");
  }

  std::unique_ptr<LibraryPlan> plan(const LibraryCall& call) override {
    check_call(call);
    return std::make_unique<GemmPlan>(api_, handle_.get(), call);
  }

 private:
  Api api_;
  std::unique_ptr<cublasContext, decltype(Api::destroy)> handle_{nullptr, api_.destroy};
};

}  // namespace

std::unique_ptr<Library> open_cublas(const LibraryOptions& options) {
  return std::make_unique<Cublas>(options);
}

}  // namespace supple::vm::libraries

#else

std::unique_ptr<supple::Library> supple::vm::libraries::open_cublas(const LibraryOptions&) {
  fail("this runtime was built without the CUDA toolkit's cublas_v2.h");
}

#endif

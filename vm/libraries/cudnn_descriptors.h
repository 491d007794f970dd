#pragma once

#include <cudnn.h>

#include <memory>

#include "vm/host/shared_object.h"
#include "vm/library.h"

/// The part of calling cuDNN that needs no device. Only for builds with SUPPLE_HAS_CUDNN.
namespace supple::vm::libraries::cudnn {

struct Api {
  /// Throws Error, naming `function`, unless `status` is success.
  void check(cudnnStatus_t status, const char* function) const;

  SharedObject object{"libcudnn.so.9"};
#define SUPPLE_MEMBER(member, function) decltype(&function) member = SUPPLE_FIND(object, function)
  SUPPLE_MEMBER(status_name, cudnnGetErrorString);
  SUPPLE_MEMBER(create, cudnnCreate);
  SUPPLE_MEMBER(destroy, cudnnDestroy);
  SUPPLE_MEMBER(set_stream, cudnnSetStream);
  SUPPLE_MEMBER(create_tensor, cudnnCreateTensorDescriptor);
  SUPPLE_MEMBER(set_tensor, cudnnSetTensorNdDescriptor);
  SUPPLE_MEMBER(destroy_tensor, cudnnDestroyTensorDescriptor);
  SUPPLE_MEMBER(create_filter, cudnnCreateFilterDescriptor);
  SUPPLE_MEMBER(set_filter, cudnnSetFilterNdDescriptor);
  SUPPLE_MEMBER(destroy_filter, cudnnDestroyFilterDescriptor);
  SUPPLE_MEMBER(create_convolution, cudnnCreateConvolutionDescriptor);
  SUPPLE_MEMBER(set_convolution, cudnnSetConvolutionNdDescriptor);
  SUPPLE_MEMBER(set_groups, cudnnSetConvolutionGroupCount);
  SUPPLE_MEMBER(set_math_type, cudnnSetConvolutionMathType);
  SUPPLE_MEMBER(destroy_convolution, cudnnDestroyConvolutionDescriptor);
  SUPPLE_MEMBER(create_activation, cudnnCreateActivationDescriptor);
  SUPPLE_MEMBER(set_activation, cudnnSetActivationDescriptor);
  SUPPLE_MEMBER(destroy_activation, cudnnDestroyActivationDescriptor);
  SUPPLE_MEMBER(get_output_shape, cudnnGetConvolutionNdForwardOutputDim);
  SUPPLE_MEMBER(rank_algorithms, cudnnGetConvolutionForwardAlgorithm_v7);
  SUPPLE_MEMBER(get_workspace_size, cudnnGetConvolutionForwardWorkspaceSize);
  SUPPLE_MEMBER(convolve, cudnnConvolutionForward);
  SUPPLE_MEMBER(convolve_with_bias, cudnnConvolutionBiasActivationForward);
  SUPPLE_MEMBER(add, cudnnAddTensor);
  SUPPLE_MEMBER(activate, cudnnActivationForward);
#undef SUPPLE_MEMBER
};

template <class Object>
using Owned = std::unique_ptr<Object, cudnnStatus_t (*)(Object*)>;

/// A call of `conv`, in cuDNN's terms.
struct Descriptors {
  Owned<cudnnTensorStruct> image;
  Owned<cudnnFilterStruct> weights;
  Owned<cudnnConvolutionStruct> convolution;
  Owned<cudnnTensorStruct> result;
  Owned<cudnnTensorStruct> bias{nullptr, nullptr};          ///< if the call has one
  Owned<cudnnActivationStruct> identity{nullptr, nullptr};  ///< likewise
  Owned<cudnnActivationStruct> relu{nullptr, nullptr};      ///< if the call has one
};

/// Throws Error if cuDNN can't take the call, or if it expects a result of another shape.
Descriptors describe(const Api& api, const LibraryCall& call, bool tf32);

}  // namespace supple::vm::libraries::cudnn

#ifdef SUPPLE_HAS_CUDNN

#include "vm/libraries/cudnn_descriptors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "vm/libraries/functions.h"
#include "vm/libraries/nvidia.h"

namespace supple::vm::libraries::cudnn {
namespace {

using Ints = std::vector<int>;

int64_t elements_of(const LibraryTensor& tensor) {
  return std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
}

Convolution checked_settings(const LibraryCall& call) {
  if (call.function != conv || call.inputs.size() < 2 || call.inputs.size() > 3 ||
      call.outputs.size() != 1) {
    fail("cuDNN takes only a conv of an image, weights and perhaps a bias");
  }
  const LibraryTensor &image = call.inputs[0], &weights = call.inputs[1], &result = call.outputs[0];
  const size_t rank = image.shape.size();
  const auto is_f32 = [](const LibraryTensor& tensor) { return tensor.dtype == DType::F32; };
  if (rank < 3 || rank > 5 || weights.shape.size() != rank || result.shape.size() != rank ||
      call.integers.size() != 2 + 4 * (rank - 2) || !std::ranges::all_of(call.inputs, is_f32) ||
      !is_f32(result)) {
    fail("cuDNN takes only a conv of f32 tensors with one to three spatial axes");
  }
  Convolution settings = Convolution::from(call.integers);
  if (settings.pad_before != settings.pad_after) fail("cuDNN needs equal padding on both sides");
  if (settings.activation != Activation::None && settings.activation != Activation::Relu) {
    fail("cuDNN takes no activation but Relu");
  }
  if (call.inputs.size() == 3 && elements_of(call.inputs[2]) != weights.shape[0]) {
    fail("a conv's bias needs one element for each output channel");
  }
  return settings;
}

/// cuDNN wants at least two spatial axes, so a line becomes an image of one row.
Ints spatial(std::span<const int64_t> values, int for_the_row) {
  Ints sizes(values.size() == 1 ? 1 : 0, for_the_row);
  for (const int64_t value : values) sizes.push_back(to_int(value, "a size in a conv"));
  return sizes;
}

Ints sizes_of(const LibraryTensor& tensor) {
  to_int(elements_of(tensor), "the number of elements in a conv's tensor");
  Ints sizes = spatial(std::span(tensor.shape).subspan(2), 1);
  sizes.insert(sizes.begin(), tensor.shape.begin(), tensor.shape.begin() + 2);
  return sizes;
}

template <class Object>
Owned<Object> make(const Api& api, cudnnStatus_t (*create)(Object**),
                   cudnnStatus_t (*destroy)(Object*)) {
  Object* object = nullptr;
  api.check(create(&object), "creating a descriptor of cuDNN");
  return {object, destroy};
}

Owned<cudnnTensorStruct> describe_tensor(const Api& api, const Ints& sizes) {
  Ints strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), 1, std::multiplies());
  auto tensor = make(api, api.create_tensor, api.destroy_tensor);
  api.check(
      api.set_tensor(tensor.get(), CUDNN_DATA_FLOAT, sizes.size(), sizes.data(), strides.data()),
      "cudnnSetTensorNdDescriptor");
  return tensor;
}

Owned<cudnnFilterStruct> describe_filter(const Api& api, const Ints& sizes) {
  auto filter = make(api, api.create_filter, api.destroy_filter);
  api.check(
      api.set_filter(filter.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, sizes.size(), sizes.data()),
      "cudnnSetFilterNdDescriptor");
  return filter;
}

Owned<cudnnConvolutionStruct> convolution_descriptor(const Api& api, const Convolution& settings,
                                                     bool tf32) {
  const Ints pads = spatial(settings.pad_before, 0);
  const Ints strides = spatial(settings.strides, 1), dilations = spatial(settings.dilations, 1);
  auto convolution = make(api, api.create_convolution, api.destroy_convolution);
  api.check(api.set_convolution(convolution.get(), pads.size(), pads.data(), strides.data(),
                                dilations.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
            "cudnnSetConvolutionNdDescriptor");
  api.check(api.set_groups(convolution.get(), to_int(settings.groups, "a conv's group count")),
            "cudnnSetConvolutionGroupCount");
  // Unlike that of cuBLAS, cuDNN's default allows TF32.
  api.check(api.set_math_type(convolution.get(), tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH),
            "cudnnSetConvolutionMathType");
  return convolution;
}

Owned<cudnnActivationStruct> describe_activation(const Api& api, cudnnActivationMode_t mode,
                                                 cudnnNanPropagation_t nan) {
  auto activation = make(api, api.create_activation, api.destroy_activation);
  api.check(api.set_activation(activation.get(), mode, nan, 0), "cudnnSetActivationDescriptor");
  return activation;
}

}  // namespace

void Api::check(cudnnStatus_t status, const char* function) const {
  if (status != CUDNN_STATUS_SUCCESS) fail("{} failed: {}", function, status_name(status));
}

Descriptors describe(const Api& api, const LibraryCall& call, bool tf32) {
  const Convolution settings = checked_settings(call);
  const Ints result = sizes_of(call.outputs[0]);
  Descriptors made{describe_tensor(api, sizes_of(call.inputs[0])),
                   describe_filter(api, sizes_of(call.inputs[1])),
                   convolution_descriptor(api, settings, tf32), describe_tensor(api, result)};

  Ints expected(result.size());
  api.check(api.get_output_shape(made.convolution.get(), made.image.get(), made.weights.get(),
                                 expected.size(), expected.data()),
            "cudnnGetConvolutionNdForwardOutputDim");
  if (expected != result) fail("cuDNN gives this conv the shape {}, not {}", expected, result);

  if (call.inputs.size() == 3) {
    Ints channels(result.size(), 1);
    channels[1] = result[1];
    made.bias = describe_tensor(api, channels);
    made.identity = describe_activation(api, CUDNN_ACTIVATION_IDENTITY, CUDNN_NOT_PROPAGATE_NAN);
  }
  if (settings.activation == Activation::Relu) {
    made.relu = describe_activation(api, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN);
  }
  return made;
}

}  // namespace supple::vm::libraries::cudnn

#endif

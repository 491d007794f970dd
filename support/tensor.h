#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace supple {

/// Memory that Supple allocates for tensors starts on such a boundary. Inputs need not.
inline constexpr int64_t tensor_alignment = 64;

/// Uninitialised aligned memory. Throws Error when there is too little.
std::shared_ptr<void> allocate_aligned(int64_t bytes);

/// A dense row-major array. Copies share the elements.
class Tensor {
 public:
  /// An f32 tensor of shape [0].
  Tensor() = default;
  /// Refers to `data`, which `owner` keeps alive. Without an owner that is the caller's job.
  Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<void> owner = {});

  /// Refers to memory of a CUDA device. Only a VM on that device can use the elements; all that
  /// would touch them on the host throws Error.
  static Tensor at_device_address(DType dtype, std::vector<int64_t> shape, void* address,
                                  std::shared_ptr<void> owner = {});

  /// These throw Error for a negative size, or one that overflows.
  static Tensor uninitialized(DType dtype, std::vector<int64_t> shape);
  static Tensor zeros(DType dtype, std::vector<int64_t> shape);

  template <class T>
  static Tensor of(std::vector<int64_t> shape, const std::vector<T>& values) {
    Tensor tensor = uninitialized(dtype_of<T>(), std::move(shape));
    tensor.expect_size(static_cast<int64_t>(values.size()));
    std::ranges::copy(values, tensor.values<T>().begin());
    return tensor;
  }
  template <class T>
  static Tensor scalar(T value) {
    return of<T>({}, {value});
  }

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t rank() const { return static_cast<int64_t>(shape_.size()); }
  /// The number of elements.
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * size_of(dtype_); }
  std::byte* data() const {
    if (on_device_) fail_on_device();
    return address();
  }
  bool on_device() const { return on_device_; }
  /// Where the elements are, on the host or on a device.
  std::byte* address() const { return static_cast<std::byte*>(data_); }
  const std::shared_ptr<void>& owner() const { return owner_; }

  /// The elements. Throws Error unless T is the tensor's type.
  template <class T>
  std::span<T> values() const {
    expect_dtype(dtype_of<T>());
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(size_)};
  }

  /// One element of any type, by row-major position, converted as a C++ cast would.
  double float_at(int64_t position) const;
  int64_t integer_at(int64_t position) const;
  void set_float(int64_t position, double value) const;
  void set_integer(int64_t position, int64_t value) const;

  /// The same elements under another shape of the same size.
  Tensor reshaped(std::vector<int64_t> shape) const;
  Tensor clone() const;
  /// Whether type, shape and bits are all the same.
  bool identical(const Tensor& other) const;
  /// The type and shape, such as "f32[2, 3]".
  std::string to_string() const;

 private:
  void expect_dtype(DType dtype) const;
  void expect_size(int64_t size) const;
  [[noreturn]] void fail_on_device() const;

  DType dtype_ = DType::F32;
  bool on_device_ = false;
  std::vector<int64_t> shape_{0};
  int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace supple

#include "support/tensor.h"

#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

namespace supple {
namespace {

constexpr int64_t huge_page_bytes = 2 << 20;

std::string type_text(DType dtype, const std::vector<int64_t>& shape) {
  std::string sizes;
  for (int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return fmt::format("{}[{}]", dtype, sizes);
}

int64_t count_elements(DType dtype, const std::vector<int64_t>& shape) {
  int64_t count = 1;
  bool overflows = false;
  bool empty = false;
  for (int64_t size : shape) {
    if (size < 0) fail("the tensor {} has a negative size", type_text(dtype, shape));
    empty |= size == 0;
    overflows |= __builtin_mul_overflow(count, size, &count);
  }
  if (empty) return 0;
  int64_t bytes = 0;
  if (overflows || __builtin_mul_overflow(count, size_of(dtype), &bytes)) {
    fail("the tensor {} is too large: its size overflows", type_text(dtype, shape));
  }
  return count;
}

/// A C++ cast, made total: a float that no integer of the type holds saturates, and NaN gives 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

/// Narrows so that rounding once more, to 16 bits, gives what rounding `value` directly would.
float round_to_odd(double value) {
  auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest == value || !std::isfinite(nearest) || bits % 2 == 1) return nearest;
  return std::bit_cast<float>(std::abs(nearest) < std::abs(value) ? bits + 1 : bits - 1);
}

// Inputs may be unaligned, hence memcpy.
template <class T>
T load(const std::byte* data, int64_t position) {
  T value;
  std::memcpy(&value, data + position * sizeof(T), sizeof(T));
  return value;
}

template <class T, class From>
void store(std::byte* data, int64_t position, From value) {
  T converted = convert<T>(value);
  std::memcpy(data + position * sizeof(T), &converted, sizeof(T));
}

template <class T>
T read_element(DType dtype, const std::byte* data, int64_t at) {
  switch (dtype) {
    case DType::Bool: return load<uint8_t>(data, at) != 0;
    case DType::I8: return convert<T>(load<int8_t>(data, at));
    case DType::I16: return convert<T>(load<int16_t>(data, at));
    case DType::I32: return convert<T>(load<int32_t>(data, at));
    case DType::I64: return convert<T>(load<int64_t>(data, at));
    case DType::U8: return convert<T>(load<uint8_t>(data, at));
    case DType::U16: return convert<T>(load<uint16_t>(data, at));
    case DType::U32: return convert<T>(load<uint32_t>(data, at));
    case DType::U64: return convert<T>(load<uint64_t>(data, at));
    case DType::F16: return convert<T>(f16_to_float(load<uint16_t>(data, at)));
    case DType::BF16: return convert<T>(bf16_to_float(load<uint16_t>(data, at)));
    case DType::F32: return convert<T>(load<float>(data, at));
    case DType::F64: return convert<T>(load<double>(data, at));
  }
  internal_error("unknown data type");
}

template <class T>
void write_element(DType dtype, std::byte* data, int64_t at, T value) {
  auto narrowed = [&] { return round_to_odd(static_cast<double>(value)); };
  switch (dtype) {
    case DType::Bool: return store<uint8_t>(data, at, value != 0);
    case DType::I8: return store<int8_t>(data, at, value);
    case DType::I16: return store<int16_t>(data, at, value);
    case DType::I32: return store<int32_t>(data, at, value);
    case DType::I64: return store<int64_t>(data, at, value);
    case DType::U8: return store<uint8_t>(data, at, value);
    case DType::U16: return store<uint16_t>(data, at, value);
    case DType::U32: return store<uint32_t>(data, at, value);
    case DType::U64: return store<uint64_t>(data, at, value);
    case DType::F16: return store<uint16_t>(data, at, float_to_f16(narrowed()));
    case DType::BF16: return store<uint16_t>(data, at, float_to_bf16(narrowed()));
    case DType::F32: return store<float>(data, at, value);
    case DType::F64: return store<double>(data, at, value);
  }
}

}  // namespace

std::shared_ptr<void> allocate_aligned(int64_t bytes) {
  bool huge = bytes >= huge_page_bytes;
  void* memory = nullptr;
  if (bytes < 0 || posix_memalign(&memory, huge ? huge_page_bytes : tensor_alignment,
                                  std::max<int64_t>(bytes, 1)) != 0) {
    fail("out of memory: cannot allocate {} bytes", bytes);
  }
  // Only advice: where the system has no huge pages, the memory works all the same.
  if (huge) madvise(memory, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
  return {memory, std::free};
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, void* data, std::shared_ptr<void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(count_elements(dtype, shape_)),
      data_(data),
      owner_(std::move(owner)) {}

Tensor Tensor::at_device_address(DType dtype, std::vector<int64_t> shape, void* address,
                                 std::shared_ptr<void> owner) {
  Tensor tensor(dtype, std::move(shape), address, std::move(owner));
  tensor.on_device_ = true;
  return tensor;
}

Tensor Tensor::uninitialized(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor(dtype, std::move(shape), nullptr);
  tensor.owner_ = allocate_aligned(tensor.bytes());
  tensor.data_ = tensor.owner_.get();
  return tensor;
}

Tensor Tensor::zeros(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor = uninitialized(dtype, std::move(shape));
  std::memset(tensor.data_, 0, tensor.bytes());
  return tensor;
}

double Tensor::float_at(int64_t position) const {
  return read_element<double>(dtype_, data(), position);
}

int64_t Tensor::integer_at(int64_t position) const {
  return read_element<int64_t>(dtype_, data(), position);
}

void Tensor::set_float(int64_t position, double value) const {
  write_element(dtype_, data(), position, value);
}

void Tensor::set_integer(int64_t position, int64_t value) const {
  write_element(dtype_, data(), position, value);
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  Tensor result(dtype_, std::move(shape), data_, owner_);
  result.on_device_ = on_device_;
  if (result.size_ != size_) fail("cannot reshape {} to {}", *this, result);
  return result;
}

Tensor Tensor::clone() const {
  Tensor copy = uninitialized(dtype_, shape_);
  if (size_ > 0) std::memcpy(copy.data_, data(), bytes());
  return copy;
}

bool Tensor::identical(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (size_ == 0 || data() == other.data() || std::memcmp(data(), other.data(), bytes()) == 0);
}

std::string Tensor::to_string() const { return type_text(dtype_, shape_); }

void Tensor::expect_dtype(DType dtype) const {
  if (dtype != dtype_) fail("cannot read the tensor {} as {}", *this, dtype);
}

void Tensor::fail_on_device() const {
  fail("the tensor {} is on a device, so the host cannot use its elements", *this);
}

void Tensor::expect_size(int64_t size) const {
  if (size != size_) fail("the tensor {} needs {} values, but got {}", *this, size_, size);
}

}  // namespace supple

#include "python/device_arrays.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "python/arrays.h"

namespace nb = nanobind;

namespace supple::python {
namespace {

using Sizes = std::vector<int64_t>;

/// An absent entry counts as None.
template <class T>
T entry_of(const nb::dict& interface, const char* key) {
  T value{};
  if (!nb::try_cast(interface.get(key, nb::none()), value)) {
    fail("its __cuda_array_interface__ has no valid \"{}\"", key);
  }
  return value;
}

DType dtype_named(const std::string& typestr, DType expected) {
  static const std::map<std::string, DType> types{
      {"b1", DType::Bool}, {"i1", DType::I8},  {"i2", DType::I16}, {"i4", DType::I32},
      {"i8", DType::I64},  {"u1", DType::U8},  {"u2", DType::U16}, {"u4", DType::U32},
      {"u8", DType::U64},  {"f2", DType::F16}, {"f4", DType::F32}, {"f8", DType::F64}};
  if (typestr.find_first_of("<|=") == 0) {
    const std::string code = typestr.substr(1);
    if (types.contains(code)) return types.at(code);
    // The interface has no name for bfloat16, so that comes as two opaque bytes.
    if (code == "V2" && expected == DType::BF16) return expected;
  }
  fail("the element type {} is unsupported", typestr);
}

bool is_dense(const Tensor& tensor, const Sizes& strides) {
  if (strides.size() != tensor.rank()) return false;
  if (tensor.size() == 0) return true;
  int64_t dense = size_of(tensor.dtype());
  for (int64_t axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (tensor.shape()[axis] > 1 && strides[axis] != dense) return false;
    dense *= tensor.shape()[axis];
  }
  return true;
}

}  // namespace

std::optional<Tensor> DeviceArrays::view_input(nb::handle value, const vm::Port& port) {
  return view(value, port, false);
}

std::optional<Tensor> DeviceArrays::view_output(nb::handle value, const vm::Port& port) {
  return view(value, port, true);
}

std::optional<Tensor> DeviceArrays::view(nb::handle value, const vm::Port& port, bool is_output) {
  if (is_numpy_array(value)) return std::nullopt;
  const nb::object interface =
      nb::steal(PyObject_GetAttrString(value.ptr(), "__cuda_array_interface__"));
  if (!interface.is_valid()) {
    if (PyErr_ExceptionMatches(PyExc_AttributeError) == 0) throw nb::python_error();
    PyErr_Clear();
    return std::nullopt;
  }
  return with_context(fmt::format("{} \"{}\"", is_output ? "output" : "input", port.name), [&] {
    if (!nb::isinstance<nb::dict>(interface)) fail("its __cuda_array_interface__ is not a dict");
    return read(nb::borrow<nb::dict>(interface), port.dtype, is_output);
  });
}

Tensor DeviceArrays::read(const nb::dict& interface, DType expected, bool is_output) {
  const auto [address, read_only] = entry_of<std::pair<uintptr_t, bool>>(interface, "data");
  if (is_output && read_only) fail("the array is read-only");
  if (!interface.get("mask", nb::none()).is_none()) fail("the array has a mask");
  Tensor tensor = Tensor::at_device_address(
      dtype_named(entry_of<std::string>(interface, "typestr"), expected),
      entry_of<Sizes>(interface, "shape"), reinterpret_cast<void*>(address));
  const auto strides = entry_of<std::optional<Sizes>>(interface, "strides");
  if (strides && !is_dense(tensor, *strides)) fail("an array on a device must be C-contiguous");

  // The interface's 1 and 2, for the two default streams, are the driver's handles too.
  if (const auto stream = entry_of<std::optional<uintptr_t>>(interface, "stream")) {
    if (*stream == 0) fail("its __cuda_array_interface__ has the stream 0, which is not allowed");
    void* handle = reinterpret_cast<void*>(*stream);
    if (std::ranges::count(streams_, handle) == 0) streams_.push_back(handle);
  }
  return tensor;
}

}  // namespace supple::python

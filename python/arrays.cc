#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

namespace nb = nanobind;

namespace supple::python {
namespace {

struct Correspondence {
  DType dtype;
  int numpy_type;
};

constexpr std::array<Correspondence, 14> correspondences{{
    {DType::F32, NPY_FLOAT32},
    {DType::I64, NPY_INT64},
    {DType::I32, NPY_INT32},
    {DType::Bool, NPY_BOOL},
    {DType::F64, NPY_FLOAT64},
    {DType::F16, NPY_FLOAT16},
    {DType::I8, NPY_INT8},
    {DType::I16, NPY_INT16},
    {DType::U8, NPY_UINT8},
    {DType::U16, NPY_UINT16},
    {DType::U32, NPY_UINT32},
    {DType::U64, NPY_UINT64},
    // NumPy has two types for each 64-bit integer.
    {DType::I64, NPY_LONGLONG},
    {DType::U64, NPY_ULONGLONG},
}};

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// Takes over the result of a call to the C API.
nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object dense_array(nb::handle value) {
  if (PyArray_Check(value.ptr()) && PyArray_ISCARRAY_RO(as_array(value))) return nb::borrow(value);
  constexpr int requirements = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
  return checked(PyArray_CheckFromAny(value.ptr(), nullptr, 0, 0, requirements, nullptr));
}

Tensor view_as_tensor(nb::handle array, const std::string& input_name) {
  PyArrayObject* source = as_array(array);
  const auto* match =
      std::ranges::find(correspondences, PyArray_TYPE(source), &Correspondence::numpy_type);
  if (match == correspondences.end()) {
    nb::object dtype = array.attr("dtype");
    fail("input \"{}\" has the unsupported element type {}", input_name, nb::str(dtype).c_str());
  }
  const npy_intp* sizes = PyArray_DIMS(source);
  return {match->dtype, {sizes, sizes + PyArray_NDIM(source)}, PyArray_DATA(source)};
}

nb::object view_as_array(const Tensor& tensor, const std::string& output_name) {
  const auto* match = std::ranges::find(correspondences, tensor.dtype(), &Correspondence::dtype);
  if (match == correspondences.end()) {
    fail("output \"{}\" is {}, but NumPy has no such element type", output_name, tensor);
  }
  nb::object array = checked(PyArray_SimpleNewFromData(
      static_cast<int>(tensor.rank()), tensor.shape().data(), match->numpy_type, tensor.data()));
  using Owner = std::shared_ptr<void>;
  nb::capsule base(new Owner(tensor.owner()),
                   [](void* owner) noexcept { delete static_cast<Owner*>(owner); });
  if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace supple::python

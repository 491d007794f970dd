#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <nanobind/ndarray.h>
#include <numpy/arrayobject.h>

#include <array>
#include <optional>

#include "python/gil.h"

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

/// NumPy has no bfloat16 of its own, so it is the type that the ml_dtypes package registers.
std::optional<int> bfloat16_type() {
  PyObject* package = PyImport_ImportModule("ml_dtypes");
  if (package == nullptr) {
    PyErr_Clear();
    return std::nullopt;
  }
  const nb::object scalar = nb::steal(package).attr("bfloat16");
  return nb::cast<int>(nb::module_::import_("numpy").attr("dtype")(scalar).attr("num"));
}

std::optional<DType> dtype_of_numpy(int numpy_type) {
  const auto* match = std::ranges::find(correspondences, numpy_type, &Correspondence::numpy_type);
  if (match != correspondences.end()) return match->dtype;
  const bool is_bfloat16 = PyTypeNum_ISUSERDEF(numpy_type) && numpy_type == bfloat16_type();
  return is_bfloat16 ? std::optional(DType::BF16) : std::nullopt;
}

std::optional<int> numpy_type_of(DType dtype) {
  if (dtype == DType::BF16) return bfloat16_type();
  return std::ranges::find(correspondences, dtype, &Correspondence::dtype)->numpy_type;
}

std::optional<DType> dtype_of_dlpack(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(type.code);
  if (type.lanes != 1) return std::nullopt;
  if (code == Code::Bool) return type.bits == 8 ? std::optional(DType::Bool) : std::nullopt;
  const char* kind = code == Code::Int      ? "i"
                     : code == Code::UInt   ? "u"
                     : code == Code::Float  ? "f"
                     : code == Code::Bfloat ? "bf"
                                            : "";
  return dtype_named(kind + std::to_string(type.bits));
}

template <class Foreign>
std::optional<nb::object> view_foreign(nb::handle value, int flags) {
  auto source = std::make_unique<Foreign>();
  if (!nb::try_cast(value, *source, /*convert=*/false)) return std::nullopt;
  const std::optional<DType> dtype = dtype_of_dlpack(source->dtype());
  if (!dtype) return std::nullopt;
  const std::optional<int> numpy_type = numpy_type_of(*dtype);
  if (!numpy_type) fail("for bfloat16, NumPy needs the ml_dtypes package");
  std::vector<npy_intp> sizes;
  std::vector<npy_intp> strides;
  for (size_t axis = 0; axis < source->ndim(); ++axis) {
    sizes.push_back(static_cast<npy_intp>(source->shape(axis)));
    strides.push_back(source->stride(axis) * size_of(*dtype));
  }
  nb::object array =
      checked(PyArray_New(&PyArray_Type, static_cast<int>(sizes.size()), sizes.data(), *numpy_type,
                          strides.data(), const_cast<void*>(source->data()), 0, flags, nullptr));
  nb::capsule base(source.release(),
                   [](void* held) noexcept { delete static_cast<Foreign*>(held); });
  if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

bool is_numpy_array(nb::handle value) { return PyArray_Check(value.ptr()); }

nb::object through_dlpack(nb::handle value) {
  if (is_numpy_array(value) || !nb::hasattr(value, "__dlpack__")) return nb::borrow(value);
  // PyTorch may note that a tensor is negated, and leave its elements as they were.
  if (nb::hasattr(value, "is_neg") && nb::bool_(value.attr("is_neg")())) return nb::borrow(value);
  auto array = view_foreign<nb::ndarray<nb::device::cpu>>(value, NPY_ARRAY_WRITEABLE);
  if (!array) array = view_foreign<nb::ndarray<nb::device::cpu, nb::ro>>(value, 0);
  return array.value_or(nb::borrow(value));
}

nb::object dense_array(nb::handle value) {
  if (PyArray_Check(value.ptr()) && PyArray_ISCARRAY_RO(as_array(value))) return nb::borrow(value);
  constexpr int requirements = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
  const nb::object array = through_dlpack(value);
  // NumPy releases the GIL while it copies.
  return checked(sleeping_at_exit(
      [&] { return PyArray_CheckFromAny(array.ptr(), nullptr, 0, 0, requirements, nullptr); }));
}

Tensor view_as_tensor(nb::handle array, std::string_view role, const std::string& name) {
  PyArrayObject* source = as_array(array);
  const std::optional<DType> dtype = dtype_of_numpy(PyArray_TYPE(source));
  if (!dtype) {
    const nb::object given = array.attr("dtype");
    fail("{} \"{}\" has the unsupported element type {}", role, name, nb::str(given).c_str());
  }
  const npy_intp* sizes = PyArray_DIMS(source);
  return {*dtype, {sizes, sizes + PyArray_NDIM(source)}, PyArray_DATA(source)};
}

Tensor view_as_output(nb::handle value, const std::string& name) {
  if (!PyArray_Check(value.ptr()) || !PyArray_ISCARRAY(as_array(value))) {
    fail("the memory for output \"{}\" must be a DLPack or NumPy array that is {}", name,
         "writable, C-contiguous, aligned and in native byte order");
  }
  return view_as_tensor(value, "output", name);
}

void check_numpy_has(DType dtype, const std::string& output_name) {
  if (!numpy_type_of(dtype))
    fail("output \"{}\" is {}, for which NumPy needs the ml_dtypes package", output_name, dtype);
}

nb::object view_as_array(const Tensor& tensor, const std::string& output_name) {
  const std::optional<int> numpy_type = numpy_type_of(tensor.dtype());
  if (!numpy_type) check_numpy_has(tensor.dtype(), output_name);
  nb::object array = checked(PyArray_SimpleNewFromData(
      static_cast<int>(tensor.rank()), tensor.shape().data(), *numpy_type, tensor.data()));
  using Owner = std::shared_ptr<void>;
  nb::capsule base(new Owner(tensor.owner()),
                   [](void* owner) noexcept { delete static_cast<Owner*>(owner); });
  if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace supple::python

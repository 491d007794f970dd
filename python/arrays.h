#pragma once

#include <nanobind/nanobind.h>

#include "support/tensor.h"

namespace supple::python {

// NumPy's own arrays go through its C API: DLPack costs as much as a small model's call.

void import_numpy();

bool is_numpy_array(nanobind::handle value);

/// A NumPy array on the elements of `value`, if that offers host memory through DLPack. Otherwise
/// `value` itself.
nanobind::object through_dlpack(nanobind::handle value);

/// `value` itself if it is an aligned row-major array in native byte order, else such a copy.
nanobind::object dense_array(nanobind::handle value);

/// Refers to the elements of `array`, which is dense and must outlive the result. An error calls it
/// the input or output (`role`) of that name.
Tensor view_as_tensor(nanobind::handle array, std::string_view role, const std::string& name);

/// Refers to the elements of `value`. Throws Error unless it is a dense array that may be written.
Tensor view_as_output(nanobind::handle value, const std::string& name);

/// Throws Error if `view_as_array` would for that type.
void check_numpy_has(DType dtype, const std::string& output_name);

/// A writable array that shares the elements of `tensor`, and keeps them alive.
nanobind::object view_as_array(const Tensor& tensor, const std::string& output_name);

}  // namespace supple::python

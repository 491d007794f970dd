#pragma once

#include <nanobind/nanobind.h>

namespace supple::python {

/// Defines `VM` and `Function`.
void define_machine(nanobind::module_& module);

}  // namespace supple::python

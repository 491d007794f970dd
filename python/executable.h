#pragma once

#include <nanobind/nanobind.h>

#include "vm/format/program.h"

namespace supple::python {

/// Such as "(x: f32[n]) -> (y: f32[n])".
std::string describe_signature(const vm::FunctionInfo& function);

/// Defines `Executable`, `Signature`, `Port` and `load`.
void define_executable(nanobind::module_& module);

}  // namespace supple::python
